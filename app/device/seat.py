"""A place for one worker, and what the server knows it to hold."""

from collections.abc import Callable, Sequence

from app.device.arena import Arena
from app.device.discovery import DeviceInfo
from app.device.process import Worker
from app.device.residence import Residence
from app.settings import Settings


class Seat:
    def __init__(
        self,
        device: DeviceInfo,
        settings: Settings,
        trusted: bool,
        start: bool,
        on_replaced: Sequence[Callable[[], None]] = (),
    ) -> None:
        self._device, self._settings, self._trusted, self._on_replaced = device, settings, trusted, on_replaced
        self._worker: Worker | None = None
        self._arena: Arena | None = None
        self.residence = Residence()
        if start:
            self.renew()

    @property
    def worker(self) -> Worker:
        return self._worker if self._worker and self._worker.alive else self.renew()

    def adopt(self, worker: Worker) -> None:
        self.close()
        self._worker = worker

    def renew(self) -> Worker:
        self.close()
        replaced, self.residence = self._worker, Residence()
        self._worker = Worker(self._settings, self._device.environment, self._device.index, self._trusted)
        for listener in self._on_replaced if replaced else ():
            listener()
        return self._worker

    def arena(self, size: int) -> Arena:
        """One that holds whatever the last job left in it."""
        if self._arena is None or self._arena.size < size:
            self._drop_arena()
            self._arena = Arena.of_size(1 << (size - 1).bit_length())
        return self._arena

    def _drop_arena(self) -> None:
        dropped, self._arena = self._arena, None
        if dropped:
            dropped.close()

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._drop_arena()
