"""Arithmetic that a compiler may take for impossible, and with that reason a check away.

LLVM assumes that no signed operation overflows, and that each float fits the integer that it becomes. So signed
arithmetic is done unsigned, and the rest is hidden from the compiler by a zero that it does not know to be one.
"""

import re

from app.checker.rewrite.scope import Scope, block
from app.checker.syntax import Kind, Node, Type

_ZERO = "__fp_c->zero"
_CONVERSION = re.compile(r"convert_[a-z]+(?P<suffix>\d*(?:_sat)?(?:_rt[enpz])?)")
_OVERFLOWING = ("+", "-", "*")
# A driver may write these with signed operators.
_SIGNED_BUILT_INS = ("abs", "abs_diff", "mad24", "mad_hi", "mul24")


def _lane(kind: Type) -> Type:
    return kind.target if kind.form == "vector" else kind


def _truncates(source: Type, target: Type) -> bool:
    return _lane(source).form == "float" and "int" in (target.dtype or "")


def _hidden(kind: Type, text: str) -> str:
    """The same numbers, of which the compiler knows nothing."""
    width, size = kind.length or "", _lane(kind).size
    if size == 2:
        # NVIDIA's compiler has halves but no `as_half`. A float holds each of them exactly.
        text = f"convert_float{width}({text})" if width else f"(float)({text})"
    real, bits = ("double", "ulong") if size == 8 else ("float", "uint")
    return f"as_{real}{width}(({bits}{width})(as_{bits}{width}(({text})) ^ ({bits}){_ZERO}))"


def _to_integer(source: Type, target: Type, text: str) -> str:
    """A narrow one is cut from an int, since a compiler may leave the rest of its register as the conversion did."""
    hidden = _hidden(source, text)
    return f"(({target.name})({hidden if _lane(target).size >= 4 else f'(int){hidden} ^ (int){_ZERO}'}))"


def cast_operand(cast: Node, text: str) -> str:
    source = cast.children[0].type
    return _to_integer(source, cast.type, text) if _truncates(source, cast.type) and not cast.fits else text


def _call_argument(call: Node, argument: Node, text: str) -> str:
    if not ((named := _CONVERSION.fullmatch(call.word)) and _truncates(argument.type, call.type)):
        return text
    hidden = _hidden(argument.type, text)
    return hidden if _lane(call.type).size >= 4 else f"convert_int{named['suffix']}({hidden}) ^ (int){_ZERO}"


def _wraps(scope: Scope, kind: Type) -> bool:
    """A narrower integer is promoted first, and a vector wraps as it is."""
    return scope.wraps and kind.form == "integer" and kind.name in ("int", "long")


def _is_wrapped(scope: Scope, node: Node) -> bool:
    is_operation = node.kind in (Kind.BINARY, Kind.UNARY) and node.word in _OVERFLOWING
    return is_operation and all(_wraps(scope, part.type) for part in (node, *node.children))


def operation(scope: Scope, node: Node, operands: list[tuple[Node, str]]) -> str:
    if not _is_wrapped(scope, node):
        return scope.text.splice(node, operands)
    opening, closing = f"(({node.type.name})(", "))"

    def unsigned(operand: Node, text: str) -> str:
        # A long sum stays flat, since a compiler limits the depth of parentheses.
        if _is_wrapped(scope, operand) and text.startswith(opening):
            return text.removeprefix(opening).removesuffix(closing)
        return f"(u{node.type.name})({text})"

    return opening + scope.text.splice(node, [(each, unsigned(each, text)) for each, text in operands]) + closing


def built_in(scope: Scope, call: Node, arguments: list[tuple[Node, str]]) -> str:
    if not (scope.wraps and call.word in _SIGNED_BUILT_INS and (arguments[0][0].type.dtype or "").startswith("int")):
        return scope.text.splice(call, [(each, _call_argument(call, each, text)) for each, text in arguments])
    (first, text), *others = arguments
    if call.word == "abs":
        name, bits = call.type.name, scope.name("v")
        least = f"({name})({bits} < ({name})-{bits} ? {bits} : ({name})-{bits});"
        return block(f"const {name} {bits} = as_{name}(({first.type.name})({text}));", least)
    hidden = f"({first.type.name})(({text}) ^ ({_lane(first.type).name})(int){_ZERO})"
    return scope.text.splice(call, [(first, hidden), *others])


def assignment(scope: Scope, node: Node, lvalue: str, operands: list[tuple[Node, str]]) -> str:
    """Of any kind, `++` and `--` too. `lvalue` may be evaluated twice."""
    target, symbol = node.children[0], node.word[:-1]
    if node.kind is Kind.STEP and _wraps(scope, target.type):
        one, is_postfix = f"(u{target.type.name})1", target.first == node.first
        return f"(({target.type.name})(({lvalue} {symbol}= {one}){f' - {symbol}{one}' * is_postfix}))"
    for operand, text in operands:
        if _truncates(operand.type, target.type):
            return f"({lvalue} = {_to_integer(operand.type, target.type, f'{lvalue} {symbol} ({text})')})"
        if symbol in _OVERFLOWING and target.type.form == "integer" and _wraps(scope, operand.type):
            return f"({lvalue} {node.word} (u{operand.type.name})({text}))"
    return scope.text.splice(node, [(target, lvalue), *operands])


def _is_plain_divisor(node: Node) -> bool:
    """Whether it is a constant that no cast turns into 0 or -1, and so may stay in a constant expression."""
    *casts, leaf = parts = list(node.walk())
    if leaf.kind is not Kind.CONSTANT or any(part.kind not in (Kind.CAST, Kind.PARENS) for part in casts):
        return False
    if leaf.value is None:
        return leaf.type.form == "integer"
    modulus = 1 << 8 * min(_lane(part.type).size for part in parts)
    return 0 < leaf.value % modulus < modulus - 1


def divisor(scope: Scope, node: Node, text: str) -> str:
    """A CPU traps at a quotient by 0, and a bad read yields just that 0. A quotient by -1 may overflow."""
    dtype, name = node.type.dtype or "", node.type.name
    if "int" not in dtype or _is_plain_divisor(node):
        return text
    value = scope.name("v")
    replaced = {"0": "1"} if dtype.startswith("u") else {"0": "1", "-1": f"~(int){_ZERO}"}
    choices = (f"{value} = {value} == ({name}){old} ? ({name}){new} : {value};" for old, new in replaced.items())
    return block(f"{name} {value} = {text};", *choices, f"{value};")
