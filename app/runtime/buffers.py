"""A plan's buffers on the device, filled from the host's arrays: the checker's `Memory` in a worker.

It holds memory only while a job runs. Between jobs that is the pool's, so that cached plans share it and the pool's
limits hold. A later run takes the same buffers again if they are all still there, and then has nothing to bind.
"""

import contextlib
from collections.abc import Iterator, Mapping

import numpy as np
import pyopencl as cl

from app.checker.abi.arguments import Hidden
from app.checker.abi.records import MARK_WORDS
from app.checker.compile import Variant
from app.checker.launch.run import Executable
from app.runtime import images
from app.runtime.allocator import aligned_words, over_host
from app.runtime.backend import OpenCLBackend, PreboundLaunch
from schemas.values import Array

# Each takes a third of a millisecond, during which other jobs wait.
_BOUND_IN_A_RUN = 32


class PlanBuffers:
    """The device memory of one executable, and its launches as they are bound to that."""

    def __init__(self, backend: OpenCLBackend, executable: Executable, may_use_host: bool) -> None:
        """With `may_use_host`, kernels work in the host's own arrays where they can, which must be aligned."""
        self._backend, self.executable, self._plan = backend, executable, (plan := executable.plan)
        # A caller's kernel is announced to the server, and `full` has work to do between launches.
        self._may_bind = plan.is_builtin and executable.checks != "full"
        self._uses_host = self._may_bind and may_use_host and backend.works_in_host_memory
        self._in_host = {buffer.name: buffer for buffer in plan.lendable} if self._uses_host else {}
        self._filled = [each for each in plan.buffers if each.memory is None and each.resident is None]
        self._carried = [each.name for each in plan.buffers if each.carried]
        self._returned = [each.name for each in plan.buffers if each.returned]
        self._words = aligned_words((len(executable.launches) or 1) * MARK_WORDS).reshape(-1, MARK_WORDS)
        self._has_run = self._has_inputs = False
        self._arrays: Mapping[str, Array] = {}
        self._uploaded: Mapping[str, cl.Buffer] = {}
        self._pooled: dict[int, cl.Buffer] | None = None
        self._images: dict[str, cl.Image] = {}

    def _allocate(self) -> dict[int, cl.Buffer]:
        backend, plan = self._backend, self._plan
        in_host = {buffer.allocation for buffer in self._in_host.values()}
        backend.pool.make_room(plan.device_bytes)
        self._images = {name: images.create(backend.queue, each) for name, each in self.executable.images.items()}
        allocations = {
            name: backend.pool.take(nbytes)
            for name, nbytes in plan.allocations.items()
            if name not in self._images and name not in in_host
        }
        self._buffers = {
            each.name: allocations[each.allocation] if each.resident is None else backend.residents[each.resident]
            for each in plan.buffers
            if each.image is None and each.name not in self._in_host and not each.carried
        }
        self.handles: dict[str, cl.Buffer | cl.Image] = {**self._buffers, **self._images}
        self.marks = (
            over_host(backend.context, self._words) if self._uses_host else backend.pool.take(self._words.nbytes)
        )
        self._bound: list[PreboundLaunch] = []
        # The arguments of bound launches that are in the host's arrays or are carried, which differ from job to job.
        self._changing_arguments: list[tuple[cl.Kernel, int, str]] = []
        return {id(buffer): buffer for buffer in (*allocations.values(), *[self.marks] * (not self._uses_host))}

    @contextlib.contextmanager
    def opened(
        self, arrays: Mapping[str, Array], keys: Mapping[str, str], uploaded: Mapping[str, cl.Buffer]
    ) -> Iterator[None]:
        """For one job, whose values are in `arrays`, and whose carried buffers are the residents with these `keys`.

        The inputs that are `uploaded` have their values in those buffers instead.
        """
        backend = self._backend
        if self._pooled is None or self._images or not backend.pool.take_again(self._pooled.values()):
            self._pooled = None
            self._pooled = self._allocate()
        try:
            self._arrays, self._uploaded, self._has_inputs = arrays, uploaded, False
            for name in self._in_host:
                self.handles[name] = uploaded.get(name) or over_host(backend.context, arrays[name])
            for name in self._carried:
                if keys[name] not in backend.residents:
                    backend.residents[keys[name]] = backend.pool.take(self._plan.named[name].nbytes)
                self.handles[name] = self._buffers[name] = backend.residents[keys[name]]
            for kernel, position, name in self._changing_arguments:
                kernel.set_arg(position, self.handles[name])
            yield
        except Exception:
            backend.transfers.abandon()
            raise
        finally:
            backend.pool.give_back(self._pooled.values())
            for image in self._images.values():
                image.release()
            # It must not keep the shared memory mapped.
            self._arrays, self._uploaded = {}, {}
            for name in (*self._in_host, *self._carried):
                self.handles.pop(name, None)

    def bound_launches(self) -> list[PreboundLaunch]:
        """A first run settles what a driver does only at a launch: it may compile, or refuse for want of registers."""
        launches, done = self.executable.launches if self._may_bind and self._has_run else [], len(self._bound)
        for slot, each in enumerate(launches[done : done + _BOUND_IN_A_RUN], done):
            arguments = each.arguments(self.handles, Hidden(self.marks, slot))
            self._bound.append(
                bound := PreboundLaunch(self._backend, each.kernel(Variant.FIRST), arguments, each.launch.range)
            )
            self._changing_arguments += [
                (bound.kernel, *place)
                for place in each.own.positions
                if place[1] in self._in_host or place[1] in self._carried
            ]
        return self._bound if len(self._bound) == len(launches) else []

    def initialised(self, name: str) -> bool | Array:
        if not (buffer := self._plan.named[name]).unwritten:
            return buffer.role in ("input", "inout")
        mask = np.ones(buffer.size, bool)
        for first, last in buffer.unwritten:
            mask[first : last + 1] = False
        return mask[:: buffer.image.channels].copy() if buffer.image else np.repeat(mask, buffer.itemsize)

    def restore(self) -> None:
        """Starts to give each buffer its first values, once nothing is running."""
        transfers = self._backend.transfers
        for buffer in self._filled:
            name = buffer.name
            if not buffer.writable and (self._has_inputs or name in self._in_host):
                continue
            if buffer.image is not None:
                images.upload(self._backend.queue, self._images[name], self._arrays[name])
            elif name in self._in_host:
                self._arrays[name].fill(0)
            elif name in self._uploaded:
                self._backend.copy(self._buffers[name], self._uploaded[name], buffer.nbytes)
            elif buffer.role == "output":
                transfers.clear(self._buffers[name], buffer.nbytes)
            else:
                transfers.start_upload(self._buffers[name], self._arrays[name])
        # A kernel that is not checked may have changed its inputs.
        self._has_inputs = self.executable.contained
        if self._uses_host:
            self._words.fill(0)
        else:
            transfers.clear(self.marks, self._words.nbytes)

    def read_marks(self) -> Array:
        if not self._uses_host:
            self._backend.transfers.start_download(self._words, self.marks)
        self._backend.transfers.finish()
        self._has_run = True
        return self._words

    def keep(self, name: str) -> None:
        """Starts to copy a buffer to the host."""
        if name in self._images:
            images.download(self._backend.queue, self._arrays[name], self._images[name])
        elif name not in self._in_host:
            self._backend.transfers.start_download(self._arrays[name], self._buffers[name])

    def download(self) -> None:
        """Copies the results to the host. It comes after the last run, since it overwrites the inputs of an `inout`."""
        for name in self._returned:
            self.keep(name)
        self._backend.transfers.finish()

    def make_resident(self, name: str) -> None:
        assert self._pooled is not None
        self._backend.residents[name] = self._pooled.pop(id(self._buffers[name]))
