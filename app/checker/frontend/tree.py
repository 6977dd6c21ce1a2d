"""Builds the checker's tree from clang's cursors. Whatever is not recognised is an obstacle, never passed."""

import bisect
import itertools
import textwrap
from collections.abc import Callable
from typing import Any

from clang import cindex
from clang.cindex import CursorKind as C
from clang.cindex import TypeKind

from app.checker import allow_list, builtins, syntax
from app.checker.ast import Function, Kind, Node, Uncheckable, Variable
from app.checker.frontend import constants, libclang
from app.checker.frontend.samplers import Samplers
from app.checker.frontend.source import Source
from app.checker.frontend.types import VOID, Types
from app.checker.preprocessor.tokens import spell

_LEAVES = {
    **dict.fromkeys(
        (
            C.INTEGER_LITERAL,
            C.FLOATING_LITERAL,
            C.CHARACTER_LITERAL,
            C.CXX_BOOL_LITERAL_EXPR,
            C.CXX_UNARY_EXPR,
        ),
        Kind.CONSTANT,
    ),
    C.STRING_LITERAL: Kind.STRING,
    C.NULL_STMT: Kind.EMPTY,
    **dict.fromkeys((C.BREAK_STMT, C.CONTINUE_STMT, C.GOTO_STMT), Kind.JUMP),
}
_WITH_ALL_CHILDREN = {
    C.PAREN_EXPR: Kind.PARENS,
    C.CONDITIONAL_OPERATOR: Kind.CONDITIONAL,
    C.INIT_LIST_EXPR: Kind.LIST,
    C.StmtExpr: Kind.STATEMENTS,
    C.COMPOUND_STMT: Kind.BLOCK,
    C.IF_STMT: Kind.IF,
    C.SWITCH_STMT: Kind.SWITCH,
    C.RETURN_STMT: Kind.RETURN,
}
# Their other children are types and constant expressions.
_WITH_LAST_CHILD = {
    C.CSTYLE_CAST_EXPR: Kind.CAST,
    C.COMPOUND_LITERAL_EXPR: Kind.LITERAL,
    **dict.fromkeys((C.LABEL_STMT, C.CASE_STMT, C.DEFAULT_STMT), Kind.LABEL),
}
_UNARY = {"*": Kind.DEREFERENCE, "&": Kind.ADDRESS, "++": Kind.STEP, "--": Kind.STEP}
_FOLDABLE = (Kind.CONSTANT, Kind.PARENS, Kind.CAST, Kind.UNARY, Kind.BINARY, Kind.CONDITIONAL)
_COMPARISONS = ("==", "!=", "<=", ">=")


def identity(cursor: Any) -> int:
    """The same for every declaration of one thing."""
    return int(cursor.canonical.data[0])


def _initialiser(variable: Any) -> Any:
    initialiser = cindex.conf.lib.clang_Cursor_getVarDeclInitializer(variable)
    if initialiser.is_null():
        return None
    initialiser._tu = variable.translation_unit
    return initialiser


