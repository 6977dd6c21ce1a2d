"""Plans that a worker keeps from job to job, with the constants that they need on its device."""

import uuid
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

from app.device.protocol import Forget, Job
from kernels.plan import Buffer, Launch, Plan


@dataclass(frozen=True)
class Recipe:
    """A constant has values, or is written by launches from other constants. Each buffer's name is its key."""

    buffer: Buffer
    launches: tuple[Launch, ...] = ()


@dataclass(frozen=True, eq=False)
class Routine:
    """Workers keep it for as long as this object exists."""

    plan: Plan
    recipes: Mapping[str, Recipe]
    # It may have hundreds of launches, and constants that take long to make again.
    of_model: bool = True
    key: str = field(default_factory=lambda: uuid.uuid4().hex)

    @cached_property
    def residents(self) -> frozenset[str]:
        return frozenset(buffer.resident for buffer in self.plan.buffers if buffer.resident is not None)

    def setup(self, held: frozenset[str] = frozenset()) -> Job:
        """The job that makes the residents that are not `held` yet."""
        buffers: dict[str, Buffer] = {}
        launches: dict[str, tuple[Launch, ...]] = {}
        needed = set(self.residents - held)
        # A recipe comes after those that it needs.
        for key, recipe in reversed(list(self.recipes.items())):
            if key in needed and key not in held:
                needed.update(each.buffer for launch in recipe.launches for each in launch.buffers.values())
        for key, recipe in self.recipes.items():
            if key in needed and key in held:
                buffers[key] = recipe.buffer.but(role="input", memory=None, values=None, resident=key)
            elif key in needed:
                buffers[key] = recipe.buffer
                if recipe.launches:
                    launches[key.rpartition(".")[0]] = recipe.launches
        plan = Plan(buffers=tuple(buffers.values()), launches=tuple(chain.from_iterable(launches.values())))
        return Job(plan=plan, checks="bounds", settles=tuple(sorted(self.residents - held)))


class Residence:
    """What the server knows one worker to hold."""

    def __init__(self) -> None:
        self._routines: dict[str, tuple[weakref.ref[Routine], frozenset[str]]] = {}
        self._known: set[str] = set()
        self._of_models: set[str] = set()
        # Any thread may add to it.
        self._gone: list[str] = []
        self.held: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        """Whether it holds a model."""
        return bool(self._of_models)

    def knows(self, routine: Routine) -> bool:
        return routine.key in self._known

    def expect(self, routine: Routine) -> None:
        """Its residents are there, and its plan may be."""
        key, gone = routine.key, self._gone
        self._routines[key] = weakref.ref(routine, lambda _: gone.append(key)), routine.residents
        self.held |= routine.residents
        if routine.of_model:
            self._of_models.add(key)

    def learn(self, routine: Routine) -> None:
        self._known.add(routine.key)

    def tidy(self) -> Forget | None:
        """What the worker is to drop, since nothing can ask for it any more."""
        gone = [self._gone.pop() for _ in range(len(self._gone))]
        if not gone:
            return None
        for key in gone:
            del self._routines[key]
        self._known.difference_update(gone)
        self._of_models.difference_update(gone)
        before, self.held = self.held, frozenset().union(*(residents for _, residents in self._routines.values()))
        return Forget(routines=gone, residents=sorted(before - self.held))
