"""Clang's types as the checker's."""

import re
from dataclasses import replace
from typing import Any

from clang.cindex import CursorKind, TypeKind

from app.checker.ast import Space, Type

VOID = Type("void", "void")

# Clang's `LangAS`.
_SPACES: dict[int, Space] = {1: "global", 2: "local", 3: "constant", 4: "private", 5: "generic"}
_SCALARS = {
    TypeKind.BOOL: ("bool", "bool"),
    TypeKind.CHAR_S: ("char", "int8"),
    TypeKind.SCHAR: ("char", "int8"),
    TypeKind.UCHAR: ("uchar", "uint8"),
    TypeKind.SHORT: ("short", "int16"),
    TypeKind.USHORT: ("ushort", "uint16"),
    TypeKind.INT: ("int", "int32"),
    TypeKind.UINT: ("uint", "uint32"),
    TypeKind.LONG: ("long", "int64"),
    TypeKind.ULONG: ("ulong", "uint64"),
    TypeKind.HALF: ("half", "float16"),
    TypeKind.FLOAT: ("float", "float32"),
    TypeKind.DOUBLE: ("double", "float64"),
}
_QUALIFIERS = re.compile(r"\b(?:const|volatile|__(?:global|local|constant|private|generic)) | ?(?:\w+::)*\(\w+ .*\)")


class Types:
    """Converts the types of one translation unit, each once."""

    def __init__(self, pointer_bytes: int) -> None:
        self._pointer_bytes = pointer_bytes
        self._known: dict[int, Type] = {}
        self._open_records: set[int] = set()

    def convert(self, written: Any) -> Type:
        canonical = written.get_canonical()
        key = canonical.data[0]
        if key is None:
            return VOID
        if key in self._known:
            return self._known[key]
        converted = self._convert(canonical)
        if converted.size:
            converted = replace(converted, alignment=max(canonical.get_align(), 1))
        if not self._open_records:
            self._known[key] = converted
        return converted

    def decay(self, array: Type) -> Type:
        return self._pointer(replace(array.target, space=array.space), "private")

    def _pointer(self, target: Type, space: Space) -> Type:
        name = f"__{target.space} {target.name} *"
        return Type("pointer", name, space, self._pointer_bytes, target, holds_pointer=True)

    def _convert(self, clang: Any) -> Type:
        kind, space = clang.kind, _SPACES.get(clang.get_address_space(), "private")
        if kind == TypeKind.VOID:
            return Type("void", "void", space)
        if kind in (TypeKind.FUNCTIONPROTO, TypeKind.FUNCTIONNOPROTO):
            return Type("opaque", "function")
        if kind == TypeKind.POINTER:
            pointer = self._pointer(self.convert(clang.get_pointee()), space)
            return replace(pointer, is_restrict=clang.is_restrict_qualified())
        size = max(clang.get_size(), 0) if kind != TypeKind.INCOMPLETEARRAY else 0
        scalar = clang.get_declaration().enum_type.get_canonical().kind if kind == TypeKind.ENUM else kind
        if scalar in _SCALARS:
            name, dtype = _SCALARS[scalar]
            return Type("float" if dtype.startswith("float") else "integer", name, space, size, dtype=dtype)
        if kind == TypeKind.EXTVECTOR:
            lane, length = self.convert(clang.element_type), clang.element_count
            return Type("vector", f"{lane.name}{length}", space, size, lane, length, lane.dtype)
        if kind in (TypeKind.CONSTANTARRAY, TypeKind.INCOMPLETEARRAY):
            element, length = self.convert(clang.get_array_element_type()), max(clang.get_array_size(), 0)
            return Type(
                "array",
                f"{element.name}[{length}]",
                space,
                size,
                element,
                length,
                None,
                element.holds_pointer,
                element.puns_pointer,
            )
        name = _QUALIFIERS.sub("", clang.spelling)
        return self._record(clang, name, space, size) if kind == TypeKind.RECORD else Type("opaque", name, space, size)

    def _record(self, clang: Any, name: str, space: Space, size: int) -> Type:
        declaration = clang.get_declaration()
        key = declaration.data[0]
        if key in self._open_records:
            # Met again inside itself, which takes a pointer.
            return Type("record", name, space, size, holds_pointer=True)
        self._open_records.add(key)
        members = tuple((field.get_field_offsetof() // 8, self.convert(field.type)) for field in clang.get_fields())
        fields = [kind for _, kind in members]
        self._open_records.remove(key)
        holds_pointer = any(field.holds_pointer for field in fields)
        is_union = declaration.kind == CursorKind.UNION_DECL
        overlaid = is_union and any(field.form != "pointer" for field in fields)
        puns = (holds_pointer and overlaid) or any(field.puns_pointer for field in fields)
        return Type(
            "record",
            name,
            space,
            size,
            holds_pointer=holds_pointer,
            puns_pointer=puns,
            members=members,
            member_names=tuple(field.spelling * field.spelling.isidentifier() for field in clang.get_fields()),
            is_union=is_union,
        )
