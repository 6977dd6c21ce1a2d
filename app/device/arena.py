"""The shared memory through which a job's tensors cross to a worker and back."""

import fcntl
import mmap
import os
import tempfile
from collections.abc import Sequence

import numpy as np

from kernels.plan import Buffer
from schemas.tensor import ceil_div
from schemas.values import Array

ALIGNMENT = 128
# Mapping fresh pages takes longer than a model does, so the arena of one inference is kept for the next, up to this.
MOST_KEPT_BYTES = 2**28


def _room(buffer: Buffer) -> int:
    return ceil_div(buffer.nbytes, ALIGNMENT) * ALIGNMENT


def room(buffers: Sequence[Buffer]) -> int:
    return sum(map(_room, buffers)) + ALIGNMENT


def _create(size: int) -> int:
    """It has no name, so a small /dev/shm does not limit it."""
    if not hasattr(os, "memfd_create"):
        with tempfile.TemporaryFile() as file:
            file.truncate(size)
            return os.dup(file.fileno())
    descriptor = os.memfd_create("fencepost", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
    os.ftruncate(descriptor, size)
    # A worker that shrank it would kill the server with SIGBUS.
    fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL)
    return descriptor


class Arena:
    def __init__(self, descriptor: int) -> None:
        """It owns the descriptor."""
        self.descriptor = descriptor
        try:
            self._memory = mmap.mmap(descriptor, 0)
        except OSError:
            self.close()
            raise
        self.size = len(self._memory)

    @classmethod
    def of_size(cls, size: int) -> "Arena":
        """A new one, of zeros."""
        return cls(_create(size))

    def is_behind(self, descriptor: int) -> bool:
        return os.path.sameopenfile(self.descriptor, descriptor)

    def views(self, buffers: Sequence[Buffer]) -> dict[str, Array]:
        """An array for each buffer. The mapping lasts as long as any of them, even past `close`."""
        arrays, offset = {}, 0
        for buffer in buffers:
            arrays[buffer.name] = np.frombuffer(self._memory, buffer.dtype, buffer.size, offset).reshape(buffer.shape)
            offset += _room(buffer)
        return arrays

    def close(self) -> None:
        os.close(self.descriptor)
