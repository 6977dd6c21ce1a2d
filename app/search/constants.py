"""The integers that a kernel and its launch mention, near which its behaviour is likely to change."""

import contextlib
import itertools
import re
from collections.abc import Iterator

from app.search.expressions import Expression, Undefined
from app.search.space import Space
from schemas.errors import Refusal
from schemas.kernel import KernelRequest

_MOST = 48
# Of each text, and of its macros.
_MOST_CHARACTERS, _MOST_MACROS = 2**20, 2000
_COMMENT = re.compile(r"//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_INTEGER = r"(?<![\w.])(0[xX][0-9a-fA-F]{1,16}|[1-9][0-9]{0,18})[uUlL]{0,3}(?![\w.])"
_LITERAL = re.compile(_INTEGER)
_MACRO = re.compile(r"(?:^[ \t]{0,64}#[ \t]{0,64}define[ \t]|^-D)[ \t]{0,64}(\w+)[ \t=]([^\n]+)", re.MULTILINE)
# The right side of a comparison, a division or a mask, or an array's extent.
_OPERAND = re.compile(r"(?:[<>=!]=|(?<![<>-])[<>](?![<>])|[%/&\[])((?:[\w ()*+-]|<<){1,80})")
_LANES = re.compile(r"\b(?:vload|vstore|u?char|u?short|u?int|u?long|half|float|double)(2|3|4|8|16)\b")


def constants_of(request: KernelRequest, space: Space, expressions: list[Expression]) -> list[int]:
    """The likeliest first. `request` is that of any point. These only steer a search, so text is enough to read."""
    texts = [_COMMENT.sub(" ", text[:_MOST_CHARACTERS]) for text in (request.source, *request.headers.values())]
    if request.kernel and (own := re.search(rf"\b{re.escape(request.kernel)}\s*\(", texts[0])):
        # In a file of many kernels, this one's own come first.
        texts[:1] = [texts[0][own.start() :], texts[0][: own.start()]]
    text = "\n".join([*request.options, *texts])[:_MOST_CHARACTERS]
    macros: dict[str, int] = {}
    for macro in itertools.islice(_MACRO.finditer(text), _MOST_MACROS):
        for value in _value(macro[2], macros):
            macros[macro[1]] = value
    everywhere = [*expressions, *space.conditions, *(each for _, each in space.derived)]
    operands = itertools.islice(_OPERAND.finditer(text), _MOST_MACROS)
    found = itertools.chain(
        request.local_size or (),
        (literal for each in everywhere for literal in each.literals),
        (value for operand in operands for value in _value(operand[1], macros)),
        (int(lanes[1]) for lanes in _LANES.finditer(text)),
        macros.values(),
        (int(literal[1], 0) for literal in _LITERAL.finditer(text)),
    )
    return [value for value in dict.fromkeys(map(abs, found)) if 1 < value < 2**63][:_MOST]


def _value(text: str, macros: dict[str, int]) -> Iterator[int]:
    """That of the start of some C, if it is made of literals and macros."""
    depths = itertools.accumulate((each == "(") - (each == ")") for each in text)
    end = next((position for position, depth in enumerate(depths) if depth < 0), len(text))
    text = _LITERAL.sub(r"\1", text[:end])
    if all(name in macros for name in re.findall(r"\b[A-Za-z_]\w*", text)):
        with contextlib.suppress(Refusal, Undefined):
            yield Expression.parse(text, (), macros)(macros)
