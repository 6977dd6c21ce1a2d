"""The fingerprints that the commands make themselves: of `not_checked` entries, and of the host's mistakes."""

import re

from schemas.diagnostics import NotChecked, digest

_NUMBER = re.compile(r"\b\d[\d,]*\b")
# A literal is matched only so that what is inside it is kept.
_BLANK = re.compile(r"""("(?:\\.|[^"\\\n])*+")|//[^\n]*|/\*.*?\*/|\#\s[^\n]*|\s+""", re.DOTALL)


def squeezed(code: str) -> str:
    """C or Python, without its blanks and comments."""
    return _BLANK.sub(lambda match: match[1] or "", code)


def of_gap(gap: NotChecked) -> str:
    """The numbers in a reason are lines and sizes, so they are left out."""
    return digest("".join(_NUMBER.sub("", gap.reason).split()), gap.node, gap.kernel)


def call_at(text: str, line: int, function: str) -> str:
    """The host's call on this line, however many lines it takes. `function` is what it may be called there."""
    first, _, rest = text.split("\n", line - 1)[-1].partition("\n")
    code, depth = squeezed(f"{first[max(first.find(function), 0) :]}\n{rest[:4096]}"), 0
    for at, character in enumerate(code):
        depth += (character == "(") - (character == ")")
        if character in ");" and depth <= 0:
            return code[:at].removesuffix(",")
    return squeezed(first)
