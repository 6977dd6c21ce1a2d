"""The checker's own syntax tree: clang's, with every node classified and tied to a range of tokens."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Literal

from app.checker import builtins
from app.checker.preprocessor.tokens import Location, Token

Space = Literal["private", "global", "local", "constant", "generic"]
Form = Literal["void", "integer", "float", "vector", "pointer", "array", "record", "opaque"]


class Uncheckable(Exception):
    """A construct whose accesses the checker cannot follow. The kernel runs as it is, and is never `clean`."""

    def __init__(self, what: str, at: Location) -> None:
        super().__init__(what)
        self.at = at


@dataclass(frozen=True, eq=False)
class Type:
    """A type of OpenCL C, with its typedefs resolved."""

    form: Form
    name: str
    space: Space = "private"
    size: int = 0
    # What a pointer points to, or what an array or vector is made of.
    element: "Type | None" = None
    length: int = 0
    dtype: str | None = None
    holds_pointer: bool = False
    # A union in which a pointer shares its bytes with something else.
    puns_pointer: bool = False
    # Of a record: each member's offset in bytes, and its type.
    members: "tuple[tuple[int, Type], ...]" = ()
    # An anonymous struct or union has the empty name.
    member_names: tuple[str, ...] = ()
    is_union: bool = False
    alignment: int = 1
    is_restrict: bool = False

    @property
    def is_image(self) -> bool:
        return self.form == "opaque" and bool(re.search(r"\bimage[123]d\w*_t$", self.name))

    @property
    def image_type(self) -> str:
        """Of an image: its name, without its access qualifier."""
        return self.name.rpartition(" ")[2]

    @property
    def is_event(self) -> bool:
        return self.form == "opaque" and self.name == "event_t"

    @property
    def has_origin(self) -> bool:
        return self.form == "pointer" or self.is_image or self.is_sampler

    @property
    def is_sampler(self) -> bool:
        return self.form == "opaque" and self.name == "sampler_t"

    @property
    def target(self) -> "Type":
        assert self.element is not None
        return self.element

    @property
    def parts(self) -> "list[Type]":
        """Of a record, an array or a vector: the type of each member, element or lane."""
        return [kind for _, kind in self.members] if self.form == "record" else [self.target] * self.length

    @property
    def holds_integers(self) -> bool:
        if self.form == "record":
            return any(kind.innermost.holds_integers for kind in self.parts)
        return self.is_integral

    @property
    def lane(self) -> "Type":
        return self.target if self.form == "vector" else self

    @property
    def is_integral(self) -> bool:
        """An integer other than a bool, or a vector of them."""
        return "int" in (self.dtype or "")

    @property
    def is_signed(self) -> bool:
        return (self.dtype or "").startswith("int")

    @property
    def holds_values(self) -> bool:
        """Whether a variable of this type has bytes that can be set, as a sampler or an image has not."""
        return bool(self.size) and (self.innermost.form != "opaque" or self.innermost.is_event)

    @property
    def innermost(self) -> "Type":
        return self.target.innermost if self.form == "array" else self


class Kind(Enum):
    """The comments give each kind's children."""

    CONSTANT = auto()  # A literal, an enumerator, sizeof, or a macro of the language. Nothing in it runs.
    STRING = auto()
    VARIABLE = auto()
    PARENS = auto()  # inner
    CAST = auto()  # operand; written or implied
    REINTERPRET = auto()  # operands of as_float and its like
    UNARY = auto()  # operand
    DEREFERENCE = auto()  # pointer
    ADDRESS = auto()  # lvalue
    STEP = auto()  # lvalue of ++ or --
    BINARY = auto()  # left, right
    ASSIGN = auto()  # lvalue, value; also compound
    CONDITIONAL = auto()  # condition, yes, no
    SUBSCRIPT = auto()  # base, index
    MEMBER = auto()  # base; of a struct, or lanes of a vector
    CALL = auto()  # arguments
    LITERAL = auto()  # the list of a compound or vector literal
    LIST = auto()  # initialisers
    DESIGNATED = auto()  # initialiser
    STATEMENTS = auto()  # block of a statement expression

    BLOCK = auto()  # statements
    DECLARATIONS = auto()  # declarations
    DECLARATION = auto()  # initialiser, if any
    IF = auto()  # condition, then, else if any
    LOOP = auto()  # start, condition, step, body; absent ones are EMPTY
    SWITCH = auto()  # value, body
    LABEL = auto()  # statement; also case, default, and a loop's hints
    JUMP = auto()  # break, continue, goto
    RETURN = auto()  # value, if any
    EMPTY = auto()


