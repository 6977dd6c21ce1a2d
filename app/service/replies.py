"""The serialisers of a run's reply: JSON, with its tensors as lists or base64, and NumPy's .npz."""

import base64
import io
import time
import zipfile
from collections.abc import Collection, Iterator
from typing import Any
from urllib.parse import quote

import numpy as np
import orjson

from app.service.verification import spell_value
from app.service.workload import Outcome
from schemas.base import Content
from schemas.fill import PIECE, in_pieces
from schemas.options import Returns
from schemas.reply import OutputTensor, Reply, Summary, Timing
from schemas.tensor import TensorSpec, ceil_div
from schemas.values import Array

_JSON_MEMBER = "reply.json"
# Elements that are encoded between releases of the GIL. A multiple of 3, so that base64 needs no padding.
_ENCODED = 3 << 13
# For each element of a piece that is summarised: its finite values, and masks.
_SUMMARISING_BYTES = 16
# The longest number of each dtype, with its comma.
_FLOAT_CHARACTERS, _INTEGER_CHARACTERS = {2: 18, 4: 18, 8: 25}, {1: 6, 2: 7, 4: 12, 8: 21}


def list_bytes(spec: TensorSpec) -> int:
    """The most that a tensor takes as a JSON list."""
    return spec.size * (_FLOAT_CHARACTERS if spec.dtype.startswith("float") else _INTEGER_CHARACTERS)[spec.itemsize]


def raw_bytes(array: Array) -> memoryview:
    """An array's bytes, which are copied only if they are not contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def as_list(array: Array) -> orjson.Fragment:
    """A flat JSON list, for `orjson.dumps` to embed."""
    text = io.BytesIO()
    text.write(b"[")
    for position, piece in enumerate(_encoding_pieces(array)):
        text.writelines((b"," * bool(position), _numbers(piece)))
    text.write(b"]")
    return orjson.Fragment(text.getvalue())


def as_base64(array: Array) -> orjson.Fragment:
    """A JSON string of its bytes, for `orjson.dumps` to embed."""
    text = io.BytesIO()
    text.write(b'"')
    text.writelines(base64.b64encode(raw_bytes(piece)) for piece in _encoding_pieces(array))
    text.write(b'"')
    return orjson.Fragment(text.getvalue())


def _encoding_pieces(array: Array) -> Iterator[Array]:
    return (np.require(piece, requirements=("C", "A")) for piece in in_pieces(array, _ENCODED))


def _numbers(piece: Array) -> bytes:
    text = orjson.dumps(piece, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
    if piece.dtype.kind == "f" and (special := piece[~np.isfinite(piece)]).size:
        # orjson writes each of them as null.
        return text.replace(b"null", b"%b") % tuple(f'"{spell_value(each)}"'.encode() for each in special.tolist())
    return text


def _finite_pieces(array: Array) -> Iterator[Array]:
    for piece in in_pieces(array):
        finite = piece if piece.dtype.kind != "f" or (mask := np.isfinite(piece)).all() else piece[mask]
        if finite.size:
            yield finite


def summarise(array: Array) -> Summary:
    with np.errstate(over="ignore", invalid="ignore"):
        parts = [(each.size, each.min(), each.max(), each.sum(dtype=np.float64)) for each in _finite_pieces(array)]
        if not parts:
            return Summary(non_finite=array.size)
        counts, lows, highs, sums = zip(*parts, strict=True)
        count, low, high = sum(counts), +min(lows).item(), +max(highs).item()
        if not np.isfinite(mean := sum(sums) / count):
            mean = np.clip(sum((each / count).sum() for each in _finite_pieces(array)), low, high)
    return Summary(min=low, max=high, mean=float(mean), non_finite=array.size - count)


def _members(outcome: Outcome) -> dict[tuple[str, str], tuple[str, Array]]:
    """By section and name: each array, and where it goes in an .npz. A graph's names may hold any character."""
    sections = (("outputs", "", outcome.outputs), ("gradients", "gradients/", outcome.gradients or {}))
    return {
        (section, name): (f"{folder}{quote(name, safe='')}.npy", array)
        for section, folder, arrays in sections
        for name, array in arrays.items()
    }


def as_json(outcome: Outcome, returns: Returns, started: float, in_archive: bool = False) -> bytes:
    """The JSON reply. `started` is when the request arrived, by `time.perf_counter`."""
    sections: dict[str, dict[str, OutputTensor]] = {"outputs": {}}
    values = {}
    for (section, name), (member, array) in _members(outcome).items():
        tensor = OutputTensor.model_validate({"dtype": array.dtype.name, "shape": array.shape})
        if returns == "summary":
            tensor.summary = summarise(array)
        if in_archive:
            tensor.file = member
        elif returns == "base64":
            values[section, name] = as_base64(array)
        elif returns == "data":
            values[section, name] = as_list(array)
        sections.setdefault(section, {})[name] = tensor
    total_ms = (time.perf_counter() - started) * 1000
    reply = Reply(
        outputs=sections["outputs"],
        gradients=sections.get("gradients"),
        diagnostics=outcome.diagnostics,
        verify=outcome.verification,
        printf=outcome.printed or None,
        printf_dropped_bytes=outcome.dropped_bytes or None,
        launch=outcome.launch,
        timing=Timing(
            kernel_ms=round(outcome.kernel_ms, 6),
            device_ms=round(outcome.device_ms, 6),
            build_ms=round(outcome.build_ms, 3),
            total_ms=round(total_ms, 3),
            nodes=outcome.node_ms,
        ),
        device=outcome.device,
    ).model_dump(exclude_none=True)
    for (section, name), encoded in values.items():
        reply[section][name][returns] = encoded
    return orjson.dumps(reply)


class _ZeroCopyFile(io.RawIOBase):
    """A file that keeps references to what is written. `zipfile` seeks only to overwrite a whole header."""

    def __init__(self) -> None:
        self.pieces: dict[int, Content] = {}
        self._position = 0

    def write(self, piece: Any) -> int:
        self.pieces[self._position] = piece
        self._position += len(piece)
        return len(piece)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + self._position * (whence == io.SEEK_CUR)
        return self._position


def as_npz(outcome: Outcome, returns: Returns, started: float) -> list[Content]:
    """The archive in pieces, which refer to the outputs and do not copy them."""
    stream = _ZeroCopyFile()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, array in _members(outcome).values():
            with archive.open(name, "w", force_zip64=True) as member:
                header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
                np.lib.format.write_array_header_1_0(member, header)
                member.write(raw_bytes(array))
        archive.writestr(_JSON_MEMBER, as_json(outcome, returns, started, in_archive=True))
    return list(stream.pieces.values())


def reply_bytes(returned: Collection[TensorSpec], returns: Returns, as_lists: bool) -> int:
    """The bytes that writing the reply takes. An .npz takes none, since it is sent from the results' own memory."""
    if returns == "summary":
        return _SUMMARISING_BYTES * min(max((spec.size for spec in returned), default=0), PIECE)
    if returns == "base64":
        size = 4 * ceil_div(sum(spec.nbytes for spec in returned), 3)
    else:
        size = sum(map(list_bytes, returned)) if as_lists else 0
    # Each tensor's text is made first, and then copied into the reply.
    return 2 * size
