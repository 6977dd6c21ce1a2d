"""Tensors that stay on a device between the jobs of one request, as those of a model whose plan is cut."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass

from app.workers.cache import WorkerCache
from app.workers.supervisor import Supervisor


class Lost(Exception):
    """The worker that held a request's tensors has been replaced. The request may start again."""


class Home:
    """The worker that holds one request's tensors: whichever runs its first job. Not thread-safe.

    The request does not keep the worker between its jobs, so others are served meanwhile.
    """

    def __init__(self) -> None:
        self.supervisor: Supervisor | None = None
        self._cache: WorkerCache | None = None
        # Of the tensors that exist.
        self.nbytes = 0

    def enter(self, supervisor: Supervisor) -> None:
        """Call it before each job, with the worker in hand."""
        if self._cache not in (None, supervisor.cache):
            raise Lost
        self.supervisor, self._cache = supervisor, supervisor.cache

    def drop(self, key: str, nbytes: int) -> None:
        self.nbytes -= nbytes
        if self.supervisor and self._cache:
            self._cache.drop_carried(key)
            self.supervisor.eviction_due = True


class DeviceTensor:
    """A handle to device memory, which the first job that is given it allocates. The memory is freed with it."""

    def __init__(self, home: Home, nbytes: int) -> None:
        self.key, self._home, self._nbytes = uuid.uuid4().hex, home, nbytes
        home.nbytes += nbytes

    def __del__(self) -> None:
        self._home.drop(self.key, self._nbytes)


@dataclass(frozen=True)
class Carried:
    """What one job takes from earlier jobs of its request and leaves for later ones, by the names of its buffers."""

    home: Home
    tensors: Mapping[str, DeviceTensor]

    @property
    def keys(self) -> dict[str, str]:
        return {name: tensor.key for name, tensor in self.tensors.items()}
