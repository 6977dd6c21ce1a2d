"""Lists every access that one function makes, each with the conditions under which it runs."""

import contextlib
import re
from dataclasses import dataclass, replace

from clang.cindex import CursorKind as K
from clang.cindex import TypeKind

from tests.audit.syntax import Node, Type, Unreadable
from tests.audit.terms import Values, plus, times, unknown

OWN = "__fp_"
_LVALUES = (K.DECL_REF_EXPR, K.ARRAY_SUBSCRIPT_EXPR, K.MEMBER_REF_EXPR, K.STRING_LITERAL, K.COMPOUND_LITERAL_EXPR)
_INTEGERS = (K.INTEGER_LITERAL, K.CHARACTER_LITERAL, K.CXX_UNARY_EXPR, K.CXX_BOOL_LITERAL_EXPR)
_PLAIN_STATEMENTS = (K.DECL_STMT, K.WHILE_STMT, K.DO_STMT, K.SWITCH_STMT, K.RETURN_STMT, K.UNEXPOSED_STMT)
_LABELS = (K.LABEL_STMT, K.CASE_STMT, K.DEFAULT_STMT)
_INERT = (
    *(K.NULL_STMT, K.BREAK_STMT, K.CONTINUE_STMT, K.GOTO_STMT, K.FLOATING_LITERAL, K.TYPE_REF, K.MEMBER_REF),
    *(K.TYPEDEF_DECL, K.STRUCT_DECL, K.UNION_DECL, K.ENUM_DECL, K.FUNCTION_DECL),
)
_FLOATS = (TypeKind.HALF, TypeKind.FLOAT, TypeKind.DOUBLE)
# A variable at an address that the compiler cannot take for a constant.
_HIDDEN = re.compile(rf"\*\(&[\w$]+ \+ {OWN}zero \* \d+\)")


@dataclass(frozen=True)
class Place:
    address: tuple
    type: Type
    # What it is reached through: a pointer, and the element that it leads to; or else a variable, if any.
    pointer: tuple | int | None = None
    pointee: "Place | None" = None
    variable: Node | None = None
    # Each subscript of a declared array or of a vector, with its extent.
    bounds: tuple = ()
    is_subscripted: bool = False
    # In a vector, which `address` and `type` stay at: the lanes that are named, and a subscript among them.
    lanes: tuple | None = None
    lane_index: tuple | int | None = None


@dataclass(frozen=True)
class Access:
    node: Node
    place: Place
    writes: bool
    conditions: tuple


@dataclass(frozen=True)
class Call:
    """Of anything but the program's own functions. Each argument is a term and a type."""

    node: Node
    name: str
    arguments: list
    conditions: tuple


def _pick(lanes, names):
    half = (len(lanes) + 1) // 2
    if names in ("lo", "hi", "even", "odd"):
        return {"lo": lanes[:half], "hi": lanes[half:], "even": lanes[::2], "odd": lanes[1::2]}[names]
    # The upper half of three lanes has a fourth.
    lanes = (*lanes, 3)
    if names[0] in "sS":
        return tuple(lanes[int(digit, 16)] for digit in names[1:])
    return tuple(lanes["xyzwrgba".index(letter) % 4] for letter in names)


def _bare(node):
    while node.kind == K.PAREN_EXPR:
        node = node.children[0]
    return node


def _is_dereference(node):
    return node.kind == K.UNARY_OPERATOR and node.operator == "*"


def _is_swizzle(node):
    if node.kind != K.UNEXPOSED_EXPR or len(node.children) != 1:
        return False
    base = node.children[0].type
    return (base.element if base.is_pointer or base.is_array else base).is_vector and node.lane_names is not None


def _decayed(node):
    """The array, if this is one as a pointer. A parameter written as an array also shows as one, but then so does
    the cast that reads it."""
    node = _bare(node)
    if node.kind == K.UNEXPOSED_EXPR and node.type.is_pointer and len(node.children) == 1:
        inner = _bare(node.children[0])
        if inner.type.is_array and (inner.kind in _LVALUES or _is_dereference(inner)):
            return inner
    return None


def _points(node):
    return node.type.is_pointer or node.type.is_array


