"""Turns a launch's records into findings: one for each kind, place in the source and buffer."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import groupby

from app.checker import builtins
from app.checker.abi.records import Fault, Record
from app.checker.abi.sites import FIRST_OBJECT, Dimension, Site
from app.checker.preprocessor.tokens import Location
from app.checker.report import hints, images, operations, provenance, races, restrict
from app.checker.report.symbolizer import Symbolizer, Target
from app.checker.report.words import plural, span
from schemas.diagnostics import AccessedAs, Finding, Kind, NotChecked
from schemas.values import C_NAMES

_KINDS: dict[int, Kind] = {
    Fault.DIVERGED: "barrier_divergence",
    Fault.DISAGREED: "barrier_divergence",
    Fault.MISALIGNED: "misaligned_access",
    Fault.UNPROMISED: "misaligned_access",
    Fault.PUNNED: "aliasing_violation",
    Fault.ALIASED: "aliasing_violation",
    Fault.READ_ONLY: "write_to_input",
    Fault.UNWRITTEN: "uninitialized_read",
    Fault.UNWAITED: "unwaited_copy",
    Fault.WRITE_ONLY: "read_of_write_only",
    Fault.MAPPED_FOR_READING: "mapped_buffer",
    Fault.MAPPED_FOR_WRITING: "mapped_buffer",
}
_GAPS: dict[int, str] = {
    Fault.UNTRACED: "this pointer could not be traced to the object that it came from",
    Fault.PART_OF_UNION: "this copies a union of which only a smaller member is set, and the whole copy then "
    "counts as set; give the union an initialiser",
    Fault.UNDEFINED_PIXEL: "OpenCL does not define what this does: the built-in is for another type of image, or "
    "its coordinates are integers and its sampler normalises, filters or repeats, or it moves a block of pixels "
    "of over 4 bytes, or writes one from a byte that is no multiple of 4",
    Fault.LOOP_STOPPED: "this loop was stopped, since it went on for long after a bad access and might never end",
    Fault.MAYBE_ALIASED: "this access lies between others that were made through another pointer, of which one is "
    "restrict, and may or may not meet them",
    Fault.MAYBE_UNWRITTEN: "several work-items set this memory with no barrier before this atomic, which may or may "
    "not be one of theirs",
}
_HOST_STATES: dict[int, str] = {
    Fault.WRITE_ONLY: "was created with CL_MEM_WRITE_ONLY",
    Fault.MAPPED_FOR_READING: "the host still has mapped for reading",
    Fault.MAPPED_FOR_WRITING: "the host still has mapped for writing",
}
_WARNINGS = (Fault.UNPROMISED, Fault.PUNNED)


@dataclass(frozen=True)
class _Description:
    message: str
    first: int
    last: int
    dimension: int | None = None


def explain(symbols: Symbolizer, records: list[Record]) -> tuple[list[Finding], list[NotChecked]]:
    groups: dict[tuple[Location, Kind, str], list[Record]] = defaultdict(list)
    gaps, raced = [], [record for record in records if record.other_site is not None]
    aliased = any(record.fault == Fault.ALIASED for record in records)
    for record in sorted(records, key=lambda record: (record.fault, record.site, record.object_id)):
        site = symbols.table.sites[record.site]
        if record.fault in (Fault.UNDEFINED, Fault.RESTRICTED) or (aliased and record.fault == Fault.MAYBE_ALIASED):
            continue
        if record.fault in _GAPS:
            gaps.append(symbols.kernel.note(_GAPS[record.fault], site.at))
        elif record.other_site is None and not races.accounts_for(symbols, raced, record):
            groups[site.at, _kind(record, site), symbols.target(record).name or ""].append(record)
    findings = [_described(symbols, at, kind, group) for (at, kind, _), group in sorted(groups.items())]
    violations, possible = restrict.explain(symbols, records)
    findings += [*races.explain(symbols, raced), *operations.explain(symbols, records), *violations]
    gaps += [symbols.kernel.note(_GAPS[Fault.MAYBE_ALIASED], at) for at in possible]
    findings.sort(key=lambda finding: (finding.file, finding.line, finding.column))
    node = symbols.stage and symbols.stage.node
    return list(map(symbols.label, findings)), [gap.model_copy(update={"node": node}) for gap in dict.fromkeys(gaps)]


def _kind(record: Record, site: Site) -> Kind:
    return _KINDS.get(record.fault, "out_of_bounds_read" if site.mode == "read" else "out_of_bounds_write")


def _described(symbols: Symbolizer, at: Location, kind: Kind, group: list[Record]) -> Finding:
    group = [record for record in group if record.fault not in _WARNINGS] or group
    finding = _finding(symbols, at, kind, group)

    def indices(records: list[Record]) -> tuple[int, int]:
        part = _describe(symbols, [record for record in records if record.fault == records[0].fault])
        return part.first, part.last

    sites = [record.site for record in group]
    return provenance.describe(symbols, finding, sites, group, None if finding.first_index is None else indices)


def _finding(symbols: Symbolizer, at: Location, kind: Kind, group: list[Record]) -> Finding:
    """Where a place has several faults of one kind, the message has them all, and the indices the first."""
    count = sum(record.count for record in group)
    place = {
        "kind": kind,
        "kernel": symbols.kernel.name,
        **symbols.place(at),
        "count": count,
        "work_item": symbols.work_item(min(record.item for record in group)),
    }
    alike = [list(records) for _, records in groupby(group, lambda record: record.fault)]
    if kind == "barrier_divergence":
        return Finding(**place, message="; and ".join(_divergence(symbols, records) for records in alike))
    target = symbols.target(group[0])
    place |= {"buffer": target.name, "address_space": target.space, "buffer_elements": target.elements}
    if kind == "unwaited_copy":
        message = f"{plural(count, 'copy')} into {target} had not been waited for when the kernel ended"
        return Finding(**place, message=message, hint="pass its event to wait_group_events")
    parts = [_describe(symbols, records) for records in alike]
    only_padding = kind == "out_of_bounds_read" and all(record.fault == Fault.OUTSIDE_VIEW for record in group)
    return Finding(
        **place,
        severity="warning" if only_padding or group[0].fault in _WARNINGS else "error",
        first_index=parts[0].first,
        last_index=parts[0].last,
        dimension=parts[0].dimension,
        accessed_as=_accessed_as(symbols, alike[0]),
        message="; and ".join(part.message for part in parts),
        hint=hints.explain(symbols, alike[0], parts[0].first, parts[0].last, parts[0].dimension),
    )


def _accessed_as(symbols: Symbolizer, alike: list[Record]) -> AccessedAs | None:
    """Where a buffer of bytes was accessed as something wider."""
    site, target = symbols.table.sites[alike[0].site], symbols.target(alike[0])
    if target.unit != 1 or (size := site.element_bytes) <= 1 or target.is_null or alike[0].fault >= Fault.FIRST_AXIS:
        return None
    if site.element is None or alike[0].object_id < FIRST_OBJECT:
        return None
    first, last = min(record.first for record in alike), max(record.last for record in alike)
    return AccessedAs(
        type=site.element, first_index=first // size, last_index=last // size, buffer_elements=target.elements // size
    )


def _divergence(symbols: Symbolizer, alike: list[Record]) -> str:
    call, times = symbols.table.sites[alike[0].site].what, plural(sum(record.count for record in alike), "time")
    if alike[0].fault == Fault.DISAGREED:
        group = "sub-group" if builtins.is_for_sub_group(call) else "group"
        return f"a work-item gave this {call} other arguments than the first of its {group} did, {times}"
    present = min(record.first for record in alike)
    if builtins.is_for_sub_group(call):
        return f"only {present} of a sub-group's work-items reached this {call}; it was missed {times}"
    size = symbols.group_size(min(record.item for record in alike))
    return f"only {present} of a group's {size} work-items reached this {call}; it was missed {times}"


def _describe(symbols: Symbolizer, alike: list[Record]) -> _Description:
    """Of records with one fault."""
    lead = alike[0]
    site, target = symbols.table.sites[lead.site], symbols.target(lead)
    first, last = min(record.first for record in alike), max(record.last for record in alike)
    reads = site.mode == "read" or lead.fault in (Fault.UNWRITTEN, Fault.WRITE_ONLY)
    accesses = plural(sum(record.count for record in alike), "read" if reads else "write")
    if lead.fault < Fault.FIRST_AXIS:
        message = _broken_promise(symbols, lead, accesses, first, last) or _message(
            lead, accesses, site, target, first, last
        )
        return _Description(message, *target.reached(first, last))
    if lead.fault < Fault.OUTSIDE_MEMBER:
        message, extent = images.outside(symbols, lead, first, last)
        return _Description(f"{accesses} {message}", first, last, extent)
    if lead.fault == Fault.OUTSIDE_MEMBER:
        unit = site.element_bytes or 1
        array = Dimension(lead.detail // unit, f"the array in {target.name} that the pointer came from")
        first, last = first // unit, last // unit
    else:
        array = site.dimensions[lead.fault - Fault.FIRST_DIMENSION]
    message = f"{accesses} outside {array.of}, which has {plural(array.extent, 'element')}"
    return _Description(f"{message}: {span('index', first, last)}", first, last, array.extent)


def _broken_promise(symbols: Symbolizer, record: Record, accesses: str, first_byte: int, last_byte: int) -> str | None:
    """The message for an access inside its object that goes against a declaration."""
    site, target = symbols.table.sites[record.site], symbols.target(record)
    if target.is_null or record.object_id < FIRST_OBJECT:
        return None
    memory, elements = (
        symbols.table.object(record.object_id),
        span("element", *target.reached(first_byte, last_byte)),
    )
    is_argument = memory.size is None
    declared = f"a local {memory.element.name} * argument" if is_argument else "its declaration"
    promise = f"{declared} promises an alignment of only {plural(memory.alignment, 'byte')}"
    match record.fault:
        case Fault.MISALIGNED if is_argument and 0 < (start := record.detail & -record.detail) < site.element_bytes:
            where = "an odd address" if start == 1 else f"an address that is a multiple of only {start}"
            return f"{accesses} not aligned as {site.what} demands, since {target} itself starts at {where}: {promise}"
        case Fault.UNPROMISED:
            return f"{accesses} of {target} aligned as {site.what} demands only by chance: {promise}"
        case Fault.PUNNED:
            return f"{accesses} to {target} through a pointer to {site.what}, which is an incompatible type: {elements}"
        case Fault.ALIASED:
            pointer, function = symbols.table.restricted[record.detail]
            if pointer not in function.parameters:
                return (
                    f"{accesses} of {target} where one block went both through the restrict pointer {pointer.name} "
                    f"and through another that is not based on it, and the memory is written: {elements}"
                )
            return (
                f"{accesses} of {target} through {pointer.name} where the same call of {function.name} also went "
                f"through another parameter, although one is restrict and the memory is written: {elements}"
            )
        case Fault.READ_ONLY if not is_argument:
            return f"{accesses} to {target}, which is declared {'const' if memory.is_const else 'constant'}: {elements}"
        case Fault.READ_ONLY if symbols.launch.program.origin == "host":
            return f"{accesses} to {target}, which was created with CL_MEM_READ_ONLY: {elements}"
        case Fault.WRITE_ONLY | Fault.MAPPED_FOR_READING | Fault.MAPPED_FOR_WRITING:
            where = "" if memory.element.is_image else f": {elements}"
            return f"{accesses} of {target}, which {_HOST_STATES[record.fault]}{where}"
    return None


def _message(record: Record, accesses: str, site: Site, target: Target, first_byte: int, last_byte: int) -> str:
    fault, (first, last) = record.fault, target.reached(first_byte, last_byte)
    elements = span("element", first, last)
    if target.is_null:
        pointer = f"{target.name}, which is null" if target.name else "a pointer that is null or points to no object"
        return f"{accesses} through {pointer}"
    if fault == Fault.UNWRITTEN:
        return _unwritten(accesses, target, first_byte, last_byte)
    if fault == Fault.OUTSIDE_VIEW:
        return f"{accesses} of {target} outside its view: {elements}"
    if fault == Fault.EXPIRED:
        return f"{accesses} of {target.name} after the block or function that declares it had ended"
    if fault == Fault.MISALIGNED:
        return f"{accesses} not aligned as {site.what} demands, in {target}: {span('byte', first_byte, last_byte)}"
    if fault == Fault.READ_ONLY:
        return f"{accesses} to {target}, whose role is input: {elements}"
    if first < 0 <= last:
        return (
            f"{accesses} before the start and past the end of {target}: as low as element {first} and as high as {last}"
        )
    return f"{accesses} {'before the start' if first < 0 else 'past the end'} of {target}: {elements}"


def _unwritten(accesses: str, target: Target, first_byte: int, last_byte: int) -> str:
    if target.elements > 1:
        part = span("lane" if target.element_name == "lane" else "element", *target.reached(first_byte, last_byte))
    elif target.element_name in ("lane", *C_NAMES.values()):
        return f"{accesses} of {target.name} before anything was written to it"
    else:
        part = span("byte", first_byte, last_byte)
    return f"{accesses} of {target} where nothing had been written: {part}"
