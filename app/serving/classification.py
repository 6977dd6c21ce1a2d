"""Triton's classification extension: an output's highest values, with their indices and labels."""

import contextlib
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from app import budget, files
from app.serving import repository
from app.serving.repository import Stamp
from app.settings import Limits
from schemas.errors import Loc, Refusal, enforce_limit
from schemas.values import Array

# For each element, a reversed copy and its index; for each class, its string's object and a few copies of its text.
_SORTING_BYTES, _CLASS_BYTES, _COPIES = 24, 256, 4


class Labels:
    """An output's file of labels, one to a line. If it is `stored`, it is read again whenever it changes."""

    def __init__(self, folder: Path, name: str, stored: bool, limits: Limits) -> None:
        self._folder, self._name, self._stored, self._limits = folder, name, stored, limits
        self._last = self._read()

    def _read(self) -> tuple[Stamp, list[str], str]:
        stamp: Stamp = ()
        try:
            with contextlib.suppress(OSError, ValueError):
                stamp = repository.file_stamp(self._folder / self._name)
            path = repository.file_in(self._folder, self._name)
            size = path.stat().st_size
            enforce_limit("max_json_bytes", self._limits.max_json_bytes, size, f"the size in bytes of {self._name!r}")
        except Refusal as refusal:
            return stamp, [], str(refusal)
        except OSError as error:
            return stamp, [], f"{self._name!r} cannot be read: {error.strerror}"
        try:
            return stamp, files.read_text(path).split("\n"), ""
        except Refusal:
            # Its own message has the server's path.
            return stamp, [], f"{self._name!r} cannot be read as text; make it readable, and save it as UTF-8"

    @property
    def problem(self) -> str:
        """Why it could not be read the last time. Empty if it could."""
        return self._last[2]

    def lines(self) -> list[str]:
        with contextlib.suppress(OSError, ValueError):
            if self._stored and repository.file_stamp(self._folder / self._name) != self._last[0]:
                self._last = self._read()
        _, lines, problem = self._last
        if problem:
            raise Refusal.of("invalid_request", f"the output's label_filename is of no use: {problem}", ("outputs",))
        return lines


def classify(output: Array, count: int, by_row: bool, labels: Sequence[str], limits: Limits, loc: Loc) -> Array:
    """The `count` highest values of each row, or of the whole output, as strings `VALUE:INDEX[:LABEL]`.

    Of equal values the first comes first, and NaN comes last.
    """
    leading = output.shape[: int(by_row)]
    rows = output.reshape(math.prod(leading), math.prod(output.shape[len(leading) :]))
    count = min(count, rows.shape[1])
    classes = len(rows) * count
    enforce_limit("max_data_elements", limits.max_data_elements, classes, "the number of classes in the reply", loc)
    each = _CLASS_BYTES + _COPIES * max(map(len, labels), default=0)
    budget.hold(rows.size * _SORTING_BYTES + classes * each, "classifying an output", loc)
    is_float = rows.dtype.kind == "f"
    # Unlike negation, `~` reverses the order of every integer.
    indices = np.argsort(-rows if is_float else ~rows, axis=1, kind="stable")[:, :count]
    values = np.take_along_axis(rows, indices, axis=1)

    def spell(value: float, index: int) -> str:
        label = labels[index] if index < len(labels) else ""
        return f"{value:{'f' if is_float else 'd'}}:{index}{label and ':'}{label}"

    strings = list(map(spell, values.ravel().tolist(), indices.ravel().tolist()))
    return np.array(strings, object).reshape(*leading, count)
