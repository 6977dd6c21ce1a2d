"""`model_warmup`: sample requests that a version runs before it serves, so that their shapes' kernels are built."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from app import budget, request_context
from app.models.network import Port, unknown_names
from app.service.workload import Outcome
from app.serving import repository
from app.serving.batcher import Call
from app.serving.config import Config, Sample, SampleInput
from app.settings import Limits
from schemas.errors import Refusal, enforce_limit
from schemas.options import InferOptions
from schemas.values import MAX_RANK, Array

_FOLDER = "warmup"
_TRANSIENT = ("overloaded", "not_ready")


def _refuse(name: str, fault: str) -> Refusal:
    return Refusal.of("invalid_request", f"the input {name[:100]!r} {fault}")


def _from_file(folder: Path, given: SampleInput, dtype: np.dtype[np.generic]) -> Array:
    path, size = repository.file_in(folder, f"{_FOLDER}/{given.file_name}"), math.prod(given.dims)
    try:
        if (stored := path.stat().st_size) < size * dtype.itemsize:
            raise _refuse(given.name, f"takes {size * dtype.itemsize:,} bytes, but its file has {stored:,}")
        return np.fromfile(path, np.uint8 if dtype.kind == "b" else dtype, size).astype(dtype, copy=False)
    except OSError as error:
        raise _refuse(given.name, f"has a file that cannot be read: {error.strerror}") from None


def _random(size: int, dtype: np.dtype[np.generic]) -> Array:
    """Floats from 0 to 1. Integers are 0 or 1, so that they are good indices and masks."""
    generator = np.random.default_rng(0)
    values = generator.random(size, np.float32) if dtype.kind == "f" else generator.integers(2, size=size, dtype="u1")
    return values.astype(dtype, copy=False)


class Warmup:
    """The samples of one version. One that fails is named in `failures`, and is not tried again."""

    def __init__(self, config: Config, ports: Sequence[Port], folder: Path, limits: Limits) -> None:
        self._ports, self._folder, self._limits = {port.name: port for port in ports}, folder, limits
        self._samples, self._batched = list(config.warmup), config.max_batch_size > 0
        # Those of a load request are gone by the time that a new worker is warmed up.
        self._files: dict[SampleInput, Array] = {}
        self.failures: list[str] = []

    def run(self, infer: Callable[[Call], Outcome], device_ids: Sequence[int]) -> None:
        context = request_context.current()
        own_run = context.run
        for sample in list(self._samples):
            try:
                with budget.borrow(0, "warming up"):
                    self._run(sample, infer, device_ids)
            except Refusal as refusal:
                if refusal.code in _TRANSIENT:
                    raise
                self._samples.remove(sample)
                self.failures.append(f"model_warmup {sample.name[:100]!r} ({refusal})")
            finally:
                # The log line of an upload is not that of an inference.
                context.run = own_run

    def _run(self, sample: Sample, infer: Callable[[Call], Outcome], device_ids: Sequence[int]) -> None:
        enforce_limit("max_repeat", self._limits.max_repeat, sample.count, "its count")
        if problems := unknown_names("input", (each.name for each in sample.inputs), list(self._ports.values())):
            raise Refusal(problems)
        inputs = {each.name: self._array(each, sample.rows) for each in sample.inputs}
        for device in device_ids:
            for _ in range(sample.count):
                with budget.borrow(0, "warming up"):
                    findings = infer(Call(inputs, (), InferOptions(device=str(device)))).diagnostics.findings
                if fault := next((each for each in findings if each.severity == "error"), None):
                    raise Refusal.of(fault.kind, fault.message)

    def _array(self, given: SampleInput, rows: int) -> Array:
        port = self._ports[given.name]
        if min(given.dims, default=0) < 0 or len(given.dims) > MAX_RANK:
            raise _refuse(given.name, f"needs a length for each of its axes in dims, not {list(given.dims[:16])}")
        if given.source is None:
            raise _refuse(given.name, "needs zero_data, random_data or input_data_file")
        # Where the rank is known, it shows whether the batch's axis was left out.
        batched = self._batched if port.shape is None else len(port.shape) == len(given.dims) + 1
        shape, size = (rows, *given.dims) if batched else given.dims, math.prod(given.dims)
        dtype = np.dtype(given.dtype or port.dtype)
        nbytes = math.prod(max(axis, 1) for axis in shape) * dtype.itemsize
        enforce_limit("max_tensor_bytes", self._limits.max_tensor_bytes, nbytes, f"the size in bytes of {port.name!r}")
        budget.hold(nbytes + size * (dtype.itemsize + 4), f"the input {port.name!r}")
        if given.source == "input_data_file" and given not in self._files:
            self._files[given] = _from_file(self._folder, given, dtype)
        row = _random(size, dtype) if given.source == "random_data" else self._files.get(given, np.zeros(size, dtype))
        return np.broadcast_to(row.reshape(given.dims), shape).copy()
