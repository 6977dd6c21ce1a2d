"""Rewrites a whole program for one kernel: checked, or as it is but for the mark that it ran."""

import itertools
import re
from collections.abc import Collection
from dataclasses import dataclass

from app.checker import syntax
from app.checker.abi import arguments, screen
from app.checker.abi.sites import SiteTable
from app.checker.analysis.call_paths import CallPaths
from app.checker.analysis.facts import Facts
from app.checker.ast import Declaration, Function, Kind, Node, Uncheckable, Unit
from app.checker.dialect import Dialect
from app.checker.instrument import entry, promises, screening
from app.checker.instrument.calls import HELPER_PARAMETERS
from app.checker.instrument.functions import FunctionRewriter
from app.checker.instrument.labels.code import LabelCode
from app.checker.instrument.predication import PredicatedRewriter, synchronising_nodes
from app.checker.instrument.scope import ElidedChecks, Scope
from app.checker.instrument.text import Text
from app.checker.options import CheckOptions
from app.checker.preprocessor.tokens import Location
from app.checker.quirks import Quirk
from schemas.diagnostics import NotChecked

# It stands where a build may add attributes to the kernel. No token of the caller's holds a line break.
KERNEL_ATTRIBUTES = "/* attributes\n*/"
_MARKER = re.compile(r"^/\*(\d+)\*/", re.MULTILINE)
_INLINE = ("inline", "__inline", "__inline__")
_ONLY_FOR_KERNELS = (
    "reqd_work_group_size",
    "work_group_size_hint",
    "vec_type_hint",
    "intel_reqd_sub_group_size",
)
# Origins fold away only once a helper is inlined, and the checks make it look too large for that.
# With a shadow, or no optimiser, that would only slow the build.
_INLINED_TOKENS = 400


@dataclass(frozen=True)
class Instrumented:
    """A kernel's checked text, and what it needs from the device library."""

    text: str
    table: SiteTable
    facts: Facts
    needs_objects: bool
    has_votes: bool
    stops_loops: bool
    uses_images: bool
    not_checked: list[NotChecked]
    # Some memory may still hold what an earlier kernel left there.
    unwiped: bool
    predicated: frozenset[Node]
    options: CheckOptions
    # Some access may go unseen, so that nothing can be said to be unwritten.
    has_untracked_accesses: bool
    labels: LabelCode | None


def plain(unit: Unit, dialect: Dialect, options: CheckOptions) -> str:
    """Each of the caller's lines starts with a comment for `locate`, since not every driver heeds #line."""
    text = Text(unit)
    _extend_kernel(unit, text, arguments.declarations(unit.kernel, CheckOptions("off")))
    assert unit.kernel.braces is not None
    text.append(
        unit.kernel.braces[0], f"__fp_mark(__fp_marks + __fp_slot);{entry.volatile_store(unit, dialect, options)}"
    )
    for function in unit.reached:
        _give_external_body(unit, text, function)
    place = None
    for index, token in enumerate(unit.tokens):
        if text.piece(index) and place != (place := (token.at.file, token.at.line, token.kind == "pragma")):
            text.prepend(index, f"\n/*{index}*/")
    return text.whole()


def locate(unit: Unit, text: str, line: int) -> Location | None:
    """The caller's place for a line of a text that ends with the result of `plain`."""
    markers = _MARKER.findall("\n".join(text.split("\n")[:line]))
    return unit.tokens[int(markers[-1])].at if markers else None


