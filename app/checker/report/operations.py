"""Findings of undefined operations: one for each place in the source and kind of operation."""

import struct
from collections import defaultdict
from functools import cache

from app.checker.abi.records import Fault, Record
from app.checker.abi.sites import NOTHING, Site
from app.checker.analysis.dependence import Dependence, Use
from app.checker.analysis.operations import Hazard, limits_of_24_bits, symbol_of
from app.checker.ast import Kind
from app.checker.preprocessor.tokens import Location
from app.checker.report import provenance
from app.checker.report.symbolizer import Symbolizer
from app.checker.report.words import plural
from schemas.diagnostics import Finding, Operation

_NOUNS = {"+": "addition", "-": "subtraction", "*": "multiplication", "/": "division", "%": "remainder"}
_HINTS: dict[Operation, str] = {
    "division_by_zero": "test the divisor first: on a CPU this crashes, and on a GPU the result is arbitrary",
    "signed_overflow": "a compiler may assume that this never happens, and drop a test of the result: work it out "
    "in a wider type, or in an unsigned one if it is meant to wrap",
    "mul24": "some devices multiply only the low 24 bits: use * instead",
    "float_to_int": "each device gives its own result: clamp the float first, or use a convert_ function with _sat",
    "invalid_event": "is there a path on which no async copy sets this event?",
}
# After these, a read has given a value that we chose.
_BAD_READS = (Fault.OUTSIDE, Fault.MISALIGNED, Fault.EXPIRED, Fault.UNWRITTEN)


def explain(symbols: Symbolizer, records: list[Record]) -> list[Finding]:
    """`records` are all those of the launch."""
    sites, unit = symbols.table.sites, symbols.kernel.unit
    bad = {sites[each.site].at for each in records if each.fault in _BAD_READS or each.fault >= Fault.FIRST_AXIS}

    @cache
    def graph() -> Dependence:
        assert symbols.kernel.instrumented is not None
        return Dependence(unit, symbols.kernel.instrumented.facts.pointers)

    groups: dict[tuple[Location, Operation, bool], list[Record]] = defaultdict(list)
    for record in sorted(records, key=lambda record: record.site):
        site = sites[record.site]
        if record.fault != Fault.UNDEFINED or site.hazard is None or site.operation is None:
            continue
        # It is only a consequence, where the same work-item had a fault and an operand can come from a bad read.
        if record.object_id != NOTHING and bad and not bad.isdisjoint(map(unit.at, graph().reads(site.operation))):
            continue
        if site.hazard.is_error or symbols.kernel.options.reports_warnings:
            groups[site.at, site.hazard.operation, site.hazard.is_error].append(record)
    return [_finding(symbols, group) for _, group in sorted(groups.items())]


def _finding(symbols: Symbolizer, group: list[Record]) -> Finding:
    site, count = symbols.table.sites[group[0].site], sum(record.count for record in group)
    assert site.hazard is not None
    alike = [record for record in group if record.site == group[0].site]
    # Without 64-bit atomics, a record holds only 32 bits of a value.
    ends = (min(each.first for each in alike), max(each.last for each in alike))
    message = _message(site, site.hazard, ends if symbols.kernel.dialect.wide_atomics else None)
    finding = Finding(
        kind="undefined_operation",
        operation=site.hazard.operation,
        severity="error" if site.hazard.is_error else "warning",
        kernel=symbols.kernel.name,
        **symbols.place(site.at),
        count=count,
        work_item=symbols.work_item(min(record.item for record in group)),
        message=f"{message}, {'once' if count == 1 else plural(count, 'time')}{_consequence(site.hazard)}",
        hint=_HINTS.get(site.hazard.operation),
    )
    return provenance.describe(symbols, finding, [record.site for record in group], group)


def _values(ends: tuple[object, object] | None) -> str:
    return "" if ends is None else f" ({ends[0]})" if str(ends[0]) == str(ends[1]) else f" ({ends[0]} to {ends[1]})"


def _real(bits: int, size: int) -> str:
    """From a float's magnitude in bits, with its sign."""
    (value,) = struct.unpack("<d" if size == 8 else "<f", abs(bits).to_bytes(size, "little"))
    return f"{-value if bits < 0 else value:g}"


def _message(site: Site, hazard: Hazard, ends: tuple[int, int] | None) -> str:
    node = site.operation
    assert node is not None
    is_negation = node.kind is Kind.UNARY
    noun = node.word if node.kind is Kind.CALL else "negation" if is_negation else _NOUNS.get(symbol_of(node), "")
    match hazard.operation:
        case "division_by_zero":
            return f"this integer {noun} had a divisor of 0"
        case "signed_overflow" if noun in ("division", "remainder"):
            return f"this {noun} of the lowest {site.what} by -1 overflowed"
        case "signed_overflow":
            return (
                f"the result of this {noun}{_values(ends if site.what == 'int' else None)} did not fit {_a(site.what)}"
            )
        case "mul24":
            low, high = limits_of_24_bits(node.type)
            return f"an operand of this {noun}{_values(ends)} was outside the 24 bits from {low} to {high}"
        case "float_to_int":
            reals = ends and (_real(ends[0], site.element_bytes), _real(ends[1], site.element_bytes))
            return f"a float{_values(reals)} was converted to {_a(site.what)}, which cannot hold it"
        case "invalid_event":
            return f"this {noun} was given an event that no async copy had returned"
    group = "work-group" if noun.startswith("work_group") else "sub-group"
    if hazard.must_agree:
        return f"the whole {group} must give this {noun} one id, but some differed from the first's{_values(ends)}"
    return f"this {noun} named a work-item that is not in the {group}{_values(ends)}"


def _a(name: str) -> str:
    return f"{'an' if name == 'int' else 'a'} {name}"


def _consequence(hazard: Hazard) -> str:
    if hazard.operation == "lane_id" and not hazard.is_error:
        return "; those lanes must discard what they get"
    if not hazard.is_error or hazard.operation == "division_by_zero" or not hazard.uses:
        return ""
    return f"; the result can reach {'an address' if Use.ADDRESS in hazard.uses else 'a branch'}"
