"""Parses OpenCL C with libclang, which sees only the texts that it is handed and no real file."""

import ctypes
import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from clang import cindex

from app.checker.dialect import Dialect
from app.checker.frontend import extensions, headers
from app.checker.preprocessor.macros import Macro, define
from app.checker.preprocessor.tokens import Location, lex_fragment

ROOT = "/request/"
_BASE, _BUILT_INS, _PRELUDE = "/clang/opencl-c-base.h", "/clang/opencl-c.h", "/clang/prelude.h"
_NO_FILES = Path(__file__).with_name("no_files.json")
# Drivers' older clangs only warn of these.
_LENIENT = ("incompatible-pointer-types", "int-conversion", "implicit-int", "return-mismatch", "return-type")
# Without it, clang declares no built-in that takes a private or local pointer.
_NEEDED_BY_CLANG = "__opencl_c_named_address_space_builtins"
# The header of built-ins defines or undefines these, which a program must not see.
_LEAKED = (_NEEDED_BY_CLANG, "cl_khr_depth_images", "_OPENCL_H_", "__conv", "__purefn")
# An older driver has not heard of them all.
_VERSIONS = {f"CL_VERSION_{major}_{minor}": f"{major}{minor}0" for major, minor in ("10", "11", "12", "20", "30")}
_MAX_ERRORS = 20
_NULL_KIND = cindex.CursorKind.INVALID_FILE.value
# Clang gives up on a target that has one of a pair without the other.
_PAIRS = ({"cl_khr_fp64", "__opencl_c_fp64"}, {"cl_khr_3d_image_writes", "__opencl_c_3d_image_writes"})
FIXED = {"__DATE__": '"Jan  1 1970"', "__TIME__": '"00:00:00"'}
REINTERPRETATION = re.compile(r"as_((?:u?(?:char|short|int|long)|half|float|double)(?:2|3|4|8|16)?|\w+_t)")


def _is_null(cursor: Any) -> bool:
    return bool(cursor._kind_id == _NULL_KIND)


# The bindings ask this before every method, and their own answer, from the library, takes a third of a tree's time.
cindex.Cursor.is_null = _is_null

# The Python bindings leave these out.
for _name, _argument, _result in (
    ("Cursor_getVarDeclInitializer", cindex.Cursor, cindex.Cursor),
    ("Cursor_hasVarDeclGlobalStorage", cindex.Cursor, ctypes.c_int),
    ("Cursor_Evaluate", cindex.Cursor, ctypes.c_void_p),
    ("EvalResult_getKind", ctypes.c_void_p, ctypes.c_int),
    ("EvalResult_getAsLongLong", ctypes.c_void_p, ctypes.c_longlong),
    ("EvalResult_getAsDouble", ctypes.c_void_p, ctypes.c_double),
    ("EvalResult_dispose", ctypes.c_void_p, None),
):
    _function = getattr(cindex.conf.lib, f"clang_{_name}")
    _function.argtypes, _function.restype = [_argument], _result


def _features(dialect: Dialect) -> list[str]:
    features = {macro for macro, _ in dialect.macros if macro.startswith(("cl_", "__opencl_c_"))}
    return sorted(features.union(*(pair for pair in _PAIRS if pair & features), extensions.implied(dialect)))


def known_standard(standard: str) -> str:
    """Clang has no OpenCL C 3.1, which only makes some extensions of 3.0 part of the language."""
    return min(standard, "CL3.0")


