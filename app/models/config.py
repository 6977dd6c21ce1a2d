"""The settings that are read from a model's config.pbtxt. All others are skipped, and named."""

import difflib
import json
import re
from collections.abc import Iterable, Iterator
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
_TOKEN = re.compile(r"""(["'])(?:\\.|(?!\1).)*+\1?|\#.*|(?P<name>\b\w++)(?=(?:\s|\#.*+)*+[:{<])|[{}<>]""")
_NESTING = "dynamic_batching"
# By each spelling of a setting that is read, its path. JSON may also have them in camel case.
_READ = {
    prefix + spelling: prefix + field.name
    for prefix, message in (("", "Config"), (f"{_NESTING}.", "Batching"))
    for field in _POOL.FindMessageTypeByName(message).fields
    for spelling in (field.name, field.json_name)
}


def _paths_in_text(text: str) -> Iterator[str]:
    depth, outer = 0, ""
    for token in _TOKEN.finditer(text):
        depth += (token[0] in ("{", "<")) - (token[0] in ("}", ">"))
        if token["name"] and depth == 0:
            yield (outer := token["name"])
        elif token["name"] and depth == 1 and outer == _NESTING:
            yield f"{outer}.{token['name']}"


def _paths_in_json(text: str) -> Iterator[str]:
    for key, value in json.loads(text).items():
        yield _READ.get(key, key)
        if _READ.get(key) == _NESTING:
            yield from (_READ.get(f"{_NESTING}.{inner}", f"{_NESTING}.{inner}") for inner in value or ())


def _skipped(paths: Iterable[str]) -> Iterator[str]:
    read = {path.rpartition(".")[2]: path for path in _READ.values()}
    for path in dict.fromkeys(paths):
        if path not in read.values():
            shown = path[:100].encode("unicode_escape").decode()
            # By the last part alone, so that a setting at the wrong level is matched too.
            near = difflib.get_close_matches(shown.rpartition(".")[2].lower(), read, n=1, cutoff=0.7)
            yield f"{shown} (did you mean {read[near[0]]!r}?)" if near else shown


@dataclass(frozen=True)
class Batching:
    max_rows: int
    delay_us: int
    preferred_rows: tuple[int, ...] = ()


@dataclass(frozen=True)
class Config:
    batching: Batching | None = None
    skipped: tuple[str, ...] = ()

    @classmethod
    def from_text(cls, raw: bytes) -> "Config":
        try:
            text = _BARE_LIST.sub(lambda found: found[0] + ":" * bool(found["name"]), raw.decode("utf-8-sig"))
            return cls._of(text_format.Parse(text, _Message(), allow_unknown_field=True), _paths_in_text(text))
        except (text_format.Error, ValueError, RecursionError) as error:
            raise Refusal.of("invalid_request", f"{FILE_NAME} cannot be read: {error}") from None

    @classmethod
    def from_json(cls, text: str) -> "Config":
        try:
            if not text.lstrip().startswith("{"):
                raise ValueError("it is not a JSON object")
            return cls._of(json_format.Parse(text, _Message(), ignore_unknown_fields=True), _paths_in_json(text))
        except (json_format.Error, ValueError) as error:
            # The error may quote a lone surrogate, which no reply could hold.
            cause = str(error)[:200].encode(errors="replace").decode()
            raise Refusal.of("invalid_request", f"config cannot be read: {cause}", ("parameters", "config")) from None

    @classmethod
    def _of(cls, message: Any, paths: Iterable[str]) -> "Config":
        skipped = tuple(_skipped(paths))
        rows = message.max_batch_size if message.HasField("max_batch_size") else _DEFAULT_BATCH
        if not message.HasField("dynamic_batching") or not rows:
            return cls(None, skipped)
        asked = message.dynamic_batching
        return cls(Batching(rows, asked.max_queue_delay_microseconds, tuple(asked.preferred_batch_size)), skipped)
