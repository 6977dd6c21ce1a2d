"""Makes protobuf message classes from short declarations, so that no generated code is needed.

A message is declared as its fields, such as `"name:string 4=dims:*int64 labels:{string}"`. `*` marks a repeated field,
and braces a map from strings. A field's number follows the one before it, unless it is given.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory


def _declare(message: Any, fields: str) -> None:
    number = 0
    for declaration in fields.split():
        given, _, rest = declaration.rpartition("=")
        number, (name, kind) = int(given or number + 1), rest.split(":")
        label = "LABEL_REPEATED" if kind[0] in "*{" else "LABEL_OPTIONAL"
        field, element = message.field.add(name=name, number=number, label=label), kind.strip("*{}")
        if kind[0] == "{":
            entry = message.nested_type.add(name=f"{name.title().replace('_', '')}Entry", options={"map_entry": True})
            _declare(entry, f"key:string value:{element}")
            field.type_name = entry.name
        elif element.islower():
            field.type = f"TYPE_{element.upper()}"
        else:
            field.type_name = element


def message_classes(
    syntax: Literal["proto2", "proto3"],
    messages: Mapping[str, str],
    enums: Mapping[str, Sequence[str]],
    unions: Collection[str] = (),
) -> dict[str, Any]:
    """The classes by name, in a descriptor pool of their own. All the fields of a union are one oneof, `choice`."""
    file = descriptor_pb2.FileDescriptorProto(name="declared.proto", syntax=syntax)
    for name, values in enums.items():
        file.enum_type.add(name=name, value=[{"name": each, "number": n} for n, each in enumerate(values)])
    for name, fields in messages.items():
        _declare(message := file.message_type.add(name=name), fields)
        if name in unions:
            message.oneof_decl.add(name="choice")
            for field in message.field:
                field.oneof_index = 0
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in messages}
