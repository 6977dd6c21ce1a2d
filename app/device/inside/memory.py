"""Device memory: a pool of buffers, and copies that go through pinned memory."""

import itertools
from typing import cast

import numpy as np
import pyopencl as cl

from app.device.copying import copy_into
from app.device.inside.driver import Driver
from schemas.tensor import ceil_div
from schemas.values import Array

_SMALLEST = 512
_MOST_KEPT_BYTES = 2**32
_MOST_KEPT_BUFFERS = 256
STAGE_BYTES = 2**23
# Below this, a driver's own staging is as quick as ours.
_STAGED_FROM = 2**18


class BufferPool:
    """A buffer that is taken holds old bytes, and whoever takes it overwrites those that a kernel may read."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._most_kept = min(_MOST_KEPT_BYTES, driver.traits.global_memory_bytes // 4)
        self._idle: list[cl.Buffer] = []

    def take(self, nbytes: int) -> cl.Buffer:
        # Sizes are rounded up by at most an eighth, so that similar requests share buffers.
        step = max(_SMALLEST, 1 << max(nbytes.bit_length() - 4, 0))
        size = min(ceil_div(max(nbytes, 1), step) * step, self._driver.traits.max_buffer_bytes)
        for position, buffer in enumerate(self._idle):
            if buffer.size == size:
                return self._idle.pop(position)
        return cl.Buffer(self._driver.context, cl.mem_flags.READ_WRITE, size)

    def give_back(self, buffers: list[cl.Buffer]) -> None:
        self._idle = [*buffers, *self._idle]
        totals = itertools.accumulate(buffer.size for buffer in self._idle)
        self._keep(min(sum(total <= self._most_kept for total in totals), _MOST_KEPT_BUFFERS))

    def make_room(self, nbytes: int) -> None:
        if nbytes + sum(buffer.size for buffer in self._idle) > self._driver.traits.global_memory_bytes // 2:
            self._keep(0)

    def _keep(self, count: int) -> None:
        for buffer in self._idle[count:]:
            buffer.release()
        del self._idle[count:]


class Transfers:
    """With `staged`, large copies alternate between two pinned buffers: one is filled while the other travels."""

    def __init__(self, driver: Driver, staged: bool) -> None:
        self._queue = driver.queue
        self._stages: list[Array] = []
        for _ in range(2 if staged else 0):
            pinned = cl.Buffer(driver.context, cl.mem_flags.ALLOC_HOST_PTR, STAGE_BYTES)
            access = cast("cl.map_flags", cl.map_flags.READ | cl.map_flags.WRITE)
            self._stages.append(
                cl.enqueue_map_buffer(self._queue, pinned, access, 0, (STAGE_BYTES,), np.dtype(np.uint8))[0]
            )

    def clear(self, buffer: cl.Buffer, nbytes: int) -> None:
        # A wide pattern is many times faster on a CPU. A pooled buffer's size allows the rounding.
        width = 64 if buffer.size % 64 == 0 else 1
        if nbytes:
            cl.enqueue_fill_buffer(self._queue, buffer, np.zeros(width, np.uint8), 0, ceil_div(nbytes, width) * width)

    def upload(self, buffer: cl.Buffer, array: Array, offset: int = 0) -> None:
        source = array.reshape(-1).view(np.uint8)
        if not self._stages or source.size < _STAGED_FROM:
            if source.size:
                cl.enqueue_copy(self._queue, buffer, source, dst_offset=offset)
            return
        travelling: list[cl.Event] = []
        for start, stage in zip(range(0, source.size, STAGE_BYTES), itertools.cycle(self._stages)):
            if len(travelling) == len(self._stages):
                travelling.pop(0).wait()
            piece = source[start : start + STAGE_BYTES]
            copy_into(stage[: piece.size], piece)
            travelling.append(
                cl.enqueue_copy(self._queue, buffer, stage[: piece.size], dst_offset=offset + start, is_blocking=False)
            )
            self._queue.flush()
        cl.wait_for_events(travelling)

    def download(self, array: Array, buffer: cl.Buffer, offset: int = 0) -> None:
        target = array.reshape(-1).view(np.uint8)
        if not self._stages or target.size < _STAGED_FROM:
            if target.size:
                cl.enqueue_copy(self._queue, target, buffer, src_offset=offset)
            return
        travelling: list[tuple[cl.Event, Array, Array]] = []

        def land() -> None:
            event, piece, stage = travelling.pop(0)
            event.wait()
            copy_into(piece, stage)

        for start, stage in zip(range(0, target.size, STAGE_BYTES), itertools.cycle(self._stages)):
            if len(travelling) == len(self._stages):
                land()
            piece = target[start : start + STAGE_BYTES]
            event = cl.enqueue_copy(
                self._queue, stage[: piece.size], buffer, src_offset=offset + start, is_blocking=False
            )
            travelling.append((event, piece, stage[: piece.size]))
            self._queue.flush()
        while travelling:
            land()
