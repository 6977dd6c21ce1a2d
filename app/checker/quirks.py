"""The drivers' quirks that the checker works around. docs/quirks.md has each one's reason and test."""

import re
from collections.abc import Collection
from enum import Flag, auto

# Set for every process that runs checked kernels.
DRIVER_ENVIRONMENT = {
    # PoCL 7's default method can give a whole group its first work-item's branch after a conditional barrier.
    "POCL_WORK_GROUP_METHOD": "cbs",
    # See ADDS_BARRIERS.
    "POCL_FORCE_PARALLEL_OUTER_LOOP": "0",
}
# A driver for CPUs keeps the private memory of a whole group on one thread's stack, by default only 8 MiB.
THREAD_STACK_BYTES = 2**28


class Quirk(Flag):
    """One way in which a driver departs from OpenCL, or from what is usual."""

    # Once optimised, a kernel with barriers can give a whole group its first work-item's branch.
    MISCOMPILES_BARRIERS = auto()
    # It adds barriers to the loops of a kernel that has none, and a work-item can then get another's id.
    ADDS_BARRIERS = auto()
    # Between two barriers it runs work-items as vector lanes, which then share one copy of a private array.
    SHARES_PRIVATE_ARRAYS = auto()
    # Where two branches bring the address of one local variable to a join, it gives the variable a second address.
    SPLITS_LOCAL_VARIABLES = auto()
    # A block read or write does not stop at the edge of an image, and reaches other memory.
    BLOCKS_LEAVE_IMAGES = auto()
    # It declares the built-ins for images only in OpenCL C 3.0.
    HIDES_IMAGE_BUILT_INS = auto()
    # A sub-group that is not whole gets wrong results.
    NEEDS_WHOLE_SUB_GROUPS = auto()
    # A sub-group's collective call is a barrier for its whole work-group.
    JOINS_SUB_GROUPS = auto()
    # It finishes a build only when it knows the range.
    COMPILES_AT_LAUNCH = auto()
    # Its first build takes two seconds more, to load the built-ins.
    SLOW_FIRST_BUILD = auto()
    # Its optimiser takes most of the time to a small launch's verdict.
    SLOW_OPTIMISER = auto()
    # It may use a host pointer in place, with no map.
    WORKS_IN_HOST_MEMORY = auto()
    # Its assembler optimises in a time that grows with the square of the number of accesses.
    SLOW_ASSEMBLER = auto()
    # It refuses a group whose registers do not fit, and takes an option that limits them.
    LIMITS_REGISTERS = auto()
    # With -cl-opt-disable, a long checked kernel can crash or give wrong values.
    NEEDS_OPTIMISER = auto()
    # It builds inline PTX. Another compiler may abort at that.
    BUILDS_PTX = auto()
    # It runs kernels with more arguments, or in larger groups, than it says that it can.
    UNDERSTATES_LIMITS = auto()


_POCL = (
    Quirk.ADDS_BARRIERS
    | Quirk.SHARES_PRIVATE_ARRAYS
    | Quirk.HIDES_IMAGE_BUILT_INS
    | Quirk.NEEDS_WHOLE_SUB_GROUPS
    | Quirk.JOINS_SUB_GROUPS
    | Quirk.COMPILES_AT_LAUNCH
    | Quirk.SLOW_FIRST_BUILD
    | Quirk.SLOW_OPTIMISER
    | Quirk.WORKS_IN_HOST_MEMORY
    | Quirk.UNDERSTATES_LIMITS
)
_NVIDIA = (
    Quirk.SLOW_ASSEMBLER | Quirk.LIMITS_REGISTERS | Quirk.NEEDS_OPTIMISER | Quirk.BUILDS_PTX | Quirk.UNDERSTATES_LIMITS
)


def of_driver(platform_version: str, extensions: Collection[str]) -> Quirk:
    if pocl := re.search(r"PoCL (\d+)\.", platform_version, re.IGNORECASE):
        return _POCL | Quirk.MISCOMPILES_BARRIERS if int(pocl[1]) < 7 else _POCL
    # Intel's runtime for CPUs names the system in its version.
    if re.match(r"OpenCL \S+ (LINUX|WINDOWS)\b", platform_version):
        return Quirk.SPLITS_LOCAL_VARIABLES | Quirk.BLOCKS_LEAVE_IMAGES
    return _NVIDIA if "cl_nv_compiler_options" in extensions else Quirk(0)
