"""The phrases that every format of a report uses."""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence

from schemas.baseline import Gap
from schemas.diagnostics import CallPath, Finding, WorkItem
from schemas.reply import LaunchSizes

_OF_GROUPS = ("barrier_divergence", "data_race", "unwaited_copy")
_ESCAPED = ("Cc", "Cs", "Zl", "Zp")
_REORDERING = frozenset("\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069\ufffe\uffff")


def inert(text: str, keep: str = "") -> str:
    """Escapes the characters that a terminal would obey or XML cannot hold, but for those in `keep`."""
    if text.isprintable():
        return text
    return "".join(
        ascii(character)[1:-1]
        if character not in keep and (unicodedata.category(character) in _ESCAPED or character in _REORDERING)
        else character
        for character in text
    )


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def spell_ids(ids: list[int]) -> str:
    return str(ids[0]) if len(ids) == 1 else f"({', '.join(map(str, ids))})"


def spell_work_item(item: WorkItem) -> str:
    own, local, group = map(spell_ids, (item.global_id, item.local_id, item.group_id))
    return f"work-item {own}, local id {local} in group {group}"


def _elements(first: int, last: int | None) -> str:
    return f"element {first}" if last in (None, first) else f"elements {first} to {last}"


def _depends_on_groups(finding: Finding) -> bool:
    return finding.kind in _OF_GROUPS or finding.operation == "lane_id" or finding.address_space == "local"


def details(finding: Finding, launch: LaunchSizes | None = None) -> Iterator[str]:
    """What a finding's fields add to its message."""
    if finding.node:
        phase = f", in the phase {finding.phase}" * (finding.phase not in (None, "forward"))
        tensor = f", where {finding.buffer} is the tensor {finding.tensor}" * bool(finding.buffer and finding.tensor)
        yield f"in node {finding.node}{phase}{tensor}"
    if finding.operation:
        yield f"operation: {finding.operation}"
    if typed := finding.accessed_as:
        yield f"accessed as {typed.type}: {_elements(typed.first_index, typed.last_index)} of {typed.buffer_elements}"
    if finding.work_item:
        yield f"first at {spell_work_item(finding.work_item)}"
    if finding.values and isinstance(finding.values, dict):
        yield "with " + ", ".join(f"{name} = {value}" for name, value in finding.values.items())
    if launch and _depends_on_groups(finding):
        sub_groups = f", with sub-groups of {launch.sub_group_size}" if launch.sub_group_size else ""
        yield f"ran in groups of {spell_ids(launch.local_size)}{sub_groups}"
    if finding.hint:
        yield f"hint: {finding.hint}"
    if finding.reason:
        yield f"ignored because: {finding.reason}"


def spell_other(finding: Finding) -> str:
    """What is said of a finding's second place: its `used_at`, or its `other`."""
    if finding.other is None:
        return "the value is used here"
    by = f", by {spell_work_item(finding.other.work_item)}" if finding.other.work_item else ""
    verb = "aliases" if finding.kind == "aliasing_violation" else "races with"
    return f"it {verb} this {finding.other.access}{by}"


def spell_share(call: CallPath) -> str:
    """The faults that came by one path of calls."""
    parts = [counted(call.count, "time")]
    parts += [] if call.first_index is None else [_elements(call.first_index, call.last_index)]
    parts += [f"first at work-item {spell_ids(call.work_item.global_id)}"] if call.work_item else []
    return ", ".join(parts)


def verdict(status: str, findings: Sequence[Finding], gaps: Sequence[Gap], fails: bool) -> str:
    """`fails` says that the exit code is that of faults."""
    counts = Counter([*(finding.severity for finding in findings), *(gap.severity or "not checked" for gap in gaps)])
    parts = [counted(counts[severity], severity) for severity in ("error", "warning") if counts[severity]]
    parts += [f"{counts[word]} {word}" for word in ("ignored", "not checked") if counts[word]]
    failing = ", which fails under --fail-on warning" if fails and not counts["error"] else ""
    return f"{status}{': ' * bool(parts)}{', '.join(parts)}{failing}"