def _parse(
    name: str, files: Mapping[str, str], dialect: Dialect, prelude: str, built_ins: str = "", options: int = 0
) -> Any:
    standard = known_standard(dialect.standard)
    arguments = [
        *("-x", "cl", f"-cl-std={standard}", "-target", "spir64" if dialect.address_bits == 64 else "spir"),
        *("-nostdinc", "-cl-no-stdinc", "-ivfsoverlay", str(_NO_FILES)),
        *(("-ferror-limit=0",) if built_ins else ("-Xclang", "-fdeclare-opencl-builtins")),
        *("-include", _BASE, "-include", _PRELUDE, f"-I{ROOT}", f"-fmacro-prefix-map={ROOT}="),
        *("-w", "-fbracket-depth=1024", *(f"-Wno-{warning}" for warning in _LENIENT)),
        *(flag for flag in dialect.flags if flag == "-cl-single-precision-constant"),
    ]
    if dialect.macros:
        arguments += ["-Xclang", f"-cl-ext=-all,+{',+'.join(['cl_khr_fp16', *_features(dialect)])}"]
    unsaved = [
        (_BASE, headers.base()),
        (_BUILT_INS, built_ins or " "),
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
    unit = _parse("empty", {"empty": " "}, Dialect(standard, (), 64, ()), " ", options=detailed)
    header = headers.base().encode()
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


def _device_directives(dialect: Dialect) -> list[str]:
    return [f"#define {name} {value}" for name, value in (*dialect.macros, *FIXED.items())]


def parse(
    name: str, files: Mapping[str, str], dialect: Dialect, directives: tuple[str, ...] = (), built_ins: str = ""
) -> Any:
    """Parses `files[name]` with the device's macros in place of clang's own, and then `directives`.

    `built_ins` is a header to use in place of clang's table of built-ins, which leaves out those of some vendors.
    """
    forgotten = [f"#undef {macro}" for macro in predefined(dialect.standard).particular]
    prelude = [*forgotten, *_device_directives(dialect), *(_including_built_ins(dialect) if built_ins else ())]
    return _parse(name, files, dialect, "\n".join([*prelude, *directives]), built_ins)


def _including_built_ins(dialect: Dialect) -> list[str]:
    # NVIDIA builds half arithmetic without advertising it. Where it is really absent, the driver says so.
    assumed = dict.fromkeys(["cl_khr_fp16", *extensions.implied(dialect)], "1") | _VERSIONS
    assumed["__OPENCL_C_VERSION__"] = known_standard(dialect.standard).removeprefix("CL").replace(".", "") + "0"
    return [
        *(f'#pragma push_macro("{macro}")' for macro in (*assumed, *_LEAKED)),
        *(f"#define {macro} {value}" for macro, value in assumed.items()),
        f'#include "{_BUILT_INS}"',
        *(f'#pragma pop_macro("{macro}")' for macro in (*assumed, *_LEAKED)),
        "#pragma OPENCL EXTENSION cl_khr_fp16 : enable",
    ]


def errors(unit: Any) -> list[Any]:
    """Not those in the header of built-ins, where an odd set of extensions only costs the declarations concerned."""
    found = (
        diagnostic
        for diagnostic in unit.diagnostics
        if diagnostic.severity >= cindex.Diagnostic.Error
        and not (diagnostic.severity == cindex.Diagnostic.Error and str(diagnostic.location.file) == _BUILT_INS)
    )
    return list(itertools.islice(found, _MAX_ERRORS))


def declarations(unit: Any) -> list[Any]:
    """The top-level declarations that the request made."""
    return list(filter(is_in_request, unit.cursor.get_children()))


def offset(location: Any) -> int:
    """The bindings also ask for the column, for which clang walks back along the line. A flat program is one line."""
    found = ctypes.c_uint()
    cindex.conf.lib.clang_getInstantiationLocation(location, None, None, None, ctypes.byref(found))
    return found.value


def is_in_request(cursor: Any) -> bool:
    file = cindex.c_object_p()
    cindex.conf.lib.clang_getInstantiationLocation(cursor.location, ctypes.byref(file), None, None, None)
    return bool(file) and cindex.File(file).name.startswith(ROOT)


def printed(cursor: Any) -> str:
    policy = cindex.PrintingPolicy.create(cursor)
    policy.set_property(cindex.PrintingPolicyProperty.AnonymousTagLocations, False)
    return re.sub(r"\((unnamed|anonymous)[^()]* at [^()]*\)", "", cursor.pretty_printed(policy))
