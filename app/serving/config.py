"""What a model's config.pbtxt means here. Each of Triton's settings is honoured, refused by name, or skipped.

Only a setting that cannot change an answer is skipped.
"""

import difflib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, get_args

from app.serving import config_format
from app.serving.config_format import Parsed, Path
from schemas.errors import Loc, Problem, Refusal
from schemas.options import Precision
from schemas.values import DType

FILE_NAME = "config.pbtxt"
MODEL_FILE = "model.onnx"
PLATFORM = "onnx_onnxv1"
_DEFAULT_BATCH = 4
_TENSOR = "name data_type dims reshape is_shape_tensor is_non_linear_format_io"
# By the path of each message whose fields are checked: those that are honoured or refused, and those that are skipped.
_FIELDS: dict[Path, tuple[str, str]] = {
    (): (
        "platform backend runtime version_policy max_batch_size input output batch_input batch_output "
        "dynamic_batching sequence_batching ensemble_scheduling default_model_filename cc_model_filenames "
        "model_operations model_transaction_policy model_repository_agents model_warmup",
        "name optimization instance_group metric_tags parameters response_cache model_metrics",
    ),
    ("input",): (f"{_TENSOR} optional allow_ragged_batch", "format"),
    ("output",): (f"{_TENSOR} label_filename", ""),
    ("model_warmup",): ("name batch_size inputs count", ""),
    ("input", "reshape"): ("shape", ""),
    ("output", "reshape"): ("shape", ""),
    ("version_policy",): ("latest all specific", ""),
    ("version_policy", "latest"): ("num_versions", ""),
    ("version_policy", "specific"): ("versions", ""),
    ("model_operations",): ("op_library_filename", ""),
    ("model_transaction_policy",): ("decoupled", ""),
    ("model_repository_agents",): ("agents", ""),
    ("dynamic_batching",): (
        "preferred_batch_size max_queue_delay_microseconds",
        "preserve_ordering priority_levels default_priority_level default_queue_policy priority_queue_policy",
    ),
}
# These are honoured, but a slip in one cannot change an answer.
_LENIENT = {"dynamic_batching", "max_batch_size", "model_warmup", "label_filename"}
_SOURCES = ("input_data_file", "random_data", "zero_data")
_ONNX_ONLY = {
    "backend": ("onnxruntime",),
    "platform": ("onnxruntime_onnx", PLATFORM),
    "runtime": ("libtriton_onnxruntime.so",),
}
# Where no backend is named, Triton takes each of these for another backend's.
_OTHER_FILES = {f"model.{end}" for end in ("plan", "py", "pt", "pt2", "xml", "savedmodel", "graphdef")}


@dataclass(frozen=True)
class Batching:
    """How concurrent requests are joined."""

    max_rows: int
    delay_us: int
    preferred_rows: tuple[int, ...] = ()


@dataclass(frozen=True)
class VersionPolicy:
    """Which versions are served: the `latest` so many, the `specific` ones, or with neither, all."""

    latest: int | None = None
    specific: tuple[int, ...] | None = None

    def select(self, numbers: Iterable[int]) -> set[int]:
        highest = sorted(numbers, reverse=True)[: self.latest]
        return {number for number in highest if self.specific is None or number in self.specific}

    def __str__(self) -> str:
        return f"the latest {self.latest}" if self.specific is None else f"only {list(self.specific)}"


@dataclass(frozen=True)
class Declared:
    """An entry of `input` or `output`. Its shapes lack the batch's axis, and -1 is an axis of any length."""

    name: str
    dtype: DType | None
    dims: tuple[int, ...] | None
    reshape: tuple[int, ...] | None
    label_file: str = ""


@dataclass(frozen=True)
class SampleInput:
    """An input of a sample. Its `source` is the setting that gives its values, and `dims` lack the batch's axis."""

    name: str
    dtype: DType | None
    dims: tuple[int, ...]
    source: str | None
    file_name: str


