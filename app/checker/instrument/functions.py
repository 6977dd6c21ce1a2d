"""Rewrites one function's body: its statements, and what it does on the way in and out."""

import itertools
from dataclasses import replace

from app.checker import syntax
from app.checker.abi.sites import Site
from app.checker.analysis import loops
from app.checker.analysis.index_variables import IndexVariables
from app.checker.ast import Function, Kind, Node, Uncheckable, Variable
from app.checker.instrument import entry, images, promises, unwritten
from app.checker.instrument.expressions import Expressions
from app.checker.instrument.hoisting import Precheck
from app.checker.instrument.labels import rewrite as labels
from app.checker.instrument.lifetimes import Lifetimes
from app.checker.instrument.scope import NO_ORIGIN, Scope, block

_STATEMENTS = (Kind.BLOCK, Kind.IF, Kind.LOOP, Kind.SWITCH, Kind.LABEL, Kind.JUMP, Kind.EMPTY)


class FunctionRewriter:
    """The rewriter of one function's body."""

    def __init__(self, scope: Scope, function: Function) -> None:
        self._scope = scope
        self._function = function
        self._wipe = scope.options.clears_memory
        self._is_entry = function is scope.unit.kernel
        self._expressions = Expressions(scope, self._statement_expression)
        self._nodes = list(function.body.walk())
        self.left_unwiped = False

        declared = [node.variable for node in self._nodes if node.kind is Kind.DECLARATION and node.variable]
        variables = [*function.parameters, *declared]
        scope.origins, scope.companions = [], {}
        scope.index_variables = IndexVariables(scope.unit, function) if scope.options.explains_in_detail else None
        for variable in self._carriers(variables):
            scope.companions[variable] = scope.new_origin()
        own_ids = [scope.id_of(variable) for variable in variables if variable.automatic and variable.addressed]
        self._own_objects = f"{own_ids[0]}, {len(own_ids)}" if own_ids else None
        self._lifetimes = Lifetimes(scope, function)
        self._flags = [*self._lifetimes.start, *unwritten.start_function(scope, self._nodes, self._lifetimes.skippable)]
        # Declarations that have become several statements.
        self._compound: set[Node] = set()

    def _carriers(self, variables: list[Variable]) -> list[Variable]:
        """The variables that have a companion: pointers, images, samplers, and integers that are given an address."""
        plain = [variable for variable in variables if variable.automatic and not variable.addressed]
        braced = {node.variable for node in self._nodes if node.children and node.children[0].kind is Kind.LIST}
        carriers = {variable for variable in plain if variable.type.has_origin} - braced
        width = self._scope.dialect.address_bits // 8
        integers = {variable for variable in plain if variable.type.form == "integer" and variable.type.size >= width}
        assignments = [
            (node.variable or node.children[0].bare.variable, node.children[-1])
            for node in self._nodes
            if node.kind in (Kind.DECLARATION, Kind.ASSIGN) and node.children
        ]
        addresses: set[Variable] = set()
        while gained := {
            variable
            for variable, value in assignments
            if variable in integers - addresses - braced and variable and _mentions_address(value, addresses)
        }:
            addresses |= gained
        return [variable for variable in plain if variable in carriers or variable in addresses]

    def body(self) -> str:
        scope = self._scope
        start = entry.of_kernel(scope) if self._is_entry else entry.of_helper(scope, self._function)
        statements = self._contents()
        origins = [f"__fp_object {origin} = {NO_ORIGIN};" for origin in self._scope.origins]
        return " ".join(["{", *origins, *start, *self._flags, statements, self._last_words(), "}\n"])

    def _contents(self) -> str:
        return self._statement(self._function.body)[1:-1]

    def _last_words(self) -> str:
        body = self._function.body
        returned = bool(body.children) and body.children[-1].kind is Kind.RETURN
        return "" if returned else self._leave() + self._no_result(body.last)

    def _no_result(self, token: int) -> str:
        """Where a function ends without its result, the compiler may assume anything, even of a check."""
        form = self._function.returns.form
        if form in ("void", "opaque"):
            return "return;" if form == "void" else ""
        return f"{self._note_no_result(token)} return {f'({self._result_type}){{}}' if form == 'record' else 0};"

    def _note_no_result(self, token: int) -> str:
        scope, function = self._scope, self._function
        if not scope.full or function.returns.form == "void" or function not in scope.unit.used_results:
            return ""
        site = Site(scope.unit.tokens[token].at, "read", "private", f"the result of {function.name}", 1)
        number = scope.table.add_site(site)
        return f"__fp_note_unwritten(__fp_c, {number}, 0, 0){labels.unset(scope, number, function)};"

    @property
    def _result_type(self) -> str:
        arguments = ["0", "0", "0", *(parameter.name for parameter in self._function.parameters)]
        return f"__typeof__({self._function.name}({', '.join(arguments)}))"

    def _leave(self) -> str:
        if self._is_entry:
            return "__fp_close(__fp_c); " * self._scope.full + "__fp_finish(__fp_c, __fp_marks + __fp_slot);"
        outlets = [self._function.returns, *(p.type.element or p.type for p in self._function.parameters)]
        can_leak = self._own_objects and any(kind.holds_pointer for kind in outlets)
        expired = f"__fp_expire(__fp_c, {self._own_objects});" if can_leak else ""
        returned = "__fp_c->path -= __fp_step;" if self._scope.counts_by_path else ""
        return expired + promises.on_exit(self._scope, self._function) + returned

    def _statement(self, node: Node) -> str:
        """What is added around a statement is one statement with it, and takes no `break` or `else` of another."""
        text, lifetimes = self._inner_statement(node), self._lifetimes
        if node.kind is Kind.JUMP and (ending := lifetimes.before_jump(node)):
            text = _preceded(ending, text)
        if node.kind is Kind.JUMP and lifetimes.goes_back(node) and self._scope.wraps:
            text = f"if (!{self._scope.may_go_on(node)}) ; else {text}"
        if not (ending := lifetimes.at_end(node)):
            return text
        if node.kind is Kind.BLOCK:
            return f"{{ {text} {ending} }}"
        once = self._scope.name("k")
        return f"for (bool {once} = true; {once}; {once} = {block(ending, 'false;')}) {text}"

    def _statement_expression(self, node: Node) -> str:
        scope, (inner,) = self._scope, node.children
        text = scope.text.splice(node, [(inner, self._inner_statement(inner))])
        if not (ending := self._lifetimes.at_end(inner)):
            return text
        if node.type.form == "void":
            return block(f"{text};", ending, "(void)0;")
        value = scope.name("v")
        return block(f"{scope.type_of(node)} {value} = {text};", ending, f"{value};")

    def _parts(self, node: Node, children: list[Node]) -> list[tuple[Node, str]]:
        parts = {child: self._statement(child) for child in children if child.last >= 0}
        if node in self._scope.stopped_loops and (node.word == "do" or loops.unstopped_tests(node)):
            parts[node.children[1]] = self._stopping(node, parts[node.children[1]])
        elif node in self._scope.stopped_loops:
            body = node.children[3]
            parts[body] = f"if (!{self._scope.may_go_on(node)}) break; else {parts[body]}"
        if node.kind is Kind.LABEL and (entering := self._lifetimes.at_label(node)):
            parts[children[0]] = _preceded(entering, parts[children[0]])
        return list(parts.items())

    def _stopping(self, loop: Node, condition: str) -> str:
        """The condition of a loop that may be stopped, but not before its first turn."""
        may_go_on, tests = self._scope.may_go_on(loop), loops.unstopped_tests(loop)
        if not tests:
            return f"({condition}) && {may_go_on}"
        taken = self._scope.name("n")
        self._flags.append(f"uint {taken} = 0;")
        return f"(({condition}) && ({taken} < {tests} ? ++{taken} : {may_go_on})) || ({taken} = 0)"

    def _inner_statement(self, node: Node) -> str:
        text = self._scope.text
        if doubled := self._doubled(node):
            return doubled
        if node.kind in _STATEMENTS:
            parts = self._parts(node, node.children)
            if node.kind is Kind.LOOP and (start := node.children[0]) in self._compound:
                return self._in_place_of(node, f"{{ {parts[0][1]} {text.splice(node, [(start, ';'), *parts[1:]])}; }}")
            return text.splice(node, parts)
        if node.kind is Kind.DECLARATIONS:
            return self._declarations(node)
        if node.kind is Kind.RETURN:
            return self._return(node)
        if node.type.form == "array":
            return "(void)0"
        return self._expressions.value(node)

    def _in_place_of(self, node: Node, compound: str) -> str:
        """A statement's range leaves out the semicolon that may follow it."""
        return compound if self._scope.unit.tokens[node.last].text in (";", "}") else f"do {compound} while (0)"

    def _doubled(self, node: Node) -> str | None:
        """A loop with lifted checks, with its hints. The copy that checks every turn runs if they fail."""
        scope, loop, elided = self._scope, node, self._scope.elided
        while loop.kind is Kind.LABEL and not loop.word:
            loop = loop.children[0]
        lift = elided.loops.get(loop)
        if lift is None or not (lifted := [access for access in lift.accesses if access in elided.lifted]):
            return None
        start, *turn = loop.children
        first = f"{self._statement(start)};" if start.last >= 0 else ""
        emptied = [(start, ";" if start.kind is Kind.DECLARATIONS else "")]

        def copy() -> str:
            return scope.text.splice(node, [*emptied, *self._parts(loop, turn)])

        checked, test = copy(), Precheck(scope, lift)
        test.cover(lifted)
        scope.elided = replace(elided, proved=elided.proved.union(lifted, test.operations))
        unchecked, scope.elided = copy(), elided
        choice = f"if (__builtin_expect({test.verdict}, 1)) {{ {unchecked}; }} else {{ {checked}; }}"
        return self._in_place_of(node, f"{{ {first} {' '.join(test.statements)} {choice} }}")

    def _return(self, node: Node) -> str:
        scope, leave = self._scope, self._leave()
        if not node.children or self._function.returns.form == "void":
            done = [f"{self._expressions.value(value)};" for value in node.children]
            return f"do {{ {' '.join(done)} {leave} {self._no_result(node.first)} }} while (0)"
        (value,) = node.children
        traced, result = self._expressions.traced(value), scope.name("r")
        if traced.is_null:
            return f"do {{ {leave} return {traced.text}; }} while (0)"
        if value.type.form == "pointer":
            origin = f"__fp_expired({traced.origin}, {self._own_objects})" if self._own_objects else traced.origin
            leave = f"__fp_passed[0] = {origin}; {leave}"
        if not leave:
            return f"return {traced.text}"
        return f"do {{ {scope.type_of(value)} {result} = ({traced.text}); {leave} return {result}; }} while (0)"

    def _declarations(self, node: Node) -> str:
        scope, replaced = self._scope, []
        before: list[str] = []
        after: list[str] = []
        for declaration in node.children:
            variable = declaration.variable
            assert variable is not None
            if variable.type.space == "local":
                after += self._local(declaration, variable)
            elif variable.type.is_sampler:
                if variable in scope.companions and declaration.children:
                    after.append(f"{scope.companions[variable]} = {images.origin(scope, declaration.children[0])};")
            elif variable.automatic:
                before += labels.declaration(scope, variable)
                replaced += self._private(declaration, variable, before, after)
                after.append(self._lifetimes.after_declaration(variable))
        if any([*before, *after]):
            self._compound.add(node)
        wiped = any(statement.startswith("__fp_wipe") for statement in after)
        barrier = [entry.BARRIER] if wiped and not self._precedes_local(node) else []
        return " ".join([*before, scope.text.splice(node, replaced), *after, *barrier])

    def _precedes_local(self, node: Node) -> bool:
        """Declarations of local memory in a row share one barrier."""
        following = (after for before, after in itertools.pairwise(self._function.body.children) if before is node)
        return any(after.kind is Kind.DECLARATIONS and _is_local(after) for after in following)

    def _private(self, node: Node, variable: Variable, before: list[str], after: list[str]) -> list[tuple[Node, str]]:
        """A scalar is declared to the shadow in its own initialiser, which works in a loop's head too."""
        unset, done = (unwritten.declare(self._scope, variable, initialised) for initialised in (False, True))
        braced = bool(node.children) and node.children[0].kind is Kind.LIST
        if unset and (braced or variable.type.form in ("array", "record")):
            before.append(unset)
            after += [done] if node.children else []
            unset = ""
        if not node.children:
            return self._blank(variable, unset)
        text, value = self._initialiser(variable, node.children[0]), self._scope.name("v")
        if unset:
            text = block(unset, f"__typeof__(((void)0, {variable.name})) {value} = {text};", done, f"{value};")
        return [(node.children[0], text)]

    def _initialiser(self, variable: Variable, node: Node) -> str:
        if variable in self._scope.companions:
            type_name = f"__typeof__(((void)0, {variable.name}))"
            given = promises.based_on(self._scope, variable, self._expressions.traced(node))
            return self._expressions.into(given, type_name, self._scope.companions[variable])
        return self._expressions.stored(node)

    def _blank(self, variable: Variable, first: str) -> list[tuple[Node, str]]:
        """Gives an initialiser to a variable with none. An undefined index could differ between check and use."""
        kind, tokens = variable.type, self._scope.unit.tokens
        if not kind.holds_values or not (self._wipe or self._scope.full or kind.form in ("integer", "pointer")):
            return []
        end = syntax.after_declarator(tokens, variable.token)
        if variable in self._scope.companions:
            blank = f"({self._scope.companions[variable]} = {NO_ORIGIN}, (__typeof__(((void)0, {variable.name})))0)"
        else:
            blank = "{}" if kind.form in ("array", "record") else "0"
        blank = block(first, f"{blank};") if first else blank
        return [(Node(Kind.EMPTY, kind, end, end), f"= {blank} {tokens[end].text}")]

    def _local(self, declaration: Node, variable: Variable) -> list[str]:
        if not self._is_entry:
            message = f"the local memory of the kernel {self._function.name}, which another kernel calls"
            raise Uncheckable(message, self._scope.unit.at(declaration))
        statements = [f"__fp_register(__fp_c, {self._scope.origin_of(variable)});"] if variable.addressed else []
        if not self._wipe:
            return statements
        # Wiping takes a barrier, which is safe only where every work-item arrives, and once.
        skips = (n.word == "goto" or (n.kind is Kind.RETURN and n.first < declaration.first) for n in self._nodes)
        if not self._scope.predicated and any(skips):
            self.left_unwiped = True
            return statements
        # Given a small constant size, Intel's compiler fails to vectorise the kernel, and its sub-groups shrink to 1.
        size = f"sizeof({variable.name}){' + __fp_zero' * self._scope.unit.uses_sub_groups}"
        return [*statements, f"__fp_wipe((__local void *)&{self._scope.lvalue_of(variable)}, {size});"]


def _preceded(statements: str, statement: str) -> str:
    return f"if ({block(statements, 'false;')}) ; else {statement}"


def _is_local(declarations: Node) -> bool:
    return bool(declarations.children) and all(each.type.space == "local" for each in declarations.children)


def _mentions_address(value: Node, addresses: set[Variable]) -> bool:
    return any(
        node.variable in addresses
        or (node.kind is Kind.CAST and node.type.form == "integer" and node.children[0].type.form == "pointer")
        for node in value.walk()
    )