@dataclass(eq=False)
class Variable:
    """A declared variable or parameter."""

    name: str
    type: Type
    token: int
    automatic: bool
    defined: bool = True
    # Its address is used as a value, so any pointer may reach it.
    addressed: bool = False
    # Of an integer in constant memory.
    value: int | None = None
    # What its type and its own attributes promise.
    alignment: int = 1
    is_const: bool = False
    is_restrict: bool = False


@dataclass(eq=False, slots=True)
class Node:
    """An expression or a statement."""

    kind: Kind
    type: Type
    first: int
    last: int
    children: list["Node"] = field(default_factory=list)
    # The operator, keyword or member; or the built-in's name.
    word: str = ""
    variable: Variable | None = None
    function: "Function | None" = None
    # Of a constant integer, where every driver must agree on it.
    value: int | None = None
    # Of any constant integer expression, as clang works it out.
    folded: int | None = None
    # Of a cast from a float to an integer: the float is a constant that the integer can hold.
    fits: bool = False

    def walk(self) -> Iterator["Node"]:
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            pending += reversed(node.children)

    @property
    def bare(self) -> "Node":
        """Without the parentheses around it."""
        node = self
        while node.kind is Kind.PARENS:
            node = node.children[0]
        return node

    @property
    def written(self) -> "Node":
        """Without the casts that are only implied."""
        node = self
        while node.kind is Kind.CAST and not node.word:
            node = node.children[0]
        return node

    @property
    def changed(self) -> Variable | None:
        """The variable that this assigns to or steps, in whole or in part, by its name."""
        return self.children[0].root.variable if self.kind in (Kind.ASSIGN, Kind.STEP) else None

    @property
    def is_jump_target(self) -> bool:
        """A label or a case, as opposed to a loop's hint."""
        return self.kind is Kind.LABEL and bool(self.word) and not self.word.startswith(("#pragma", "__attribute"))

    @property
    def decayed(self) -> "Node | None":
        """The array, if this is an array used as a pointer to its first element."""
        node = self.bare
        implied = node.kind is Kind.CAST and not node.word
        return node.children[0].bare if implied and node.children[0].type.form == "array" else None

    @property
    def container(self) -> "Node | None":
        """What this is a part of, if it is an element or member reached without a pointer."""
        if self.kind not in (Kind.SUBSCRIPT, Kind.MEMBER, Kind.DEREFERENCE):
            return None
        base = self.children[0]
        return base.decayed if base.type.form == "pointer" else base.bare

    @property
    def member_index(self) -> int | None:
        """Which member of a struct this is. None for a union's, or a vector's lanes."""
        if self.kind is not Kind.MEMBER:
            return None
        base = self.children[0].type
        whole = base.target if base.form == "pointer" else base
        return whole.member_names.index(self.word) if self.word in whole.member_names and not whole.is_union else None

    @property
    def is_trailing_array(self) -> bool:
        """Whether this is `p->item`, where the struct ends in `item[1]`: C89's way to run on past its end."""
        if self.type.form != "array" or self.type.length != 1 or self.kind is not Kind.MEMBER:
            return False
        node: Node = self
        while node.kind is Kind.MEMBER:
            base = node.children[0].type
            if node.member_index != len((base.target if base.form == "pointer" else base).members) - 1:
                return False
            if (container := node.container) is None:
                return True
            node = container
        is_first = node.kind is Kind.DEREFERENCE or (node.kind is Kind.SUBSCRIPT and node.children[1].folded == 0)
        return is_first and node.container is None

    @property
    def root(self) -> "Node":
        """The variable, the dereference of a pointer, or the temporary value that this is a part of."""
        node = self.bare
        while (container := node.container) is not None:
            node = container
        return node


