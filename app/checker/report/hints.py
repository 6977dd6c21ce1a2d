"""The usual causes of a fault, each offered only where the records bear it out."""

import math

from app.checker.abi.records import Fault, Record, Trait
from app.checker.abi.sites import Access, Site
from app.checker.report.symbolizer import Symbolizer, Target
from schemas.diagnostics import Finding
from schemas.plan import ScalarArgument

# How near to a power of two an index must be, at the least, to have wrapped.
_NEAR = 2**16
_CURES: dict[int, str] = {
    Fault.UNPROMISED: "declare it with __attribute__((aligned(N))) or the wider type, or use vload and vstore",
    Fault.PUNNED: "a compiler may not see that this changes it: use as_type, a union, or a pointer to char",
    Fault.ALIASED: "a compiler may reorder such accesses: drop restrict, or pass memory that does not overlap",
    Fault.WRITE_ONLY: "create it with CL_MEM_READ_WRITE; +=, ++ and atomics read too",
    Fault.MAPPED_FOR_READING: "enqueue its unmap before this launch",
    Fault.MAPPED_FOR_WRITING: "enqueue its unmap before this launch",
}


def explain(symbols: Symbolizer, alike: list[Record], first: int, last: int, dimension: int | None) -> str | None:
    """For records with one fault. `first` and `last` are the finding's indices."""
    lead = alike[0]
    site, target = symbols.table.sites[lead.site], symbols.target(lead)
    shadow = symbols.table.shadowed.get(lead.site)
    if lead.fault == Fault.UNWRITTEN and shadow is not None and Access.ATOMIC_READ in shadow.access:
        return "an atomic reads too: set it first, with a barrier or an earlier launch between that and this"
    if lead.fault == Fault.UNWRITTEN and target.buffer is not None and target.buffer.role == "output":
        return f"{target.name} is an output; if the kernel is meant to read what it holds, give it the role inout"
    if lead.fault in _CURES:
        return _CURES[lead.fault]
    if target.is_null or (lead.fault != Fault.OUTSIDE and dimension is None):
        return None
    end = target.elements if dimension is None else dimension
    # A subscript counts in the site's own elements, and the finding in the buffer's.
    widths = {1} if dimension is not None else {1, max(site.element_bytes // target.unit, 1)}
    if wrapped := _wrapped(first, last, end, widths):
        return wrapped
    found = []
    if first == end and (target.space in ("global", "constant")):
        found.append(_rounded_up(symbols, target, alike, last, dimension))
    if site.is_vector and any(record.traits & Trait.HANGS_OVER for record in alike):
        found.append(_hanging(site))
    elif first == end and last < end + max(widths):
        found.append("the index reaches exactly one past the end: is there a <= for a <, or a + 1 with no guard?")
    if first < 0:
        found.append(f"the index goes negative, as low as {first}: is a guard for the lower border missing?")
    return " Or ".join(filter(None, found)) or None


def blame_dropped_writes(symbols: Symbolizer, records: list[Record], findings: list[Finding]) -> None:
    """Memory may be unwritten only because a write that was partly inside it was dropped whole."""
    for record in sorted(records, key=lambda record: -record.site):
        site = symbols.table.sites[record.site]
        partly = record.traits & Trait.HANGS_OVER or record.fault in (Fault.MISALIGNED, Fault.OUTSIDE_VIEW)
        for finding in findings if partly and site.mode != "read" else ():
            if (
                finding.kind in ("uninitialized_read", "unwritten_output")
                and finding.buffer == symbols.target(record).name
            ):
                finding.hint = f"the bad write on line {site.at.line} was dropped whole, so mend that first"


def _hanging(site: Site) -> str:
    return f"this {site.what} starts inside and hangs over the end: does the tail need a narrower access, or padding?"


def _wrapped(first: int, last: int, end: int, widths: set[int]) -> str | None:
    near = max(end, _NEAR)
    for index in (first, last):
        if -near <= index <= end + near:
            continue
        for width in widths:
            if 0 < 2**32 - index // width <= near:
                below = index // width - 2**32
                return f"the index is {below} as a 32-bit int: an unsigned value went below zero and wrapped"
            if any(abs(abs(index // width) - 2**bits) <= near for bits in (31, 32)):
                return "the index is off by about 2^31 or 2^32: it wrapped at 32 bits; work it out as a long or size_t"
    return None


def _rounded_up(
    symbols: Symbolizer, target: Target, alike: list[Record], last: int, dimension: int | None
) -> str | None:
    sizes, lowest = symbols.launch.global_size, min(record.item for record in alike)
    total = math.prod(sizes)
    if dimension is None and max(sizes) == total:
        # All the work-items from the lowest on are at fault, and the index grows in step with their ids.
        in_step = lowest > 0 and (last + 1) * lowest == target.elements * total
        if in_step and sum(record.count for record in alike) % (total - lowest) == 0:
            staying = "stays" if lowest == 1 else f"{lowest} stay"
            return f"the range has {total} work-items and only the first {staying} inside: is a guard missing?"
        return None
    for axis, position in enumerate(symbols.position(lowest)):
        if position in _extents(symbols, target) and 0 < sizes[axis] - position < symbols.local_size[axis]:
            return (
                f"the range is rounded up from {position} to {sizes[axis]} along axis {axis}, and the faults "
                f"begin at {position}: is a guard missing?"
            )
    return None


def _extents(symbols: Symbolizer, target: Target) -> set[int]:
    """The lengths that an axis of the tensor may have. Of a flat buffer, only the scalars can tell."""
    if target.buffer is None:
        return set()
    if len(target.buffer.shape) > 1:
        return set(target.buffer.shape)
    scalars = [each.value for each in symbols.launch.arguments.values() if isinstance(each, ScalarArgument)]
    return {value for value in scalars if isinstance(value, int) and value > 1 and target.elements % value == 0}
