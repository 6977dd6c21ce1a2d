"""The shared memory through which one job's tensors cross to a worker and back."""

import fcntl
import mmap
import os
import tempfile
from collections.abc import Sequence

import numpy as np

from kernels.plan import Buffer
from schemas.tensor import ceil_div
from schemas.values import Array

_ALIGNMENT = 128


def _room(buffer: Buffer) -> int:
    return ceil_div(buffer.nbytes, _ALIGNMENT) * _ALIGNMENT


def create(buffers: Sequence[Buffer]) -> int:
    """The descriptor of a new, zeroed arena. It has no name, so a small /dev/shm does not limit it."""
    size = sum(map(_room, buffers)) + _ALIGNMENT
    if not hasattr(os, "memfd_create"):
        with tempfile.TemporaryFile() as file:
            file.truncate(size)
            return os.dup(file.fileno())
    descriptor = os.memfd_create("fencepost", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
    os.ftruncate(descriptor, size)
    # A worker that shrank it would kill the server with SIGBUS.
    fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL)
    return descriptor


def views(descriptor: int, buffers: Sequence[Buffer]) -> dict[str, Array]:
    """An array for each buffer. The mapping lasts as long as any of them."""
    memory = mmap.mmap(descriptor, 0)
    arrays, offset = {}, 0
    for buffer in buffers:
        arrays[buffer.name] = np.frombuffer(memory, buffer.dtype, buffer.size, offset).reshape(buffer.shape)
        offset += _room(buffer)
    return arrays
