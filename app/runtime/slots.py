"""Device buffers that are filled on a queue of their own, so that an upload overlaps the kernels of an earlier job."""

import pyopencl as cl

from app.runtime.allocator import Transfers, size_class
from app.runtime.backend import OpenCLBackend
from schemas.host_memory import ALIGNMENT
from schemas.values import Array


class InputSlots:
    """Numbered buffers. One thread fills them while another runs jobs, and the two never share a slot at one time."""

    def __init__(self, backend: OpenCLBackend) -> None:
        self._context = backend.context
        self._transfers = Transfers(cl.CommandQueue(backend.context), staged=backend.device.traits.type != "cpu")
        self.buffers: dict[int, cl.Buffer] = {}

    def fill(self, slot: int, array: Array) -> None:
        """Returns once the bytes are on the device."""
        if slot not in self.buffers or self.buffers[slot].size < array.nbytes:
            self.buffers[slot] = cl.Buffer(self._context, cl.mem_flags.READ_WRITE, size_class(array.nbytes, ALIGNMENT))
        try:
            self._transfers.start_upload(self.buffers[slot], array)
            self._transfers.finish()
        except Exception:
            self._transfers.abandon()
            raise
