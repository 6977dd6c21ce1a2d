"""Shared memory for large inputs, into which a request's body is received, and from which a worker uploads them."""

import threading

from app.workers.shared_memory import MOST_KEPT_BYTES, SharedMemory, anonymous_file
from schemas.tensor import ceil_div
from schemas.values import Array

# A smaller input is as quick to send with its job.
LEAST_BYTES = 2**20
# It stays after its request, so it may take only so much of the memory budget's size.
BUDGET_SHARE = 1 / 8
MOST_PIECES = 16


class InputMemory:
    """A pool of shared memory. It is reused, since fresh pages take longer to map than to fill. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pieces: list[SharedMemory] = []

    def take(self, nbytes: int, budget_bytes: int) -> Array | None:
        """Bytes that may hold anything, and are lent until the last view of them is gone. None if there is no room."""
        size, most = ceil_div(nbytes, LEAST_BYTES) * LEAST_BYTES, min(budget_bytes * BUDGET_SHARE, MOST_KEPT_BYTES)
        with self._lock:
            idle = [each for each in self._pieces if not each.is_viewed]
            if fitting := [each for each in idle if size <= each.size <= 2 * size]:
                return fitting[0].whole()[:nbytes]
            lent = [each for each in self._pieces if each not in idle]
            if size + sum(each.size for each in lent) > most or len(lent) == MOST_PIECES:
                return None
            while size + sum(each.size for each in self._pieces) > most or len(self._pieces) == MOST_PIECES:
                self._pieces.remove(dropped := idle.pop(0))
                dropped.close()
            self._pieces.append(piece := SharedMemory(anonymous_file(size)))
            return piece.whole()[:nbytes]

    def locate(self, array: Array) -> tuple[int, int] | None:
        """If the array lies in the pool: the descriptor, which is open as long as the array exists, and the offset."""
        with self._lock:
            for piece in self._pieces if array.flags.c_contiguous else ():
                if 0 <= (offset := array.ctypes.data - piece.address) < piece.size:
                    return piece.descriptor, offset
        return None


INPUT_MEMORY = InputMemory()
