"""Uploads a job's large inputs ahead of it, while the worker is still running the jobs before it.

They go over a second socket, to the worker's `Receiver`. An input that is not uploaded, for any reason, crosses with
its job as usual.
"""

import contextlib
import socket
import threading
import time
from collections.abc import Iterator, Mapping

import numpy as np
from pydantic import ValidationError

from app.sandbox.channel import Channel
from app.workers.input_memory import INPUT_MEMORY, LEAST_BYTES
from app.workers.messages import Upload, Uploaded
from schemas.host_memory import copy_into
from schemas.plan import DeviceTraits, Plan
from schemas.values import Array

# Each is a buffer that stays on the device.
_SLOTS, _MOST_SLOT_BYTES, _DEVICE_SHARE = 6, 2**27, 1 / 128
_PATIENCE_S = 5


def large_inputs(plan: Plan, inputs: Mapping[str, object], device: DeviceTraits) -> dict[str, Array]:
    most = min(_MOST_SLOT_BYTES, device.global_memory_bytes * _DEVICE_SHARE)
    given = ((each, inputs.get(each.name)) for each in plan.crossing if each.role == "input")
    return {
        each.name: array
        for each, array in given
        if isinstance(array, np.ndarray) and LEAST_BYTES <= each.nbytes <= most and array.dtype == each.dtype
    }


class Uploader:
    """The server's end of one worker's socket for uploads. Thread-safe."""

    def __init__(self, connection: socket.socket, budget_bytes: int) -> None:
        self._channel, self._budget_bytes = Channel(connection), budget_bytes
        self._lock = threading.Lock()
        self._free = list(range(_SLOTS))

    @contextlib.contextmanager
    def uploading(self, arrays: Mapping[str, Array]) -> Iterator[dict[str, int]]:
        """Gives the slots of those that are on the device, where they stay for the length of the block."""
        slots: dict[str, int] = {}
        try:
            for name, array in arrays.items():
                if (slot := self._upload(array)) is not None:
                    slots[name] = slot
            yield slots
        finally:
            self._free += slots.values()

    def _upload(self, array: Array) -> int | None:
        if self._free and not INPUT_MEMORY.locate(array):
            if (room := INPUT_MEMORY.take(array.nbytes, self._budget_bytes)) is None:
                return None
            copy_into(shared := room.view(array.dtype).reshape(array.shape), array)
            array = shared
        with self._lock:
            if not (self._free and (place := INPUT_MEMORY.locate(array))):
                return None
            slot, deadline = self._free.pop(), time.monotonic() + _PATIENCE_S
            try:
                self._channel.send(Upload(slot=slot, offset=place[1], nbytes=array.nbytes), place[0], _PATIENCE_S)
                if Uploaded.model_validate_json(self._channel.receive(deadline)).succeeded:
                    return slot
                self._free.append(slot)
            except (EOFError, OSError, ValidationError):
                # A late answer would pass for that of the next upload.
                self._channel.close()
        return None

    def close(self) -> None:
        with self._lock:
            self._channel.close()