def instrument(
    unit: Unit,
    dialect: Dialect,
    facts: Facts,
    options: CheckOptions,
    predicated: frozenset[Node],
    elided: ElidedChecks,
    labels: LabelCode | None = None,
) -> Instrumented:
    """Raises Uncheckable, or if any call is `predicated`, Unpredicable."""
    text, is_exact = Text(unit), options.is_exact
    scope = Scope(unit, dialect, facts, text, options, predicated, elided, SiteTable(CallPaths(unit)), labels=labels)
    scope.number_arguments()
    if options.screens and unit.has_copies:
        raise Uncheckable("an async copy, in the screening build", unit.at(unit.kernel.body))
    for function in unit.reached:
        # A function's own variables have ids in a row, so that they can end together.
        declared = (node.variable for node in function.body.walk() if node.kind is Kind.DECLARATION)
        for variable in (*function.parameters, *declared):
            if variable is not None and variable.automatic and variable.addressed:
                scope.id_of(variable)
    for node in unit.kernel.body.walk():
        if node.kind is Kind.VARIABLE and node.variable is not None and node.variable.type.space == "local":
            text.replace(node.first, node.last, scope.lvalue_of(node.variable))
    promises.prepare(scope)
    if unit.has_copies:
        for index, token in enumerate(unit.tokens):
            if token.text == "event_t" and text.piece(index) == token.text:
                text.replace(index, index, "__fp_event")
    for index, token in enumerate(unit.tokens) if is_exact else ():
        # Beside the shadow's calls, unrolling gains nothing, and multiplies the time of the build.
        if token.kind == "pragma" and token.text.split()[1:2] == ["unroll"] and text.piece(index):
            text.replace(index, index, "\n#pragma unroll 1\n")
    synchronising = synchronising_nodes(unit, predicated) if predicated else set()
    places = itertools.count(1)
    inline = not is_exact and not (Quirk.MISCOMPILES_BARRIERS in dialect.quirks and unit.synchronises)
    _drop_attributes(unit, text, range(len(unit.tokens)), ("const", "pure"))
    hidden = arguments.declarations(unit.kernel, options)
    _extend_kernel(unit, text, [*hidden, *screen.declarations(unit)] if options.screens else hidden)
    for function in unit.reached:
        _keep_calls_well_formed(text, function)
        if function is not unit.kernel:
            _extend_helper(unit, text, function, inline)

    bodies, unwiped = [], _has_mutable_globals(scope)
    for function in unit.reached:
        scope.table.function = function
        rewriter = (
            PredicatedRewriter(scope, function, synchronising, places)
            if function.body in synchronising
            else FunctionRewriter(scope, function)
        )
        bodies.append(rewriter.body())
        unwiped |= rewriter.left_unwiped
    for function, body in zip(unit.reached, bodies, strict=True):
        text.replace(function.body.first, function.body.last, body)
    scope.table.paths = scope.table.call_paths.count if scope.counts_by_path else 1
    if not scope.table.fits_keys:
        scope.table.paths = 1
    return Instrumented(
        (screening.pixel_function(scope) if options.screens and scope.uses_images else "") + text.whole(),
        scope.table,
        facts,
        scope.needs_objects,
        scope.has_votes,
        scope.stops_loops,
        scope.uses_images,
        scope.not_checked,
        unwiped,
        predicated,
        options,
        scope.has_untracked_accesses,
        labels,
    )


def _has_mutable_globals(scope: Scope) -> bool:
    for function in scope.unit.reached:
        for node in function.body.walk():
            if node.variable is not None and node.variable.type.space == "global":
                scope.give_up_on(node, f"{node.variable.name} is a program-scope variable, which outlives a run")
                return True
    return False


def _takes_nothing(unit: Unit, declaration: Declaration) -> bool:
    return [token.text for token in unit.tokens[declaration.opening + 1 : declaration.closing]] in (
        [],
        ["void"],
    )


def _extend_kernel(unit: Unit, text: Text, parameters: list[str]) -> None:
    for declaration in unit.kernel.declarations:
        text.prepend(declaration.first, KERNEL_ATTRIBUTES)
        if _takes_nothing(unit, declaration):
            text.replace(declaration.opening, declaration.closing, f"({', '.join(parameters)})")
        else:
            text.prepend(declaration.closing, f", {', '.join(parameters)}")


def _extend_helper(unit: Unit, text: Text, function: Function, inline: bool) -> None:
    _give_external_body(unit, text, function)
    heads = [range(declaration.first, declaration.opening) for declaration in function.declarations]
    for declaration, head in zip(function.declarations, heads, strict=True):
        if unit.tokens[declaration.opening].text != "(":
            raise Uncheckable(f"{function.name}, which is declared through a typedef", unit.tokens[head[-1]].at)
        if _takes_nothing(unit, declaration):
            text.replace(declaration.opening, declaration.closing, f"({HELPER_PARAMETERS})")
        else:
            text.append(declaration.opening, f"{HELPER_PARAMETERS},")
        if function.is_kernel:
            _drop_attributes(unit, text, head, _ONLY_FOR_KERNELS)
            _drop_words(unit, text, head, ("kernel", "__kernel"))
    asked = {name for head in heads for name, _ in syntax.attributes(unit.tokens, head)}
    if inline and function.body.last - function.body.first < _INLINED_TOKENS and "noinline" not in asked:
        text.prepend(function.declarations[0].opening - 1, "__attribute__((always_inline))")


def _give_external_body(unit: Unit, text: Text, function: Function) -> None:
    """C99 gives an `inline` function no body to link with, so a call that is not inlined would fail."""
    for declaration in function.declarations:
        _drop_words(unit, text, range(declaration.first, declaration.opening), _INLINE)


def _keep_calls_well_formed(text: Text, function: Function) -> None:
    """The original text is reused in `sizeof` and `__typeof__`, where calls need the new arguments too."""
    for node in function.body.walk():
        if node.kind is Kind.CALL and node.function is not None:
            opening = node.children[0].first - 1 if node.children else node.last - 1
            text.append(opening, "0, 0, 0," if node.children else "0, 0, 0")


def _drop_words(unit: Unit, text: Text, indices: range, words: Collection[str]) -> None:
    for index in indices:
        if unit.tokens[index].text in words:
            text.replace(index, index, "")


def _drop_attributes(unit: Unit, text: Text, indices: range, names: Collection[str]) -> None:
    for name, span in syntax.attributes(unit.tokens, indices):
        if name in names and text.piece(span[0]):
            text.replace(span[0], span[-1], "")
