"""Findings of one memory that a kernel was given twice, although its parameters promise that they never share any."""

from collections import defaultdict

from app.checker.abi.records import Fault, Record
from app.checker.ast import Variable
from app.checker.preprocessor.tokens import Location
from app.checker.report import provenance
from app.checker.report.symbolizer import Symbolizer
from app.checker.report.words import span
from schemas.diagnostics import Finding, OtherAccess


def explain(symbols: Symbolizer, records: list[Record]) -> tuple[list[Finding], list[Location]]:
    """The findings, each on a write; and the writes whose range overlaps another's, but perhaps in no byte."""
    reached = sorted((each for each in records if each.fault == Fault.RESTRICTED), key=lambda each: each.site)
    groups: dict[tuple[Location, str | None], list[tuple[Record, Record | None]]] = defaultdict(list)
    possible = []
    for write in (each for each in reached if symbols.table.sites[each.site].mode != "read"):
        at, overlapping = symbols.table.sites[write.site].at, [each for each in reached if _meet(symbols, write, each)]
        certain = (each for each in overlapping if _covers(symbols, write, each) or _covers(symbols, each, write))
        if (other := next(certain, None)) is not None or _parameter(symbols, write).type.is_image:
            groups[at, symbols.target(write).name].append((write, other))
        elif overlapping:
            possible.append(at)
    findings = []
    for pairs in groups.values():
        writes = [write for write, _ in pairs]
        findings.append(provenance.describe(symbols, _finding(symbols, pairs), [each.site for each in writes], writes))
    return findings, possible


def _covers(symbols: Symbolizer, one: Record, other: Record) -> bool:
    """Whether `one` surely touched the first or the last byte that `other` did."""
    # Such a copy is recorded as its whole range, gaps and all.
    if symbols.table.sites[one.site].what != "async_work_group_strided_copy" and one.is_dense:
        return any(one.first <= end <= one.last for end in (other.first, other.last))
    return not {one.first, one.last}.isdisjoint((other.first, other.last))


def _parameter(symbols: Symbolizer, record: Record) -> Variable:
    return next(each for each, object_id in symbols.table.arguments.items() if object_id == record.object_id)


def _meet(symbols: Symbolizer, write: Record, other: Record) -> bool:
    """Whether two sites' ranges and views overlap, in one buffer, through two parameters of which one is restrict."""
    parameters = _parameter(symbols, write), _parameter(symbols, other)
    one, two = (symbols.launch.buffers[each.name] for each in parameters)
    is_shared = (one.buffer, one.sub_buffer) == (two.buffer, two.sub_buffer)
    if write.object_id == other.object_id or not is_shared or not any(p.is_restrict for p in parameters):
        return False
    if one.view is not None and two.view is not None:
        size = symbols.buffers[parameters[0].name].size
        if not (one.view.mask(size) & two.view.mask(size)).any():
            return False
    return write.first <= other.last and other.first <= write.last


def _finding(symbols: Symbolizer, pairs: list[tuple[Record, Record | None]]) -> Finding:
    (write, other), target = pairs[0], symbols.target(pairs[0][0])
    finding = Finding(
        kind="aliasing_violation",
        kernel=symbols.kernel.name,
        buffer=target.name,
        address_space=target.space,
        buffer_elements=target.elements,
        **symbols.place(symbols.table.sites[write.site].at),
        count=sum(each.count for each, _ in pairs),
        work_item=symbols.work_item(min(each.item for each, _ in pairs)),
        message="",
    )
    if other is None:
        given = symbols.launch.buffers
        names = [name for name, each in given.items() if each.buffer == given[target.name or ""].buffer]
        finding.message = f"this writes to {target.name}, but {' and '.join(names)} are one image"
        finding.hint = "a kernel may not be given one image both to read and to write: use two"
        return finding
    site, rival = symbols.table.sites[other.site], _parameter(symbols, other)
    first, last = target.reached(max(write.first, other.first), min(write.last, other.last))
    promising = [each.name for each in (_parameter(symbols, write), rival) if each.is_restrict]
    finding.first_index, finding.last_index = first, last
    finding.other = OtherAccess(access="read" if site.mode == "read" else "write", **symbols.place(site.at))
    finding.other.fingerprint = provenance.of_site(symbols, site)
    finding.message = (
        f"this writes through {target.name} where line {site.at.line} {finding.other.access}s through {rival.name}, "
        f"in {span('element', first, last)} of one buffer, but {' and '.join(promising)} "
        f"{'are' if len(promising) > 1 else 'is'} restrict"
    )
    finding.hint = "a compiler may reorder such accesses: drop restrict, or pass two buffers"
    return finding
