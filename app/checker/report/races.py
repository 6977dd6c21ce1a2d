"""Findings of races. Each stands on a store, the earlier in the source if both sides store, and names the other."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal

from app.checker.abi.records import WARP, Fault, Record, Trait
from app.checker.abi.sites import Access
from app.checker.analysis.synchronisation import OLD_FENCES
from app.checker.preprocessor.tokens import Location
from app.checker.report import provenance
from app.checker.report.symbolizer import Symbolizer, Target
from app.checker.report.words import listed, plural, span
from schemas.diagnostics import MOST_OTHERS, Finding, OtherAccess, WorkItem

_MOST_NAMED = 5


@dataclass(frozen=True, order=True)
class _Side:
    only_reads: bool
    at: Location
    access: Access
    site: int = field(compare=False)

    @property
    def verb(self) -> Literal["read", "write"]:
        return "read" if self.only_reads else "write"

    @property
    def is_atomic(self) -> bool:
        return bool(self.access & (Access.ATOMIC_READ | Access.ATOMIC_WRITE))

    @property
    def noun(self) -> str:
        if self.access & Access.COPY:
            return "async copy"
        atomic = "atomic " if self.is_atomic else ""
        return atomic + ("read" if self.only_reads else "update" if self.access & Access.READ else "write")


def _side(symbols: Symbolizer, site: int | None) -> _Side:
    assert site is not None
    access = symbols.table.shadowed[site].access
    return _Side(not access.writes, symbols.table.sites[site].at, access, site)


def _sides(symbols: Symbolizer, record: Record) -> list[_Side]:
    return sorted([_side(symbols, record.site), _side(symbols, record.other_site)])


def _is_guess(symbols: Symbolizer, record: Record) -> bool:
    """Whether it is between an atomic and a read that only feeds a compare-exchange loop."""
    writer, other = _sides(symbols, record)
    return writer.is_atomic and Access.GUESS in other.access


def _is_harmful(symbols: Symbolizer, record: Record) -> bool:
    return record.fault != Fault.SAME_STORE and not _is_guess(symbols, record)


def _memory(symbols: Symbolizer, record: Record) -> str:
    """A buffer that is passed twice has one name here, whichever access came second."""
    if (buffer := (target := symbols.target(record)).buffer) is None:
        return target.name or ""
    if symbols.stage is None:
        return buffer.name
    given = [(each.read_only, name) for name, each in symbols.launch.buffers.items() if each.buffer == buffer.name]
    return min(given)[1]


def accounts_for(symbols: Symbolizer, raced: list[Record], record: Record) -> bool:
    """Whether a read of unwritten memory races with a write, so that it was the schedule that put it first."""
    if record.fault != Fault.UNWRITTEN:
        return False
    at, memory = symbols.table.sites[record.site].at, _memory(symbols, record)
    its_own = [
        race
        for race in raced
        if _is_harmful(symbols, race)
        and _memory(symbols, race) == memory
        and any(side.at == at for side in _sides(symbols, race))
    ]
    return (
        bool(its_own) and min(r.first for r in its_own) <= record.first and record.last <= max(r.last for r in its_own)
    )


def explain(symbols: Symbolizer, records: list[Record]) -> list[Finding]:
    groups: dict[tuple[Location, str], list[Record]] = defaultdict(list)
    for record in records:
        groups[_sides(symbols, record)[0].at, _memory(symbols, record)].append(record)
    return [_finding(symbols, memory, group) for (_, memory), group in sorted(groups.items())]


def _finding(symbols: Symbolizer, memory: str, group: list[Record]) -> Finding:
    harmful = [record for record in group if _is_harmful(symbols, record)]
    group = harmful or group
    # Another line says more than this one racing with itself.
    pairs = [_sides(symbols, record) for record in group]
    own, other = min(pairs, key=lambda pair: (pair[0].at == pair[1].at, pair[1].at, pair))
    chosen = [record for record, pair in zip(group, pairs, strict=True) if pair == [own, other]]
    lead, target = min(chosen, key=lambda record: record.rival is None), symbols.target(group[0])
    first, last = target.reached(min(record.first for record in group), max(record.last for record in group))
    items: list[WorkItem | None] = [
        symbols.work_item(lead.racer),
        None if lead.rival is None else symbols.rival(lead.rival),
    ]
    if _side(symbols, lead.site) != own:
        items = [items[1] or (None if own.access & Access.COPY else items[0]), items[0] if items[1] else None]

    more = list({side.at: side for side in sorted(pair[1] for pair in pairs) if side.at != other.at}.values())
    rivals = list(dict.fromkeys(_spell(side, own) for side in [other, *sorted(pair[1] for pair in pairs)]))
    rivals[_MOST_NAMED:] = [plural(len(rivals) - _MOST_NAMED, "other")] if len(rivals) > _MOST_NAMED else []
    where = f"{memory} ({plural(target.elements, target.element_name)}): {span('element', first, last)}"
    message = f"this {own.noun} on line {own.at.line} races with {listed(rivals)}, in {where}"
    if harmful:
        hint = _hint(symbols, chosen, own, other, target)
        if lock_step := _lock_step(symbols, group):
            hint = f"{hint} ({lock_step})" if hint else lock_step
    elif _is_guess(symbols, lead):
        message += "; that read is only a guess, which a compare-exchange loop tests"
        hint = "an atomic read would make it right by the specification too"
    else:
        message, hint = f"{message}; all store the same value", None
    finding = Finding(
        kind="data_race",
        severity="error" if harmful else "warning",
        kernel=symbols.kernel.name,
        buffer=memory,
        address_space=target.space,
        **symbols.place(own.at),
        # Of a race with a copy on a vector's later element, only the place is recorded.
        count=max(sum(record.count for record in group), 1),
        first_index=first,
        last_index=last,
        buffer_elements=target.elements,
        work_item=items[0] or symbols.work_item(lead.racer),
        other=_other_access(symbols, other, items[1]),
        others=[_other_access(symbols, side) for side in more[:MOST_OTHERS]] or None,
        message=message,
        hint=hint,
    )
    sites = [site for record in group for site in (record.site, record.other_site) if _side(symbols, site) == own]

    def indices(parts: list[Record]) -> tuple[int, int]:
        return target.reached(min(each.first for each in parts), max(each.last for each in parts))

    return provenance.describe(symbols, finding, [site for site in sites if site is not None], group, indices)


def _other_access(symbols: Symbolizer, side: _Side, item: WorkItem | None = None) -> OtherAccess:
    fingerprint = provenance.of_site(symbols, symbols.table.sites[side.site])
    return OtherAccess(access=side.verb, **symbols.place(side.at), work_item=item, fingerprint=fingerprint)


def _spell(side: _Side, own: _Side) -> str:
    if side == own:
        return "itself in another work-item"
    file = "" if side.at.file == own.at.file else f" of {side.at.file}"
    return f"the {side.noun} on line {side.at.line}{file}"


def _hint(symbols: Symbolizer, pair: list[Record], own: _Side, other: _Side, target: Target) -> str | None:
    """`pair` are the records of these two sides."""
    if any(record.fault == Fault.RACE_WITH_COPY for record in pair):
        return "the copy had not been waited for: is a wait_group_events missing?"
    if own.is_atomic and other.is_atomic:
        return "two atomics race unless the memory_scope of each holds both work-items"
    across_groups = any(Trait.ACROSS_GROUPS in record.traits for record in pair)
    if own == other and own.noun == "update":
        usual = "several work-items update one element: use an atomic, or a reduction"
    elif across_groups:
        usual = "they meet across work-groups, which no barrier orders"
    else:
        usual = "" if own == other else f"is a barrier(CLK_{target.space.upper()}_MEM_FENCE) missing between them?"
    unit = symbols.kernel.unit
    if own.is_atomic or other.is_atomic or not any(name.startswith("atom") for name in unit.built_ins):
        return usual or None
    scope = "memory_scope_device" if across_groups else "memory_scope_work_group"
    needs = f"a lock or a flag orders them only by a release and an acquire, of {target.space} memory and with {scope}"
    if across_groups and unit.calls(*OLD_FENCES):
        needs += ", and mem_fence has only memory_scope_work_group"
    return f"{usual} ({needs})" if usual else needs


def _lock_step(symbols: Symbolizer, group: list[Record]) -> str | None:
    """For a race between two places in the source that never leaves a warp. Lock-step orders no place with itself."""
    for record in group:
        one, other = _sides(symbols, record)
        with_copy = (one.access | other.access) & Access.COPY
        if Trait.ACROSS_WARPS in record.traits or one == other or with_copy or (one.is_atomic and other.is_atomic):
            return None
    warp = "sub-group" if symbols.kernel.unit.uses_sub_groups else f"warp of {WARP}"
    return f"both sides are always in one {warp}, so it may work in lock-step execution, which OpenCL does not promise"
