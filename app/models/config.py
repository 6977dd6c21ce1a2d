"""The settings that are read from a model's config.pbtxt. All others are skipped."""

import re
from dataclasses import dataclass
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory, text_format

from schemas.errors import Refusal

FILE_NAME = "config.pbtxt"
_DEFAULT_BATCH = 4
_SCHEMA = """
name: "config.proto"
message_type {
  name: "Config"
  field { name: "max_batch_size" number: 1 label: LABEL_OPTIONAL type: TYPE_UINT32 }
  field { name: "dynamic_batching" number: 2 label: LABEL_OPTIONAL type: TYPE_MESSAGE type_name: ".Batching" }
}
message_type {
  name: "Batching"
  field { name: "preferred_batch_size" number: 1 label: LABEL_REPEATED type: TYPE_UINT32 }
  field { name: "max_queue_delay_microseconds" number: 2 label: LABEL_OPTIONAL type: TYPE_UINT64 }
}
"""
_POOL = descriptor_pool.DescriptorPool()
_POOL.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))
_Message: Any = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("Config"))
# Protobuf's parser can skip an unknown `input: [...]`, but not `input [...]`, which is how these files are written.
# Strings and comments are matched only to be passed over.
_BARE_LIST = re.compile(r"""(["'])(?:\\.|(?!\1).)*+\1?|\#.*|(?P<name>\b\w++)(?=(?:\s|\#.*+)*+\[)""")


@dataclass(frozen=True)
class Batching:
    max_rows: int
    delay_us: int
    preferred_rows: tuple[int, ...] = ()


@dataclass(frozen=True)
class Config:
    batching: Batching | None = None

    @classmethod
    def from_text(cls, raw: bytes) -> "Config":
        try:
            text = _BARE_LIST.sub(lambda found: found[0] + ":" * bool(found["name"]), raw.decode("utf-8-sig"))
            return cls._of(text_format.Parse(text, _Message(), allow_unknown_field=True))
        except (text_format.Error, ValueError, RecursionError) as error:
            raise Refusal.of("invalid_request", f"{FILE_NAME} cannot be read: {error}") from None

    @classmethod
    def from_json(cls, text: str) -> "Config":
        try:
            if not text.lstrip().startswith("{"):
                raise ValueError("it is not a JSON object")
            return cls._of(json_format.Parse(text, _Message(), ignore_unknown_fields=True))
        except (json_format.Error, ValueError) as error:
            # The error may quote a lone surrogate, which no reply could hold.
            cause = str(error)[:200].encode(errors="replace").decode()
            raise Refusal.of("invalid_request", f"config cannot be read: {cause}", ("parameters", "config")) from None

    @classmethod
    def _of(cls, message: Any) -> "Config":
        rows = message.max_batch_size if message.HasField("max_batch_size") else _DEFAULT_BATCH
        if not message.HasField("dynamic_batching") or not rows:
            return cls()
        asked = message.dynamic_batching
        return cls(Batching(rows, asked.max_queue_delay_microseconds, tuple(asked.preferred_batch_size)))
