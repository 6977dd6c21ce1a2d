"""The options under which one kernel is instrumented and checked."""

from dataclasses import dataclass

from schemas.diagnostics import Checks
from schemas.plan import Origin, Restriction

# Each is the names of the kernel's parameters that are given one buffer, which at least one of them may write.
SharedBuffers = frozenset[frozenset[str]]


@dataclass(frozen=True)
class CheckOptions:
    """All that an instrumented kernel depends on, besides its source and its device.

    The properties are the policies that follow from `origin`. Our own kernels are tested, read no memory that they have
    not written, and run far more often than they are built. So they go without what only protects against a stranger's.
    """

    checks: Checks = "bounds"
    origin: Origin = "request"
    # The parameters that may not be written through.
    read_only: frozenset[str] = frozenset()
    shared: SharedBuffers = frozenset()
    # Under `full`: the kernel builds sooner and runs slower.
    quick_build: bool = False
    # Under `full`: this is the screening build. With `spills`, its shadow of local memory is in global memory.
    screens: bool = False
    spills: bool = False
    # By parameter. An access that one forbids is reported, and goes ahead.
    restrictions: frozenset[tuple[str, Restriction]] = frozenset()
    # The parameters that point past the start of their buffers.
    inner_pointers: frozenset[str] = frozenset()

    @property
    def full(self) -> bool:
        return self.checks == "full"

    def sharing(self, name: str) -> frozenset[str]:
        """A parameter, and those that are given the same buffer if that may be written."""
        return next((names for names in self.shared if name in names), frozenset([name]))

    @property
    def is_exact(self) -> bool:
        """Whether it has the shadow that says just what is wrong."""
        return self.full and not self.screens

    @property
    def explains_in_detail(self) -> bool:
        """Whether a fault is counted by its path of calls, and has the values of its index's variables."""
        return self.origin != "builtin" and not self.screens

    @property
    def keeps_coverage(self) -> bool:
        """Whether a launch is its buffers' whole life, so that what it left untouched is of interest."""
        return self.origin != "host"

    @property
    def allows_compiler_extensions(self) -> bool:
        """Whether the source may use inline assembly, the compiler's built-ins and our intrinsics."""
        return self.origin == "builtin"

    @property
    def asks_about_every_macro(self) -> bool:
        """Otherwise the driver is asked only about reserved names, and any other is a switch that we alone define."""
        return self.origin != "builtin"

    @property
    def clears_memory(self) -> bool:
        """Whether private and local memory start as zeros, and not as what an earlier kernel left there."""
        return self.origin == "request"

    @property
    def prints_directly(self) -> bool:
        """Whether printf goes to the user as it is. No call is then left out, and all are muted in a later pass."""
        return self.origin == "host"

    @property
    def guards_against_undefined_behaviour(self) -> bool:
        """Whether overflow wraps, pointers of any type may alias, and a loop is stopped after many bad accesses."""
        return self.origin != "builtin"

    @property
    def checks_buffer_types(self) -> bool:
        """Whether a buffer's dtype must be its parameter's. Our own kernels move a tensor in any units."""
        return self.origin == "request"

    @property
    def reports_warnings(self) -> bool:
        """Whether harmless overflow, unused room in a buffer and lines that never ran are reported."""
        return self.full and self.origin != "builtin"