@dataclass(frozen=True)
class Sample:
    """An entry of `model_warmup`: a request of so many rows, to be run `count` times."""

    name: str
    rows: int
    count: int
    inputs: tuple[SampleInput, ...]


@dataclass(frozen=True)
class Config:
    """A model's settings. Two are equal if a version that was loaded under one need not be loaded under the other."""

    batching: Batching | None = None
    max_batch_size: int = 0
    file_name: str = MODEL_FILE
    inputs: tuple[Declared, ...] = ()
    outputs: tuple[Declared, ...] = ()
    skipped: tuple[str, ...] = ()
    warmup: tuple[Sample, ...] = ()
    precision: Precision = "exact"
    policy: VersionPolicy = field(default=VersionPolicy(), compare=False)

    @classmethod
    def from_text(cls, raw: bytes) -> "Config":
        try:
            parsed = config_format.from_text(raw)
        except config_format.ERRORS as error:
            raise Refusal.of("invalid_request", f"{FILE_NAME} cannot be read: {error}") from None
        return cls._of(parsed, FILE_NAME, ())

    @classmethod
    def from_json(cls, text: str) -> "Config":
        loc = ("parameters", "config")
        try:
            parsed = config_format.from_json(text)
        except config_format.ERRORS as error:
            # The error may quote a lone surrogate, which no reply could hold.
            cause = str(error)[:200].encode(errors="replace").decode()
            raise Refusal.of("invalid_request", f"config cannot be read: {cause}", loc) from None
        return cls._of(parsed, "config", loc)

    @classmethod
    def _of(cls, parsed: Parsed, source: str, loc: Loc) -> "Config":
        message, (skipped, unknown) = parsed.message, _unread(parsed.paths)
        if faults := [*_other_backends(message), *_unsupported(message), *_malformed(message), *unknown]:
            raise Refusal([Problem(code="invalid_request", loc=loc, message=f"{source}: {'; '.join(faults)}")])
        if parsed.samples_error:
            skipped.append(f"model_warmup (it cannot be read: {parsed.samples_error})")
        if (precision := parsed.parameters.get("precision")) not in (None, *get_args(Precision)):
            skipped.append("parameters.precision (it must be 'exact' or 'tf32')")
        elif precision is None and difflib.get_close_matches(
            "precision", [key[:100] for key in parsed.parameters], cutoff=0.8
        ):
            skipped[skipped.index("parameters")] += " (did you mean the key 'precision'?)"
        if list(parsed.parameters) == ["precision"]:
            skipped.remove("parameters")
        asked, batches = message.dynamic_batching, message.HasField("dynamic_batching")
        rows = message.max_batch_size if message.HasField("max_batch_size") or not batches else _DEFAULT_BATCH
        batching = Batching(rows, asked.max_queue_delay_microseconds, tuple(asked.preferred_batch_size))
        policy = message.version_policy
        return cls(
            batching if batches and rows else None,
            rows,
            message.default_model_filename or MODEL_FILE,
            tuple(map(_declared, message.input)),
            tuple(map(_declared, message.output)),
            tuple(skipped),
            tuple(map(_sample, parsed.samples)),
            "tf32" if precision == "tf32" else "exact",
            VersionPolicy(
                policy.latest.num_versions if policy.HasField("latest") else None,
                tuple(policy.specific.versions) if policy.HasField("specific") else None,
            ),
        )


def _declared(tensor: Any) -> Declared:
    reshape = tuple(tensor.reshape.shape) if tensor.HasField("reshape") else None
    dtype = config_format.DTYPES.get(tensor.data_type)
    return Declared(tensor.name, dtype, tuple(tensor.dims) or None, reshape, tensor.label_filename)


def _sample(message: Any) -> Sample:
    inputs = tuple(
        SampleInput(
            name,
            config_format.DTYPES.get(each.data_type),
            tuple(each.dims),
            next((source for source in _SOURCES if getattr(each, source)), None),
            each.input_data_file,
        )
        for name, each in sorted(message.inputs.items())
    )
    return Sample(message.name, message.batch_size or 1, message.count or 1, inputs)


