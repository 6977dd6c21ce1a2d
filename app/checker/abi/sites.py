"""The table that goes with an instrumented kernel: what the numbers in its records stand for."""

from dataclasses import dataclass, field, replace
from enum import IntFlag

from app.checker.abi.records import FAULT_LIMIT
from app.checker.analysis.call_paths import CallPaths
from app.checker.analysis.index_variables import IndexVariable
from app.checker.analysis.operations import Hazard
from app.checker.ast import Function, Node, Space, Type, Variable
from app.checker.builtins import Mode
from app.checker.preprocessor.tokens import Location

NOTHING, ANYTHING, FIRST_OBJECT = 0, 1, 2


class Access(IntFlag):
    """The kind of an access, as the shadow sees it."""

    READ = 1
    WRITE = 2
    ATOMIC_READ = 4
    ATOMIC_WRITE = 8
    # Made by an async copy.
    COPY = 16
    # A store of a whole value, after which its padding counts as written too.
    FILLS = 32
    # An atomic that is logged in one step with its effect, and one whose scope may not hold all that reach its memory.
    SYNCHRONISES = 64
    NARROW = 128
    # A read that only gives a compare-exchange loop its guess.
    GUESS = 256

    @classmethod
    def of(cls, mode: Mode, atomic: bool = False) -> "Access":
        read, write = (cls.ATOMIC_READ, cls.ATOMIC_WRITE) if atomic else (cls.READ, cls.WRITE)
        return {"read": read, "write": write, "update": read | write}[mode]

    @property
    def writes(self) -> bool:
        return bool(self & (Access.WRITE | Access.ATOMIC_WRITE))


@dataclass(frozen=True)
class Dimension:
    """One declared extent of an array."""

    extent: int
    of: str


@dataclass(frozen=True)
class Site:
    """One checked access or operation in the source."""

    at: Location
    mode: Mode
    space: Space
    # What demands an alignment, such as `float4` or `vload3`, and the size of one element that is accessed.
    what: str
    element_bytes: int
    dimensions: tuple[Dimension, ...] = ()
    is_vector: bool = False
    # Where the site is an operation and not an access.
    hazard: Hazard | None = None
    operation: Node | None = None
    # The type whose size `element_bytes` is.
    element: str | None = None
    # The table fills these in: the function that holds it, and the lvalue or the call that makes an access.
    function: Function | None = None
    node: Node | None = None
    # Those whose values a fault's record has.
    variables: tuple[IndexVariable, ...] = ()


@dataclass(frozen=True)
class ShadowAccess:
    """What the shadow is told of a site."""

    access: Access
    # A 1 for each byte that the access means, or empty if it means them all.
    mask: bytes = b""
    # The size of a lane, where the mask leaves out some between others.
    grain: int = 0


@dataclass(frozen=True)
class Watched:
    """What the screening build knows of one object: a size that all its accesses are multiples of, and their kinds."""

    granule: int = 16
    kinds: Access = Access(0)  # noqa: RUF009
    # Of a buffer: it is proved that no two work-items reach the same byte.
    is_owned: bool = False

    @property
    def has_words(self) -> bool:
        """Whether a buffer's cells take atomics. Otherwise they are bytes."""
        return self.kinds.writes and not self.is_owned


@dataclass(frozen=True)
class MemoryObject:
    """A buffer, an image or a variable that a pointer may point into."""

    name: str
    space: Space
    element: Type
    # None for a kernel's argument, whose size comes with each launch.
    size: int | None
    # What its declaration promises.
    alignment: int = 1
    is_const: bool = False


@dataclass
class SiteTable:
    """The sites and the objects of one instrumented kernel, by their numbers."""

    call_paths: CallPaths
    # How many paths of calls the records tell apart.
    paths: int = 1
    # While the table is made: the function that new sites are in.
    function: Function | None = None
    sites: list[Site] = field(default_factory=list)
    objects: list[MemoryObject] = field(default_factory=list)
    # The first site of each lvalue or call that accesses memory under a check.
    accesses: dict[Node, int] = field(default_factory=dict)
    # Those of them that have checks which no proof covers.
    unprovable: set[Node] = field(default_factory=set)
    # The first site of each arithmetic operation that is checked.
    operations: dict[Node, int] = field(default_factory=dict)
    # The id of the memory that each of the kernel's pointers and images is given.
    arguments: dict[Variable, int] = field(default_factory=dict)
    # The id of each variable that has one.
    variables: dict[Variable, int] = field(default_factory=dict)
    # The pointers that `restrict.cl` tracks, by their numbers. A block-scope one has two in a row.
    restricted: list[tuple[Variable, Function]] = field(default_factory=list)
    # These are for `full`: by site; and by id, where a private object's bits start among a work-item's words.
    shadowed: dict[int, ShadowAccess] = field(default_factory=dict)
    first_words: dict[int, int] = field(default_factory=dict)
    private_words: int = 0
    # For the screening build: the objects that its accesses may reach.
    watched: dict[int, Watched] = field(default_factory=dict)
    watched_ids: dict[Variable, int] = field(default_factory=dict)
    # By a kernel's parameter: the accesses that may reach its memory.
    accesses_of: dict[str, set[Node]] = field(default_factory=dict)

    def add_site(self, site: Site, access: Node | None = None) -> int:
        if access is not None:
            self.accesses.setdefault(access, len(self.sites))
        self.sites.append(replace(site, function=self.function, node=access))
        return len(self.sites) - 1

    def add_object(self, memory: MemoryObject) -> int:
        self.objects.append(memory)
        return self.next_id - 1

    def object(self, object_id: int) -> MemoryObject:
        return self.objects[object_id - FIRST_OBJECT]

    @property
    def next_id(self) -> int:
        return FIRST_OBJECT + len(self.objects)

    @property
    def fits_keys(self) -> bool:
        """Whether 32 bits can number every record that there might be."""
        return len(self.sites) * self.paths * self.next_id * FAULT_LIMIT < 2**32
