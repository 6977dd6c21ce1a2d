"""A model's inputs and outputs, and whether a request fits them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from schemas.base import suggestion
from schemas.errors import Problem
from schemas.op import invalid, mismatch
from schemas.tensor import TensorSpec, spell_shape
from schemas.values import DType


@dataclass(frozen=True)
class Port:
    name: str
    dtype: DType
    # An axis of any length is a name, or None. Without a shape, even the number of axes is free.
    shape: tuple[int | str | None, ...] | None

    def __str__(self) -> str:
        axes = ("?" if axis is None else str(axis) for axis in self.shape or ())
        return f"{self.dtype} of any shape" if self.shape is None else f"{self.dtype} [{','.join(axes)}]"

    def admits(self, shape: Sequence[int]) -> bool:
        if self.shape is None:
            return True
        return len(shape) == len(self.shape) and all(
            own == given for own, given in zip(self.shape, shape, strict=True) if isinstance(own, int)
        )


def unknown_names(kind: str, names: Iterable[str], ports: Sequence[Port]) -> list[Problem]:
    known = dict.fromkeys(port.name for port in ports)
    return [
        invalid(
            f"the model has no {kind} named {name!r}; {suggestion(name, known) if known else 'it has none'}", f"{kind}s"
        )
        for name in names
        if name not in known
    ]


def misfits(given: Mapping[str, TensorSpec], ports: Sequence[Port]) -> list[Problem]:
    problems = unknown_names("input", given, ports)
    for port in ports:
        if (spec := given.get(port.name)) is None:
            problems.append(invalid(f"the input {port.name!r}, {port}, is missing", "inputs"))
        elif spec.dtype != port.dtype:
            problems.append(invalid(f"the input {port.name!r} is {spec.dtype}, but the model takes {port}", "inputs"))
        elif not port.admits(spec.shape):
            message = f"the input {port.name!r} has shape {spell_shape(spec.shape)}, but the model takes {port}"
            problems.append(mismatch(message, "inputs"))
    return problems


def disagreements(given: Mapping[str, TensorSpec], ports: Sequence[Port]) -> list[str]:
    """Axes of one name that were given different lengths. Exporters reuse names, so that alone is no fault."""
    lengths: dict[str, dict[int, str]] = {}
    for port in ports:
        for axis, length in zip(port.shape or (), given[port.name].shape, strict=False):
            if isinstance(axis, str):
                lengths.setdefault(axis, {}).setdefault(length, port.name)
    return [
        f"the axis {axis!r} is " + " but ".join(f"{length} in {name!r}" for length, name in inputs.items())
        for axis, inputs in lengths.items()
        if len(inputs) > 1
    ]