@dataclass(frozen=True)
class Declaration:
    """Where a prototype or a definition stands: its first token, and its parameter list's parentheses."""

    first: int
    opening: int
    closing: int


@dataclass(eq=False)
class Function:
    """A function of the program."""

    name: str
    is_kernel: bool
    returns: Type
    declarations: list[Declaration] = field(default_factory=list)
    parameters: list[Variable] = field(default_factory=list)
    # The body's braces. Its tree is built only once a launch reaches it.
    braces: tuple[int, int] | None = None
    tree: Node | None = None

    @property
    def body(self) -> Node:
        assert self.tree is not None
        return self.tree


@dataclass(frozen=True)
class Unit:
    """One kernel and all that it can reach."""

    tokens: list[Token]
    kernel: Function
    reached: list[Function]
    unreached: list[Function]
    # Why the tree cannot be trusted to show every access, if it cannot.
    obstacle: Uncheckable | None

    def at(self, node: Node) -> Location:
        return self.tokens[node.first].at

    def walk(self) -> Iterator[Node]:
        return (node for function in self.reached for node in function.body.walk())

    @cached_property
    def built_ins(self) -> set[str]:
        return {node.word for node in self.walk() if node.kind is Kind.CALL and node.function is None}

    @cached_property
    def discarded(self) -> set[Node]:
        """The expressions whose value is plainly not used."""
        found: set[Node] = set()
        for function in self.reached:
            for node in function.body.walk():
                found.update(child.written.bare for child in _statements(node))
            found -= {part for node in function.body.walk() if node.kind is Kind.STATEMENTS for part in _result(node)}
        return found

    @cached_property
    def used_results(self) -> set[Function]:
        return {node.function for node in self.walk() if node.function is not None and node not in self.discarded}

    @cached_property
    def allows_punning(self) -> bool:
        return any(token.text.strip("_") == "may_alias" for token in self.tokens)

    @cached_property
    def computes_with_local_addresses(self) -> bool:
        """Whether the kernel itself makes an integer of what may be a local address, by a cast or a difference.

        Unless it is optimised, PoCL crashes at a constant expression that has a local variable's address twice.
        """
        return any(
            operand.type.form == "pointer" and operand.type.target.space in ("local", "generic")
            for node in self.kernel.body.walk()
            if node.type.is_integral and (node.kind is Kind.CAST or (node.kind is Kind.BINARY and node.word == "-"))
            for operand in node.children
        )

    def calls(self, *names: str) -> bool:
        return not self.built_ins.isdisjoint(names)

    @property
    def uses_sub_groups(self) -> bool:
        return self.names_sub_group_scope or any("sub_group" in name for name in self.built_ins)

    @cached_property
    def names_sub_group_scope(self) -> bool:
        constants = (node for node in self.walk() if node.kind is Kind.CONSTANT)
        return any(self.tokens[node.first].text == "memory_scope_sub_group" for node in constants)

    @property
    def has_copies(self) -> bool:
        return self.calls(*builtins.ASYNC_COPIES, builtins.WAIT)

    @property
    def has_local_memory(self) -> bool:
        targets = (parameter.type.element for parameter in self.kernel.parameters if parameter.type.form == "pointer")
        return bool(self.declared_bytes["local"]) or any(target and target.space == "local" for target in targets)

    @property
    def synchronises(self) -> bool:
        """Local memory counts, since wiping it takes a barrier."""
        return self.has_local_memory or any(map(builtins.is_collective, self.built_ins))

    @cached_property
    def declared_bytes(self) -> Counter[Space]:
        """The size of the functions' variables, in each address space."""
        sizes: Counter[Space] = Counter()
        for node in self.walk():
            if node.kind is Kind.DECLARATION:
                sizes[node.type.space] += node.type.size
        return sizes


def _statements(node: Node) -> list[Node]:
    match node.kind:
        case Kind.BLOCK | Kind.LABEL:
            return node.children
        case Kind.IF | Kind.SWITCH:
            return node.children[1:]
        case Kind.LOOP:
            return [node.children[0], *node.children[2:]]
        case Kind.CAST if node.type.form == "void":
            return node.children
    return []


def _result(statement_expression: Node) -> list[Node]:
    return [last.written.bare for last in statement_expression.children[0].children[-1:]]
