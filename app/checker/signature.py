"""What each kernel of a program takes. No body is looked into but for hints, so one bad kernel hides no other."""

import re
from typing import Any

from clang.cindex import CursorKind, TypeKind

from app.checker import syntax
from app.checker.ast import Type
from app.checker.dialect import Dialect
from app.checker.frontend import libclang, unit
from app.checker.frontend import source as frontend
from app.checker.frontend.types import Types
from schemas.errors import Refusal
from schemas.plan import Program
from schemas.signature import Parameter, ParameterKind, Signature

_KERNEL = re.compile(r"\b(?:__)?kernel\b")
_REQUIRED_SIZE = re.compile(r"reqd_work_group_size\((.*?)\)\)\) ")
_AXIS = re.compile(r"get_(?:global|local|group)_id \( ([012])[uU]? \)")
_PIXELS = {"f": "float32", "i": "int32", "ui": "uint32", "h": "float16"}
_BY_VALUE: dict[str, ParameterKind] = {"integer": "scalar", "float": "scalar", "vector": "vector", "record": "struct"}


def describe(program: Program, kernel: str | None, dialect: Dialect) -> list[Signature]:
    try:
        source = frontend.read(program, dialect)
    except RecursionError:
        raise Refusal.of("build_failed", "the source is nested too deeply to be read", ("source",)) from None
    # As clang prints them, so with one spelling for each attribute. A prototype's count for the definition.
    heads: dict[str, str] = {}
    functions = [cursor for cursor in source.cursors if cursor.kind == CursorKind.FUNCTION_DECL]
    for cursor in functions:
        heads[cursor.spelling] = f"{heads.get(cursor.spelling, '')}{libclang.printed(cursor).partition('{')[0]} "
    kernels = {
        cursor.spelling: cursor
        for cursor in functions
        if cursor.is_definition() and _KERNEL.search(heads[cursor.spelling])
    }
    unit.require_kernel(kernels, kernel)
    return [
        _signature(cursor, heads[name], source, dialect) for name, cursor in kernels.items() if kernel in (None, name)
    ]


def _signature(cursor: Any, head: str, source: frontend.Source, dialect: Dialect) -> Signature:
    types = Types(dialect.address_bits // 8)
    opening = source.token_at(list(cursor.get_children())[-1].extent.start)
    body = " ".join(token.text for token in source.tokens[opening : syntax.closing(source.tokens, opening)])
    at = source.tokens[source.token_at(cursor.location)].at
    return Signature(
        name=cursor.spelling,
        file=at.file,
        line=at.line,
        parameters=[_parameter(parameter, types, body) for parameter in cursor.get_arguments()],
        required_local_size=_required_size(head, dialect),
        dimensions=1 + max(map(int, _AXIS.findall(body)), default=0),
    )


def _required_size(head: str, dialect: Dialect) -> tuple[int, int, int] | None:
    """libclang does not expose the attribute's values, so it works them out again as enumerators."""
    if not (match := _REQUIRED_SIZE.search(head)):
        return None
    text = f"#define AXES(a, b, c) enum {{ x = (a), y = (b), z = (c) }};\nAXES({match[1]})"
    unit = libclang.parse("axes", {"axes": text}, dialect)
    if libclang.errors(unit):
        return None
    x, y, z = (axis.enum_value for axis in libclang.declarations(unit)[0].get_children())
    return x, y, z


def _kind(declared: Type) -> ParameterKind:
    if declared.form == "pointer":
        return "local" if declared.target.space == "local" else "buffer"
    if declared.is_sampler:
        return "sampler"
    return "image" if declared.is_image else _BY_VALUE.get(declared.form, "unsupported")


def _parameter(cursor: Any, types: Types, body: str) -> Parameter:
    clang = cursor.type.get_canonical()
    declared = types.convert(clang)
    declared = types.decay(declared) if declared.form == "array" else declared
    held = declared.target if declared.form == "pointer" else declared
    qualified = clang.get_pointee() if clang.kind == TypeKind.POINTER else clang
    fields = {
        "name": cursor.spelling,
        "type": declared.name,
        "kind": _kind(declared),
        "address_space": held.space,
        "const": qualified.is_const_qualified() or held.space == "constant",
        "dtype": held.innermost.dtype,
        "lanes": held.innermost.length if held.innermost.form == "vector" else 1,
        "size": 0 if held.form == "opaque" else held.size,
    }
    if declared.is_image:
        access = re.search(r"read_write|write_only", clang.spelling)
        use = re.search(rf"(?:read|write)_image(f|i|ui|h) \( {re.escape(cursor.spelling)} ,", body)
        fields |= {
            "type": declared.image_type,
            "address_space": "global",
            "access": access[0] if access else "read_only",
            "dtype": _PIXELS[use[1]] if use else None,
        }
    return Parameter.model_validate(fields)
