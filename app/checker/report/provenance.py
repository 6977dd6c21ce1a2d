"""How a finding's site was reached and written: its calls, its macros, its variables' values and its fingerprint."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from app.checker.abi.records import Fault, Record
from app.checker.abi.sites import Site
from app.checker.ast import Function, Node
from app.checker.preprocessor.tokens import Expansion, Location
from app.checker.report import statements
from app.checker.report.symbolizer import Symbolizer
from schemas.diagnostics import CallPath, CallSite, Finding, MacroUse, digest

_MOST_MACROS = 32
# These are noted of an access that goes ahead, for which only `full` keeps any.
_WITHOUT_VALUES = (
    Fault.UNPROMISED,
    Fault.PUNNED,
    Fault.RESTRICTED,
    Fault.ALIASED,
    Fault.WRITE_ONLY,
    Fault.MAPPED_FOR_READING,
    Fault.MAPPED_FOR_WRITING,
)
# The first and last index of some records, in the finding's terms.
Indices = Callable[[list[Record]], tuple[int, int]]


def describe(
    symbols: Symbolizer,
    finding: Finding,
    sites: Sequence[int],
    records: Sequence[Record],
    indices: Indices | None = None,
) -> Finding:
    """Completes a finding. `sites` are those at its place that were at fault, and `records` all that it counts."""
    at_fault = [symbols.table.sites[number] for number in sorted(set(sites))]
    function = at_fault[0].function or symbols.kernel.unit.kernel
    finding.refine(function.name, _describe(symbols, at_fault[0].at, function))
    finding.macros = _macros(symbols, at_fault) or None
    finding.calls = _calls(symbols, finding, function, set(sites), records, indices) or None
    lowest = min(records, key=lambda record: record.item)
    if lowest.other_site is None and lowest.fault not in _WITHOUT_VALUES:
        finding.values = _values(symbols.table.sites[lowest.site], lowest) or None
    return finding


def of_site(symbols: Symbolizer, site: Site) -> str:
    """The fingerprint of the other access of a race, or of a violation of `restrict`."""
    function = site.function or symbols.kernel.unit.kernel
    return digest(function.name, _describe(symbols, site.at, function))


def _describe(symbols: Symbolizer, at: Location, function: Function | None) -> object:
    """What stands for a place in a fingerprint. The body of a macro from the options has none."""
    at, kernel = at.physical, symbols.kernel
    if (text := kernel.files.get(at.file)) is None:
        return None
    since = kernel.unit.tokens[function.body.first].at.physical if function else None
    return statements.of_file(text).describe(at, since if since and since.file == at.file else None)


def _operator(node: Node) -> int:
    """The token that makes an access or an operation. In `#define AT(p) p[0]`, it alone is the macro's."""
    node = node.bare
    while (container := node.container) is not None and container.children:
        node = container
    operand = node.children[0] if node.children else node
    return operand.last + 1 if operand.first == node.first and operand.last < node.last else node.first


def _expansions(symbols: Symbolizer, node: Node | None) -> list[Expansion]:
    """Outermost first."""
    found = []
    expansion = symbols.kernel.unit.tokens[_operator(node)].expansion if node else None
    while expansion is not None:
        found.append(expansion)
        expansion = expansion.outer
    return found[::-1][:_MOST_MACROS]


def _macros(symbols: Symbolizer, sites: Sequence[Site]) -> list[MacroUse]:
    """One use of a macro may make several accesses that are at fault. Each line is then listed once."""
    found: dict[tuple[str, Location], tuple[int, list[str]]] = {}
    for site in sites:
        key = ""
        for depth, (macro, at, _) in enumerate(_expansions(symbols, site.node or site.operation)):
            key = digest(key, macro, _describe(symbols, at, None))
            found.setdefault((macro, at._replace(column=0)), (depth, []))[1].append(key)
    uses = []
    for (macro, at), (_, keys) in sorted(found.items(), key=lambda item: item[1][0])[:_MOST_MACROS]:
        place = symbols.place(at, macro)
        del place["column"]
        uses.append(MacroUse(name=macro, **place, fingerprints=sorted(set(keys))))
    return uses


def _calls(
    symbols: Symbolizer,
    finding: Finding,
    function: Function,
    sites: set[int],
    records: Sequence[Record],
    indices: Indices | None,
) -> list[CallPath]:
    """None are given unless every fault's path is known, as that of the first access of a race is not."""
    paths = symbols.table.call_paths
    if (only := paths.only_path(function)) is not None:
        whole = {name: getattr(finding, name) for name in ("count", "first_index", "last_index", "work_item")}
        return [CallPath(**_path(symbols, only), **whole)] if only else []
    by_number: dict[int, list[Record]] = defaultdict(list)
    for part in (part for record in records for part in record.by_path):
        if part.site not in sites or not part.path or paths.path(part.path)[-1].function is not function:
            return []
        by_number[part.path].append(part)
    found = []
    for number, parts in sorted(by_number.items()):
        first, last = indices(parts) if indices else (None, None)
        count, item = sum(each.count for each in parts), symbols.work_item(min(each.item for each in parts))
        path = _path(symbols, paths.path(number))
        found.append(CallPath(**path, count=count, first_index=first, last_index=last, work_item=item))
    return found


def _path(symbols: Symbolizer, calls: list[Node]) -> dict[str, Any]:
    unit, path, keys = symbols.kernel.unit, [], []
    caller: Function | None = unit.kernel
    for call in calls:
        path.append(CallSite(function=call.word, **symbols.place(unit.at(call))))
        macros = [_describe(symbols, each.at, None) for each in _expansions(symbols, call)]
        keys.append((_describe(symbols, unit.at(call), caller), macros))
        caller = call.function
    return {"path": path, "fingerprint": digest(*keys)}


def _values(site: Site, record: Record) -> dict[str, int]:
    words: Iterator[int | None] = iter(record.values)
    values = {}
    for variable in site.variables:
        parts = [word for _ in range(variable.words) if (word := next(words, None)) is not None]
        if len(parts) == variable.words:
            data = b"".join(part.to_bytes(4, "little") for part in parts)
            values[variable.text] = int.from_bytes(data, "little", signed=variable.is_signed)
    return values
