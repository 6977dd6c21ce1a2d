"""The shared memory through which a job's tensors cross to a worker and back."""

import contextlib
import fcntl
import mmap
import os
import tempfile
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from app.workers.messages import RunReport
from schemas.host_memory import ALIGNMENT, copy_into
from schemas.plan import Buffer, Plan
from schemas.tensor import Tensor, ceil_div
from schemas.values import Array

# Mapping fresh pages takes longer than a run does, so a cached plan's mapping is reused up to this size.
MOST_KEPT_BYTES = 2**28
# Results of this size are returned as views, which pin their mapping. Smaller ones are quicker to copy out than a new
# mapping is to make, should the next job come while they are still in use.
ZERO_COPY_BYTES = 2**24

# Values by buffer name. A `Tensor` is a fill, which is generated straight into shared memory.
Inputs = Mapping[str, Array | Tensor]


def _room(nbytes: int) -> int:
    return ceil_div(nbytes, ALIGNMENT) * ALIGNMENT


def room(buffers: Sequence[Buffer]) -> int:
    return sum(_room(buffer.nbytes) for buffer in buffers) + ALIGNMENT


def anonymous_file(size: int) -> int:
    """The descriptor of a new file of zeros, which a small /dev/shm does not limit."""
    if not hasattr(os, "memfd_create"):
        with tempfile.TemporaryFile() as file:
            file.truncate(size)
            return os.dup(file.fileno())
    descriptor = os.memfd_create("fencepost", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
    os.ftruncate(descriptor, size)
    # A worker that shrank it would kill the server with SIGBUS.
    fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL)
    return descriptor


class SharedMemory:
    """A mapping of an anonymous file that the server and a worker both have open. It owns the descriptor."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        try:
            self._memory = mmap.mmap(descriptor, 0)
        except OSError:
            self.close()
            raise
        self.size = len(self._memory)
        self.address: int = np.frombuffer(self._memory, np.uint8).ctypes.data
        self._viewed: Callable[[], Array | None] = lambda: None

    def is_behind(self, descriptor: int) -> bool:
        return os.path.sameopenfile(self.descriptor, descriptor)

    @property
    def is_viewed(self) -> bool:
        """Whether any array that `whole` or `views` last gave still exists, or any view of one."""
        return self._viewed() is not None

    def whole(self) -> Array:
        """Its bytes. The mapping lasts as long as any view of them, even past `close`."""
        self._viewed = weakref.ref(whole := np.frombuffer(self._memory, np.uint8))
        return whole

    def views(self, buffers: Sequence[Buffer]) -> dict[str, Array]:
        """An array for each buffer."""
        arrays, offset, whole = dict[str, Array](), 0, self.whole()
        for buffer in buffers:
            arrays[buffer.name] = array = np.ndarray(buffer.shape, buffer.dtype, whole, offset)
            offset += _room(array.nbytes)
        return arrays

    def close(self) -> None:
        os.close(self.descriptor)


def _write_inputs(shared: SharedMemory, plan: Plan, inputs: Inputs, uploaded: Collection[str]) -> dict[str, Array]:
    arrays = shared.views(plan.crossing)
    for buffer in plan.crossing:
        if buffer.values is not None and buffer.name not in uploaded:
            buffer.values.write(arrays[buffer.name])
    for name, given in inputs.items():
        if isinstance(given, Tensor):
            given.write(arrays[name])
        elif name in arrays and name not in uploaded:
            copy_into(arrays[name], given)
    return arrays


def transfer(
    plan: Plan,
    inputs: Inputs,
    send: Callable[[int], RunReport],
    reuse: Callable[[int], SharedMemory] | None = None,
    uploaded: Collection[str] = (),
) -> tuple[RunReport, dict[str, Array]]:
    """Writes a job's inputs to shared memory, calls `send` with its descriptor, and returns the buffers' contents.

    `inputs` has the values that the plan lacks. `reuse` lends a mapping of at least the given size, for a new one.
    The inputs that are `uploaded` are on the device already.
    """
    size = room(plan.crossing)
    unchanged = {name: given for name, given in inputs.items() if not isinstance(given, Tensor)}
    if reuse is None or size > MOST_KEPT_BYTES:
        with contextlib.closing(SharedMemory(anonymous_file(size))) as shared:
            arrays = _write_inputs(shared, plan, inputs, uploaded)
            return send(shared.descriptor), arrays | {name: unchanged[name] for name in uploaded if name in unchanged}
    arrays = _write_inputs(shared := reuse(size), plan, inputs, uploaded)
    for buffer in plan.crossing:
        # Whatever the worker will not overwrite still holds an earlier caller's bytes.
        overwritten = plan.launches and (buffer.memory is not None or (buffer.role == "output" and buffer.returned))
        if buffer.values is None and buffer.name not in inputs and not overwritten:
            arrays[buffer.name].fill(0)
    report = send(shared.descriptor)
    results = {name: array for name, array in arrays.items() if name not in unchanged}
    if sum(array.nbytes for array in results.values()) < ZERO_COPY_BYTES:
        results = {name: array.copy() for name, array in results.items()}
    return report, unchanged | results
