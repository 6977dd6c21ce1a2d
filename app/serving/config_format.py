"""Parses Triton's model configuration, as protobuf text or as JSON. `config.py` says what it means."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from google.protobuf import json_format, text_format

from app.serving.protobuf import message_classes
from schemas.protocol import DTYPES as DTYPES_BY_NAME

ERRORS = (text_format.Error, json_format.Error, ValueError, RecursionError)
# Only the fields whose values matter here. `Any` is a message whose fields do not matter.
_MESSAGES = {
    "Config": "platform:string backend:string runtime:string version_policy:Policy max_batch_size:uint32 "
    "input:*Tensor output:*Tensor batch_input:*Any batch_output:*Any optimization:Optimization "
    "dynamic_batching:Batching sequence_batching:Any ensemble_scheduling:Any default_model_filename:string "
    "cc_model_filenames:{string} model_operations:Operations model_transaction_policy:Transactions "
    "model_repository_agents:Agents",
    "Any": "",
    "Policy": "latest:Latest all:Any specific:Specific",
    "Latest": "num_versions:uint32",
    "Specific": "versions:*int64",
    "Tensor": "name:string data_type:DataType dims:*int64 reshape:Reshape label_filename:string "
    "optional:bool allow_ragged_batch:bool is_shape_tensor:bool is_non_linear_format_io:bool",
    "Reshape": "shape:*int64",
    "Optimization": "execution_accelerators:Accelerators",
    "Accelerators": "gpu_execution_accelerator:*Accelerator cpu_execution_accelerator:*Accelerator",
    "Accelerator": "parameters:{string}",
    "Batching": "preferred_batch_size:*uint32 max_queue_delay_microseconds:uint64",
    "Operations": "op_library_filename:*string",
    "Transactions": "decoupled:bool",
    "Agents": "agents:*Any",
    # These two are parsed apart from the rest, since a fault in them cannot make an answer wrong.
    "Parameters": "parameters:{Parameter}",
    "Parameter": "string_value:string",
    "Warmup": "model_warmup:*Sample",
    "Sample": "name:string batch_size:uint32 inputs:{SampleInput} count:uint32",
    "SampleInput": "data_type:DataType dims:*int64 zero_data:bool random_data:bool input_data_file:string",
}
# In the order of Triton's numbers for them.
_TYPE_NAMES = "INVALID BOOL UINT8 UINT16 UINT32 UINT64 INT8 INT16 INT32 INT64 FP16 FP32 FP64 STRING BF16"
DATA_TYPES = [f"TYPE_{name}" for name in _TYPE_NAMES.split()]
DTYPES = {DATA_TYPES.index(f"TYPE_{name}"): dtype for name, dtype in DTYPES_BY_NAME.items()}
# Protobuf's parser can skip an unknown `input: [...]`, but not `input [...]`, which is how these files are written.
# Strings and comments are matched only to be passed over.
_BARE_LIST = re.compile(r"""(["'])(?:\\.|(?!\1).)*+\1?|\#.*|(?P<name>\b\w++)(?=(?:\s|\#.*+)*+\[)""")
_TOKEN = re.compile(r"""(["'])(?:\\.|(?!\1).)*+\1?|\#.*|(?P<name>\b\w++)(?=(?:\s|\#.*+)*+[:{<])|[{}<>]""")
_DEEPEST = 3
Path = tuple[str, ...]
_CLASSES = message_classes("proto2", _MESSAGES, {"DataType": DATA_TYPES})


@dataclass(frozen=True)
class Parsed:
    """A configuration as a protobuf message, and the path of every field in it, known or not, three levels deep."""

    message: Any
    paths: tuple[Path, ...]
    # The messages in model_warmup, and why there are none if it cannot be read.
    samples: Sequence[Any]
    samples_error: str
    # Empty if they cannot be read.
    parameters: Mapping[str, str]


def _parsed(parse: Callable[[Any], Any], paths: Callable[[], Iterator[Path]]) -> Parsed:
    message = parse(_CLASSES["Config"]())
    try:
        samples, error = parse(_CLASSES["Warmup"]()).model_warmup, ""
    except ERRORS as cause:
        samples, error = (), str(cause)[:200].encode(errors="replace").decode()
    try:
        parameters = {key: each.string_value for key, each in parse(_CLASSES["Parameters"]()).parameters.items()}
    except ERRORS:
        parameters = {}
    return Parsed(message, tuple(dict.fromkeys(paths())), samples, error, parameters)


def from_text(raw: bytes) -> Parsed:
    """Raises one of ERRORS."""
    text = _BARE_LIST.sub(lambda found: found[0] + ":" * bool(found["name"]), raw.decode("utf-8-sig"))
    return _parsed(partial(text_format.Parse, text, allow_unknown_field=True), lambda: _paths_in_text(text))


def from_json(text: str) -> Parsed:
    """Raises one of ERRORS."""
    if not text.lstrip().startswith("{"):
        raise ValueError("it is not a JSON object")
    parse = partial(json_format.Parse, text, ignore_unknown_fields=True)
    return _parsed(parse, lambda: _paths_in_json(json.loads(text)))


def _paths_in_text(text: str) -> Iterator[Path]:
    # The latest name at each open level.
    names = [""]
    for token in _TOKEN.finditer(text):
        if token["name"]:
            names[-1] = token["name"]
            if len(names) <= _DEEPEST:
                yield tuple(names)
        elif token[0] in ("{", "<"):
            names.append("")
        elif token[0] in ("}", ">") and len(names) > 1:
            names.pop()


def _paths_in_json(value: object, above: Path = ()) -> Iterator[Path]:
    if isinstance(value, list):
        for item in value:
            yield from _paths_in_json(item, above)
    elif isinstance(value, dict) and len(above) < _DEEPEST:
        for key, inner in value.items():
            # Protobuf's JSON may spell a name in camel case.
            path = (*above, re.sub("(?<=[a-z])[A-Z]", lambda capital: f"_{capital[0].lower()}", key))
            yield path
            yield from _paths_in_json(inner, path)