class Walk:
    def __init__(self, function):
        self.values, self.accesses, self.calls = Values(), [], []
        self._conditions, self._switched = (), ()
        self.value(function.children[-1])

    @contextlib.contextmanager
    def _given(self, condition):
        before = self._conditions
        self._conditions += (condition,)
        yield
        self._conditions = before

    def value(self, node):
        """Follows a statement or an expression."""
        kind = node.kind
        if kind == K.UNEXPOSED_EXPR:
            return self._unexposed(node)
        if kind == K.DECL_REF_EXPR and node.declaration.kind not in (K.VAR_DECL, K.PARM_DECL):
            return node.integer
        if kind in _LVALUES:
            return self._read(node)
        if kind in _INTEGERS:
            return unknown() if (integer := node.integer) is None else integer
        if kind in _INERT:
            return unknown()
        if kind in _LABELS:
            self._forget_conditions(kind)
        elif kind == K.SWITCH_STMT:
            return self._switch(node)
        elif method := _METHODS.get(kind):
            return method(self, node)
        elif kind not in _PLAIN_STATEMENTS:
            raise Unreadable(f"the audit does not know {kind.name}: {node}")
        for child in node.children:
            self.value(child)
        return unknown()

    def _forget_conditions(self, kind):
        """A jump passes by the conditions around its label, which earlier turns of a loop may have relied on too."""
        skipped = self._conditions[0 if kind == K.LABEL_STMT else len(self._switched) :]
        self.values.skipped.update(map(id, skipped))

    def _switch(self, node):
        before, self._switched = self._switched, self._conditions
        for child in node.children:
            self.value(child)
        self._switched = before
        return unknown()

    def _sequence(self, node):
        return [unknown(), *map(self.value, node.children)][-1]

    def _statement_expression(self, node):
        self._sequence(node)
        return unknown()

    def _list(self, node):
        return ("list", *map(self.value, node.children))

    def _declare(self, node):
        if initialiser := node.initialiser:
            self.values.initialisers[node.declaration] = self.value(initialiser)
        return unknown()

    def _choice(self, node):
        condition, then, *otherwise = node.children
        with self._given(test := self.value(condition)):
            chosen = self.value(then)
        return ("choice", test, chosen, *map(self.value, otherwise))

    def _for(self, node):
        """Only in the loop of an async copy does the condition count, and its counter holds still within a turn."""
        *head, body = node.children
        counter = head[0].children[0] if len(head) == 3 and head[0].kind == K.DECL_STMT else None
        if counter is None or not counter.name.startswith(OWN):
            return self._statement_expression(node)
        self.value(head[0])
        self.value(head[2])
        self.values.initialisers.pop(counter.declaration, None)
        self.values.changing.discard(counter.declaration)
        with self._given(self.value(head[1])):
            return self.value(body)

    def _unexposed(self, node):
        """An implicit cast, a swizzle, `as_float` and its like, or a designated initialiser."""
        if array := _decayed(node):
            return self._address(array)
        if _is_swizzle(node):
            return self._read(node)
        if len(node.children) == 1:
            return self._cast(node)
        return self._statement_expression(node)

    def _cast(self, node):
        operand = node.children[-1]
        term, source, target = self.value(operand), operand.type, node.type
        if (target.kind == source.kind and not target.is_vector) or (_points(node) and _points(operand)):
            return term
        if target.is_vector or source.is_vector or target.kind in _FLOATS or source.kind in _FLOATS:
            return term if target.kind == source.kind and target.size == source.size else ("changed", target.kind, term)
        fits = isinstance(term, int) and 0 <= term < (2 if target.size <= 1 else 2**15)
        if _points(node) or target.size == 8 or fits:
            return term
        return ("converted", target.kind, term)

    def _unary(self, node):
        (operand,), operator = node.children, node.operator
        if operator == "*":
            return self._read(node)
        if operator == "&":
            return self._address(operand, _bare(operand).kind == K.ARRAY_SUBSCRIPT_EXPR)
        if operator in ("++", "--"):
            return self._write(operand)
        return (operator, self.value(operand)) if operator in ("!", "~") else ("sign", operator, self.value(operand))

    def _binary(self, node):
        (left, right), operator = node.children, node.operator
        if operator == "=" or node.kind == K.COMPOUND_ASSIGNMENT_OPERATOR:
            self.value(right)
            return self._write(left)
        first = self.value(left)
        with self._given(first) if operator == "&&" else contextlib.nullcontext():
            second = self.value(right)
        if operator == ",":
            return second
        if operator in ("&&", "&"):
            return ("both", first, second)
        if operator == "<" and left.type.kind == TypeKind.ULONG:
            return ("below", first, second)
        if operator in "+-*" and node.type.kind in (TypeKind.LONG, TypeKind.ULONG) and not _points(left):
            return times(first, second) if operator == "*" else plus(first, times(int(f"{operator}1"), second))
        if operator == "*" and isinstance(first, int) and isinstance(second, int) and abs(first * second) < 2**31:
            return first * second
        return ("operation", operator, first, second)

    def _call(self, node):
        callee, *given = node.children
        if (function := node.declaration) is None or function.kind != K.FUNCTION_DECL:
            raise Unreadable(f"a call of something that is no function: {callee}")
        name, terms = function.name, [self.value(argument) for argument in given]
        if name == "__builtin_expect":
            return terms[0]
        if not name.startswith(OWN) and function.definition:
            return unknown()
        self.calls.append(Call(node, name, [*zip(terms, (each.type for each in given), strict=True)], self._conditions))
        return ("call", name, *terms) if name.startswith((OWN, "get_image_")) else unknown()

    def _address(self, node, subscripted=False):
        place = self._place(node)
        self.values.changing.add(place.variable)
        return ("element", place.address, replace(place, is_subscripted=subscripted))

    def _write(self, node):
        place = self._place(node)
        self.values.changing.add(place.variable)
        self.accesses.append(Access(node, place, True, self._conditions))
        return unknown()

    def _read(self, node):
        place = self._place(node)
        self.accesses.append(Access(node, place, False, self._conditions))
        return self._content(place)

    def _content(self, place):
        """The value, where it is a private variable's or a temporary's and so can be followed."""
        if place.pointer is not None or place.bounds or (place.variable and place.variable.space != "private"):
            return unknown()
        root, parts = place.address, []
        while root[0] == "+":
            _, root, (_, member) = root
            parts.insert(0, member.name)
        content = ("variable", place.variable) if place.variable else root[1]
        for name in parts:
            content = ("member", content, name)
        return content if place.lanes is None else ("lanes", content, *place.lanes)

    def _place(self, node):
        node = _bare(node)
        if node.kind == K.DECL_REF_EXPR:
            return Place(("start", node.declaration), node.type, variable=node.declaration)
        if _is_dereference(node):
            if _HIDDEN.fullmatch(str(node)):
                return self._place(_bare(node.children[0]).children[0].children[0])
            return self._pointed(node.children[0], 0, node.type)
        if node.kind == K.ARRAY_SUBSCRIPT_EXPR:
            base, index = node.children[:: -1 if _points(node.children[1]) else 1]
            if not base.type.is_vector:
                return self._pointed(base, self.value(index), node.type)
            vector, index = self._place(base), self.value(index)
            return replace(vector, bounds=(*vector.bounds, (index, base.type.length)), lane_index=index)
        if node.kind == K.MEMBER_REF_EXPR or _is_swizzle(node):
            base = node.children[0]
            outer = self._pointed(base, 0, base.type.element) if _points(base) else self._place(base)
            if node.kind == K.MEMBER_REF_EXPR:
                return replace(outer, address=plus(outer.address, ("offset", node.declaration)), type=node.type)
            return replace(outer, lanes=_pick(outer.lanes or tuple(range(outer.type.length)), node.lane_names))
        if node.kind == K.STRING_LITERAL:
            return Place(("temporary", unknown()), node.type)
        return Place(("temporary", self.value(node.children[-1] if node.kind in _LVALUES else node)), node.type)

    def _pointed(self, base, index, element):
        # Only from the pointer's side does a parameter that is written as an array show as the pointer that it is.
        element = base.type.element if element.is_array else element
        step = times(index, element.size)
        if array := _decayed(base):
            outer, length = self._place(array), array.type.length
            # An array of no given length, or a last member of one, runs on as far as its struct's pointer may reach.
            runs_on = not length or (length == 1 and array.is_last_member)
            bounds = outer.bounds if runs_on and outer.pointer is not None else (*outer.bounds, (index, length))
            return replace(outer, address=plus(outer.address, step), type=element, bounds=bounds)
        pointer = self.value(base)
        pointee = Place(plus(pointer, step), element)
        return replace(pointee, pointer=pointer, pointee=pointee)


_METHODS = {
    K.PAREN_EXPR: Walk._sequence,
    K.COMPOUND_STMT: Walk._sequence,
    K.StmtExpr: Walk._statement_expression,
    K.INIT_LIST_EXPR: Walk._list,
    K.VAR_DECL: Walk._declare,
    K.IF_STMT: Walk._choice,
    K.CONDITIONAL_OPERATOR: Walk._choice,
    K.FOR_STMT: Walk._for,
    K.CSTYLE_CAST_EXPR: Walk._cast,
    K.UNARY_OPERATOR: Walk._unary,
    K.BINARY_OPERATOR: Walk._binary,
    K.COMPOUND_ASSIGNMENT_OPERATOR: Walk._binary,
    K.CALL_EXPR: Walk._call,
}