def _unread(paths: Iterable[Path]) -> tuple[list[str], list[str]]:
    """The settings that are skipped, and what is wrong with those that Triton does not have."""
    skipped, unknown = [], []
    for path in paths:
        above, name = path[:-1], path[-1]
        read, harmless = (names.split() for names in _FIELDS.get(above, ("", "")))
        if above not in _FIELDS or name in read:
            continue
        shown = ".".join(path)[:100].encode("unicode_escape").decode()
        if name in harmless:
            skipped.append(shown)
            continue
        # A setting at the wrong level is matched too.
        known = {each: each for names in _FIELDS[()] for each in names.split()}
        known |= {each: f"dynamic_batching.{each}" for each in _FIELDS["dynamic_batching",][0].split()}
        known |= {each: ".".join((*above, each)) for each in (*read, *harmless)}
        near = next(iter(difflib.get_close_matches(name[:100].lower(), known, n=1, cutoff=0.7)), None)
        advice = f" (did you mean {known[near]!r}?)" if near else ""
        # A slip for a setting that cannot change an answer cannot change one either.
        meant = known[near] if near else shown
        if near in harmless or _LENIENT.intersection(meant.split(".")):
            skipped.append(shown + advice)
        else:
            unknown.append(f"{shown} is not a setting{advice}")
    return skipped, unknown


def _other_backends(message: Any) -> Iterator[str]:
    for setting, values in _ONNX_ONLY.items():
        if (value := getattr(message, setting)) and value not in values:
            yield f"{setting} is {value[:100]!r}, but only ONNX models are served ({values[0]!r})"
    if not (message.backend or message.platform) and message.default_model_filename in _OTHER_FILES:
        yield f"default_model_filename is {message.default_model_filename!r}, but only ONNX models are served"


def _unsupported(message: Any) -> Iterator[str]:
    accelerators = message.optimization.execution_accelerators
    precisions = {
        each.parameters.get("precision_mode", "FP32").upper()
        for each in (*accelerators.gpu_execution_accelerator, *accelerators.cpu_execution_accelerator)
    }
    in_use = {
        "sequence_batching": message.HasField("sequence_batching"),
        "ensemble_scheduling": message.HasField("ensemble_scheduling"),
        "batch_input": message.batch_input,
        "batch_output": message.batch_output,
        "cc_model_filenames": message.cc_model_filenames,
        "model_operations": message.model_operations.op_library_filename,
        "model_transaction_policy.decoupled": message.model_transaction_policy.decoupled,
        "model_repository_agents": message.model_repository_agents.agents,
        "an accelerator's precision_mode other than FP32": precisions - {"FP32"},
    }
    for kind in ("input", "output"):
        for flag in ("optional", "allow_ragged_batch", "is_shape_tensor", "is_non_linear_format_io"):
            in_use[f"{kind}.{flag}"] = any(getattr(each, flag) for each in getattr(message, kind))
    yield from (f"{setting} is not supported, and could change an answer" for setting, used in in_use.items() if used)


def _malformed(message: Any) -> Iterator[str]:
    if len(message.version_policy.ListFields()) > 1:
        yield "version_policy may have only one of latest, all and specific"
    name = message.default_model_filename
    if name and ({"", ".", ".."} & set(name.split("/")) or "\0" in name or len(name.encode()) > 255):
        yield f"default_model_filename is {name[:100]!r}, but must name a file in the version's folder"
    for kind in ("input", "output"):
        seen = set()
        for tensor in getattr(message, kind):
            subject = f"the {kind} {tensor.name[:100]!r}"
            if tensor.name in seen:
                yield f"{subject} is listed twice"
            seen.add(tensor.name)
            if tensor.data_type and tensor.data_type not in config_format.DTYPES:
                yield f"{subject} has the data_type {config_format.DATA_TYPES[tensor.data_type]}, which is not served"
            if any(axis < 1 and axis != -1 for axis in (*tensor.dims, *tensor.reshape.shape)):
                yield f"{subject} has an axis in dims or reshape that is neither -1 nor at least 1"
