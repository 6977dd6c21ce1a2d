"""The table that goes with an instrumented kernel: what the numbers in its records stand for."""

from dataclasses import dataclass, field

from app.checker.builtins import Mode
from app.checker.preprocessor.tokens import Location
from app.checker.syntax import Space, Type

# These three are also in runtime.cl.
NOTHING, ANYTHING, FIRST_OBJECT = 0, 1, 2


@dataclass(frozen=True)
class Dimension:
    extent: int
    of: str


@dataclass(frozen=True)
class Site:
    at: Location
    mode: Mode
    space: Space
    # What demands an alignment, such as `float4` or `vload3`, and the size of one element that is accessed.
    what: str
    element_bytes: int
    dimensions: tuple[Dimension, ...] = ()


@dataclass(frozen=True)
class MemoryObject:
    name: str
    space: Space
    element: Type
    # None for a kernel's argument, whose size comes with each launch.
    size: int | None


@dataclass
class SiteTable:
    sites: list[Site] = field(default_factory=list)
    objects: list[MemoryObject] = field(default_factory=list)

    def add_site(self, site: Site) -> int:
        self.sites.append(site)
        return len(self.sites) - 1

    def add_object(self, memory: MemoryObject) -> int:
        self.objects.append(memory)
        return self.next_id - 1

    @property
    def next_id(self) -> int:
        return FIRST_OBJECT + len(self.objects)