class TreeBuilder:
    """Turns clang's cursors into the checker's nodes."""

    def __init__(self, source: Source, types: Types, callee: Callable[[Any, int], Function | None]) -> None:
        self._source = source
        self._tokens = source.tokens
        self._types = types
        self._callee = callee
        self._variables: dict[int, Variable] = {}
        self._constants: set[Node] = set()
        self._samplers = Samplers(source.tokens)
        self.obstacles: list[Uncheckable] = []
        for cursor in source.cursors:
            if cursor.kind == C.VAR_DECL:
                self._note_sampler(cursor)

    def _note_sampler(self, cursor: Any) -> None:
        if cursor.type.get_canonical().kind == TypeKind.OCLSAMPLER and (given := _initialiser(cursor)):
            self._samplers.declare(self.variable(cursor), self.span(given)[0])

    def span(self, cursor: Any) -> tuple[int, int]:
        extent = cursor.extent
        first = self._source.token_at(extent.start)
        last = max(first, self._source.token_at(extent.end, -1))
        # Clang starts the range of such a call, and of what begins with it, at its argument.
        converts = first > 1 and self._tokens[first - 2].text in builtins.CONVERTS_SPACE
        return first - 2 if converts and last >= syntax.closing(self._tokens, first - 1) else first, last

    def variable(self, cursor: Any) -> Variable:
        key = identity(cursor)
        if key not in self._variables:
            definition = cursor.get_definition()
            declared = cursor if definition is None else definition
            kind, qualified = self._types.convert(declared.type), declared.type.get_canonical()
            token, is_restrict = self._source.token_at(declared.location), qualified.is_restrict_qualified()
            if cursor.kind == C.PARM_DECL and kind.form == "array":
                kind, is_restrict = self._types.decay(kind), syntax.has_restrict_in_brackets(self._tokens, token)
            static = cursor.kind == C.VAR_DECL and cindex.conf.lib.clang_Cursor_hasVarDeclGlobalStorage(cursor) == 1
            self._variables[key] = Variable(
                name=cursor.spelling,
                type=kind,
                token=token,
                automatic=not static and kind.space == "private",
                defined=definition is not None or cursor.storage_class != cindex.StorageClass.EXTERN,
                alignment=constants.alignment(declared),
                is_const=qualified.is_const_qualified() and kind.form != "pointer",
                is_restrict=is_restrict,
            )
            if definition is not None and (kind.form, kind.space) == ("integer", "constant"):
                self._variables[key].value = constants.of_variable(_initialiser(definition))
        return self._variables[key]

    def build(self, cursor: Any) -> Node:
        node = Node(Kind.CONSTANT, self._types.convert(cursor.type), *self.span(cursor))
        try:
            self._classify(node, cursor)
            self._check_ranges(node)
            if node.kind is Kind.CONSTANT and node.type.form == "integer":
                node.value = constants.of_expression(cursor, self._tokens[node.first : node.last + 1], self._types)
            if node.kind is Kind.CAST and (node.type.form, node.children[0].type.form) == ("integer", "float"):
                node.fits = constants.fits([*cursor.get_children()][-1], node.type)
            if node.type.form == "array":
                self._correct_decayed(node)
            self._fold(node, cursor)
        except Uncheckable as obstacle:
            self.obstacles.append(obstacle)
            # What lies below is still built, so that the functions it calls are found and screened.
            node.kind, node.children = Kind.BLOCK, [self.build(child) for child in cursor.get_children()]
        return node

    def _fold(self, node: Node, cursor: Any) -> None:
        """Clang is asked only where every operand is constant, since it would go through each subtree again."""
        variable = node.variable
        is_fixed = variable is not None and (variable.is_const or variable.type.space == "constant")
        if not (is_fixed or (node.kind in _FOLDABLE and self._constants.issuperset(node.children))):
            return
        if node.type.form == "integer":
            node.folded = constants.folded(cursor, node.type)
        if node.folded is not None or node.type.form == "float":
            self._constants.add(node)

    def _correct_decayed(self, node: Node) -> None:
        """libclang gives a parameter written as an array that type, and so too the expressions made from it."""
        operand = node.children[0].type if node.children else VOID
        if node.variable is not None:
            node.type = node.variable.type if node.variable.type.form == "pointer" else node.type
        elif node.kind is Kind.PARENS:
            node.type = operand
        elif node.kind in (Kind.SUBSCRIPT, Kind.DEREFERENCE):
            node.type = operand.target if operand.target.form == "pointer" else node.type
        elif node.kind is Kind.CAST and operand.form == "array":
            raise self._unknown(node)
        elif node.kind not in (Kind.MEMBER, Kind.STRING, Kind.LITERAL, Kind.LIST, Kind.DESIGNATED):
            node.type = self._types.decay(node.type)

    def _unknown(self, node: Node, what: str = "") -> Uncheckable:
        shown = textwrap.shorten(spell(self._tokens[node.first : node.last + 1]), 100)
        return Uncheckable(what or f"the construct `{shown}`", self._tokens[node.first].at)

    def _check_ranges(self, node: Node) -> None:
        """Rewriting splices text, so children must lie inside their parent, apart from one another."""
        written = sorted((child for child in node.children if child.last >= 0), key=lambda child: child.first)
        if not written:
            return
        node.last = max(node.last, written[-1].last)
        if node.first == node.last:
            return
        if written[0].first < node.first or any(a.last >= b.first for a, b in itertools.pairwise(written)):
            raise self._unknown(node)

    def _classify(self, node: Node, cursor: Any) -> None:
        kind = cursor.kind
        if kind in _LEAVES:
            node.kind, node.word = _LEAVES[kind], self._tokens[node.first].text
            return
        below = list(cursor.get_children())
        if kind == C.DECL_REF_EXPR:
            self._reference(node, cursor.referenced)
        elif node.first == node.last and kind.is_expression() and kind != C.UNEXPOSED_EXPR:
            # An operator in one token: a macro of the language, such as NULL or INT_MIN.
            node.word = self._tokens[node.first].text
        elif kind in _WITH_ALL_CHILDREN:
            node.kind, node.children = _WITH_ALL_CHILDREN[kind], [self.build(child) for child in below]
        elif kind in _WITH_LAST_CHILD:
            self._take_last(node, _WITH_LAST_CHILD[kind], below)
        elif kind == C.UNEXPOSED_EXPR:
            self._unexposed(node, below)
        elif kind == C.CALL_EXPR and cursor.spelling == allow_list.ASSUME:
            node.word = allow_list.ASSUME
        elif kind == C.CALL_EXPR:
            node.kind, node.word = Kind.CALL, cursor.spelling or self._callee_of(node, below[0]).spelling
            node.function = self._callee(self._callee_of(node, below[0]), node.first)
            node.children = self._arguments(self.span(below[0])[1] + 1, below[1:])
        elif kind.is_expression():
            self._operator(node, kind, [self.build(child) for child in below])
        else:
            self._statement(node, kind, below)

    def _arguments(self, opening: int, cursors: list[Any]) -> list[Node]:
        arguments: list[Node] = []
        for cursor in cursors:
            first = arguments[-1].last + 2 if arguments else opening + 1
            arguments.append(self._samplers.restore(self.build(cursor), first))
        return arguments

    def _callee_of(self, node: Node, callee: Any) -> Any:
        while callee.kind in (C.UNEXPOSED_EXPR, C.PAREN_EXPR) and (inner := list(callee.get_children())):
            callee = inner[0]
        if callee.kind != C.DECL_REF_EXPR or callee.referenced.kind != C.FUNCTION_DECL:
            raise self._unknown(node, "a call of something that is not a function")
        return callee.referenced

    def _take_last(self, node: Node, kind: Kind, below: list[Any]) -> None:
        node.kind, node.word, node.children = kind, self._tokens[node.first].text, [self.build(below[-1])]
        after_type = syntax.closing(self._tokens, node.first) + 1 if kind is Kind.CAST else 0
        if after_type and self._tokens[after_type].text == "(":
            # Clang's range for `(float4)(x)` stops short of the last parenthesis.
            node.last = max(node.last, syntax.closing(self._tokens, after_type))

    def _reference(self, node: Node, target: Any) -> None:
        if target.kind in (C.VAR_DECL, C.PARM_DECL):
            is_new = identity(target) not in self._variables
            node.kind, node.variable = Kind.VARIABLE, self.variable(target)
            is_block = is_new and target.type.get_canonical().kind == TypeKind.BLOCKPOINTER
            if is_block and (block := _initialiser(target)):
                # A block at program scope has a body that no function holds, and its calls must be screened too.
                self.build(block)
        elif target.kind != C.ENUM_CONSTANT_DECL:
            raise self._unknown(node)

    def _unexposed(self, node: Node, below: list[Any]) -> None:
        """libclang gives one kind to all of these; their tokens tell them apart."""
        word, span = self._tokens[node.first].text, (node.first, node.last)
        first, last = self.span(below[0]) if below else (-1, -1)
        if len(below) == 1 and (first, last) == span:
            node.kind, node.children = Kind.CAST, [self.build(below[0])]
        elif len(below) == 1 and first == node.first and self._tokens[node.last - 1].text in (".", "->"):
            self._operator(node, C.MEMBER_REF_EXPR, [self.build(below[0])])
        elif word in (".", "[") and below:
            node.kind, node.children = Kind.DESIGNATED, [self.build(below[-1])]
        elif word == "__builtin_offsetof" and all(child.kind.is_reference() for child in below):
            node.word = word
        elif libclang.REINTERPRETATION.fullmatch(word) or word in allow_list.HARMLESS_BUILTINS:
            node.kind, node.children = (
                Kind.REINTERPRET,
                [self.build(c) for c in below if c.kind.is_expression()],
            )
            if node.type.holds_pointer or syntax.closing(self._tokens, node.first + 1) != node.last:
                raise self._unknown(node)
        else:
            raise self._unknown(node)

    def _operator(self, node: Node, kind: Any, operands: list[Node]) -> None:
        node.children = operands
        if kind == C.UNARY_OPERATOR:
            postfix = operands[0].first == node.first
            node.word = self._tokens[node.last if postfix else node.first].text
            node.kind = _UNARY.get(node.word, Kind.UNARY)
            if node.kind is Kind.UNARY and node.word not in ("+", "-", "~", "!"):
                raise self._unknown(node)
        elif kind in (C.BINARY_OPERATOR, C.COMPOUND_ASSIGNMENT_OPERATOR):
            node.word = self._tokens[operands[0].last + 1].text
            node.kind = Kind.ASSIGN if node.word.endswith("=") and node.word not in _COMPARISONS else Kind.BINARY
        elif kind == C.ARRAY_SUBSCRIPT_EXPR:
            # `i[p]` is `p[i]`.
            node.kind, node.children = (
                Kind.SUBSCRIPT,
                operands[::-1] if operands[1].type.form == "pointer" else operands,
            )
        elif kind == C.MEMBER_REF_EXPR and len(operands) == 1:
            node.kind, node.word = Kind.MEMBER, self._tokens[node.last].text
        else:
            raise self._unknown(node)

    def _statement(self, node: Node, kind: Any, below: list[Any]) -> None:
        word = self._tokens[node.first].text
        if kind == C.DECL_STMT:
            node.kind = Kind.DECLARATIONS
            node.children = [self._declaration(child) for child in below if child.kind == C.VAR_DECL]
            for prototype in (child for child in below if child.kind == C.FUNCTION_DECL):
                raise self._unknown(node, f"the declaration of {prototype.spelling} inside a function")
        elif kind in (C.FOR_STMT, C.WHILE_STMT, C.DO_STMT):
            node.kind, node.word = Kind.LOOP, word
            node.children = self._loop_parts(node, [self.build(child) for child in below])
        elif kind == C.UNEXPOSED_STMT and len(below) == 1 and word.startswith(("#pragma", "__attribute")):
            node.kind, node.children = Kind.LABEL, [self.build(below[0])]
        else:
            raise self._unknown(node)

    def _declaration(self, cursor: Any) -> Node:
        variable = self.variable(cursor)
        node = Node(Kind.DECLARATION, variable.type, variable.token, variable.token, variable=variable)
        if initialiser := _initialiser(cursor):
            # Clang wraps a list that has a temporary struct in it.
            if initialiser.kind == C.UNEXPOSED_EXPR and [each.kind for each in initialiser.get_children()] == [
                C.INIT_LIST_EXPR
            ]:
                initialiser = next(initialiser.get_children())
            node.children = [self.build(initialiser)]
            if variable.type.is_sampler:
                equals = next(i for i in itertools.count(variable.token) if self._tokens[i].text == "=")
                node.children = [self._samplers.restore(node.children[0], equals + 1)]
                self._note_sampler(cursor)
            node.last = node.children[0].last
        return node

    def _loop_parts(self, node: Node, written: list[Node]) -> list[Node]:
        parts = [Node(Kind.EMPTY, VOID, -1, -1) for _ in range(4)]
        if node.word != "for":
            parts[1], parts[3] = written if node.word == "while" else written[::-1]
            return parts
        index = node.first + 2
        ends: list[int] = []
        while len(ends) < 2:
            index = syntax.closing(self._tokens, index)
            ends += [index] if self._tokens[index].text == ";" else []
            index += 1
        for part in written[:-1]:
            parts[bisect.bisect_left(ends, part.first)] = part
        parts[3] = written[-1]
        return parts
