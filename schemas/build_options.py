"""The allow-list of build options."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from schemas.base import Many, suggestion

# The default of the setting `max_source_tokens`.
MAX_TOKENS = 5_000_000
STANDARDS = ("CL1.1", "CL1.2", "CL2.0", "CL3.0", "CL3.1")
UNIFORM_GROUPS = "-cl-uniform-work-group-size"
_LONGEST = 2**20
FLAGS = (
    "-cl-denorms-are-zero",
    "-cl-fast-relaxed-math",
    "-cl-finite-math-only",
    "-cl-fp32-correctly-rounded-divide-sqrt",
    "-cl-kernel-arg-info",
    "-cl-mad-enable",
    "-cl-no-signed-zeros",
    "-cl-opt-disable",
    "-cl-single-precision-constant",
    "-cl-unsafe-math-optimizations",
    "-w",
)
# Warnings, debugging and tuning: without them a kernel means the same, and not every driver knows them.
_IGNORED = re.compile(
    r"-W(?:error(?:=[a-z-]+)?|[a-z][a-z-]+)|-g|-O[0-3]"
    r"|-cl-(?:strict-aliasing|uniform-work-group-size|no-subgroup-ifp|arm-non-uniform-work-group-size"
    r"|nv-verbose|nv-(?:maxrregcount|opt-level)=[0-9]+|intel-greater-than-4GB-buffer-required)"
)
_DEFINE = re.compile(r"-D *([A-Za-z_]\w*(?:\([\w, .]*\))?)(?:=([^\r\n\x00]*))?", re.ASCII)
_UNDEFINE = re.compile(r"-U *([A-Za-z_]\w*)", re.ASCII)
_SEVERAL = re.compile(r"\s-(?:[DU] *[A-Za-z_]\w*=|[DU] +[A-Za-z_]|[DUI][A-Z_/]|cl-[a-z]|Werror)")


@dataclass(frozen=True)
class Options:
    """Macros never reach the driver: the checker's preprocessor expands them."""

    standard: str = "CL1.2"
    flags: tuple[str, ...] = ()
    directives: tuple[str, ...] = ()
    # It has UNIFORM_GROUPS, which Fencepost enforces itself.
    uniform_groups: bool = False

    @property
    def for_compiler(self) -> list[str]:
        return [f"-cl-std={self.standard}", *self.flags]


def read_options(options: Sequence[str]) -> Options:
    standard, flags, directives = Options.standard, [], []
    remaining = iter(options)
    for option in remaining:
        if option in ("-D", "-U"):
            option += next(remaining, "")
        if option in ("-D", "-U"):
            raise ValueError(f"{option!r} needs a macro's name after it")
        if _SEVERAL.search(option):
            raise ValueError(
                f"{option!r} holds several options; give each as an item of the list, or all as one string"
            )
        if (define := _DEFINE.fullmatch(option)) and not option.rstrip().endswith("\\"):
            directives.append(f"#define {define[1]} {'1' if define[2] is None else define[2]}")
        elif undefine := _UNDEFINE.fullmatch(option):
            directives.append(f"#undef {undefine[1]}")
        elif option.startswith("-cl-std=") and option.removeprefix("-cl-std=") in STANDARDS:
            standard = option.removeprefix("-cl-std=")
        elif option in FLAGS:
            flags.append(option)
        elif option.startswith("-I"):
            raise ValueError(f"{option!r} is not allowed: #include reaches only the request's headers")
        elif not _IGNORED.fullmatch(option):
            allowed = ["-DNAME=VALUE", "-UNAME", *(f"-cl-std={name}" for name in STANDARDS), *FLAGS]
            raise ValueError(f"{option!r} is not an allowed build option; {suggestion(option, allowed)}")
    return Options(standard, tuple(sorted(set(flags))), tuple(directives), UNIFORM_GROUPS in options)


def split_options(text: str) -> list[str]:
    """As drivers do: at blanks outside double quotes. They know no other quoting."""
    if text.count('"') % 2:
        raise ValueError("a double quote in the options is never closed")
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.quotes, lexer.escape, lexer.commenters = True, '"', "", ""
    return list(lexer)


def _listed(options: object) -> object:
    if not isinstance(options, str):
        return options
    if len(options) > _LONGEST:
        raise ValueError(f"one string of options may have {_LONGEST:,} characters; give a list")
    return split_options(options)


def _allowed(options: list[str]) -> list[str]:
    read_options(options)
    return options


BuildOptions = Annotated[
    Many[list[Annotated[str, Field(max_length=_LONGEST)]]],
    BeforeValidator(_listed, json_schema_input_type=list[str] | str),
    AfterValidator(_allowed),
]
