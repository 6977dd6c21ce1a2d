"""Parses OpenCL C with libclang, which sees only the texts that it is handed and no real file."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from clang import cindex

from app.checker.dialect import Dialect
from app.checker.preprocessor.macros import Macro, define
from app.checker.preprocessor.tokens import Location, lex_fragment

ROOT = "/request/"
_BASE, _PRELUDE = "/clang/opencl-c-base.h", "/clang/prelude.h"
_NO_FILES = Path(__file__).with_name("no_files.json")
# Drivers' older clangs only warn of these.
_LENIENT = ("incompatible-pointer-types", "int-conversion", "implicit-int", "return-mismatch", "return-type")
# Without it, clang declares no built-in that takes a private or local pointer.
_NEEDED_BY_CLANG = "__opencl_c_named_address_space_builtins"
_FIXED = {
    "__DATE__": '"Jan  1 1970"',
    "__TIME__": '"00:00:00"',
    **{f"__has_{what}(x)": "0" for what in ("builtin", "attribute", "feature", "extension")},
}
REINTERPRETATION = re.compile(r"as_((?:u?(?:char|short|int|long)|half|float|double)(?:2|3|4|8|16)?|\w+_t)")


@cache
def _base_header() -> str:
    return (Path(cindex.Config.resource_dir) / "include" / "opencl-c-base.h").read_text(encoding="utf-8")


def _parse(name: str, files: Mapping[str, str], dialect: Dialect, prelude: str, options: int = 0) -> Any:
    features = [macro for macro, _ in dialect.macros if macro.startswith(("cl_", "__opencl_c_"))]
    arguments = [
        *(
            "-x",
            "cl",
            f"-cl-std={dialect.standard}",
            "-target",
            "spir64" if dialect.address_bits == 64 else "spir",
        ),
        *(
            "-nostdinc",
            "-cl-no-stdinc",
            "-Xclang",
            "-fdeclare-opencl-builtins",
            "-ivfsoverlay",
            str(_NO_FILES),
        ),
        *("-include", _BASE, "-include", _PRELUDE, f"-I{ROOT}", f"-fmacro-prefix-map={ROOT}="),
        *("-w", "-fbracket-depth=1024", *(f"-Wno-{warning}" for warning in _LENIENT)),
        *(flag for flag in dialect.flags if flag == "-cl-single-precision-constant"),
    ]
    if features:
        arguments += ["-Xclang", f"-cl-ext=-all,+cl_khr_fp16,+{',+'.join(features)}"]
    unsaved = [
        (_BASE, _base_header()),
        (_PRELUDE, prelude),
        *((ROOT + path, text) for path, text in files.items()),
    ]
    return cindex.Index.create().parse(ROOT + name, arguments, unsaved, options)


@dataclass(frozen=True)
class Predefined:
    """The macros that clang starts with."""

    # Those of the language, such as FLT_MAX, which are the same everywhere or left to the driver.
    standard: dict[str, Macro]
    # Those that describe a compiler or a device, for which the driver's own answer counts.
    particular: tuple[str, ...]


@cache
def predefined(standard: str) -> Predefined:
    detailed = cindex.TranslationUnit.PARSE_DETAILED_PROCESSING_RECORD
    unit = _parse("empty", {"empty": " "}, Dialect(standard, (), 64, ()), " ", detailed)
    header = _base_header().encode()
    macros, particular = {}, []
    for cursor in unit.cursor.get_children():
        if cursor.kind != cindex.CursorKind.MACRO_DEFINITION:
            continue
        name, file = cursor.spelling, cursor.location.file
        if name == _NEEDED_BY_CLANG or (file and file.name == _BASE and not name.startswith(("cl_", "__opencl"))):
            at = Location("options", 1, 1)
            tokens = lex_fragment(header[cursor.extent.start.offset : cursor.extent.end.offset].decode(), at)
            _, macro = define(tokens, at)
            macros[name] = replace(macro, kept=macro.parameters is None or bool(REINTERPRETATION.fullmatch(name)))
        elif not name.endswith("_C"):  # __INT64_C and its like take arguments, and have no value to ask for.
            particular.append(name)
    return Predefined(macros, tuple(dict.fromkeys(particular)))


def device_directives(dialect: Dialect) -> list[str]:
    return [f"#define {name} {value}" for name, value in (*dialect.macros, *_FIXED.items())]


def parse(name: str, files: Mapping[str, str], dialect: Dialect, directives: tuple[str, ...] = ()) -> Any:
    """Parses `files[name]` with the device's macros in place of clang's own, and then `directives`."""
    forgotten = [f"#undef {macro}" for macro in predefined(dialect.standard).particular]
    return _parse(name, files, dialect, "\n".join([*forgotten, *device_directives(dialect), *directives]))


def errors(unit: Any) -> list[Any]:
    return [diagnostic for diagnostic in unit.diagnostics if diagnostic.severity >= cindex.Diagnostic.Error]


def declarations(unit: Any) -> list[Any]:
    """The top-level declarations that the request made."""
    return [
        cursor for cursor in unit.cursor.get_children() if (file := cursor.location.file) and file.name.startswith(ROOT)
    ]


def printed(cursor: Any) -> str:
    policy = cindex.PrintingPolicy.create(cursor)
    policy.set_property(cindex.PrintingPolicyProperty.AnonymousTagLocations, False)
    return re.sub(r"\((unnamed|anonymous)[^()]* at [^()]*\)", "", cursor.pretty_printed(policy))
