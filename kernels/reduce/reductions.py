"""Reductions over any axes, running sums, softmax, and normalising by a line's own mean and deviation."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from kernels.common.indices import runs
from kernels.layer import Given, Layer
from kernels.math import REALS, Fold, convert, working
from kernels.reduce import rows
from kernels.reduce.lines import LineInput, LineKernel, Lines
from schemas.plan import Buffer
from schemas.values import DType


def _passes(layer: Layer, dst: Buffer, x: Buffer, value: DType) -> Iterator[tuple[Lines, Buffer, Buffer]]:
    """One for each run of axes along which dst would broadcast to x, with what it reads and what it writes."""
    if not x.size or x.size == dst.size:
        yield Lines(dst.size, min(x.size, 1), 1), x, dst
        return
    found = runs(dst.shape, x.shape)
    lengths = [run.length for run in found]
    for position in sorted((at for at, run in enumerate(found) if not run.varies), key=lambda at: -lengths[at]):
        lines, lengths[position] = Lines.along(lengths, position), 1
        result = dst if lines.count == dst.size else layer.scratch("partial", lengths, working(value))
        yield lines, x, result
        x = result


def reduce(layer: Layer, dst: Buffer, x: Buffer, fold: Fold) -> Buffer:
    """Reduces over the axes along which dst would broadcast to x."""
    value = fold.working(x.dtype)
    given: dict[str, Given] = {"count": x.size // max(dst.size, 1), "exponent": fold.exponent}
    for lines, source, result in _passes(layer, dst, x, value):
        step = fold if source is x else replace(fold, term="itself")
        step = step if result is dst else replace(step, finish="itself")
        macros = {**step.macros(value), "ADDS_REALS": fold.join == "plus" and value in REALS}
        LineKernel("reduce/reduce.cl", "reduce", value, macros, given).launch(
            layer, lines, {"x": source}, {"dst": result}
        )
    return dst


def log_sum_exp(layer: Layer, dst: Buffer, x: Buffer) -> Buffer:
    """Over the axes along which dst would broadcast to x."""
    value = Fold(finish="log").working(x.dtype)
    for lines, source, result in _passes(layer, dst, x, value):
        LineInput(source).launch(layer, exponentials("log_sum_exp", value), lines, {}, {"dst": result})
    return dst


def extreme(
    layer: Layer, dst: Buffer, x: Buffer, lines: Lines, fold: Fold, *, last: bool = False, one_hot: bool = False
) -> Buffer:
    """See `extreme.cl`."""
    macros = {**fold.macros(x.dtype), "ONE_HOT": one_hot}
    kernel = LineKernel("reduce/extreme.cl", "extreme", x.dtype, macros, {"takes_last": int(last)})
    kernel.launch(layer, lines, {"x": x}, {"dst": dst})
    return dst


def running_sum(layer: Layer, dst: Buffer, x: Buffer, lines: Lines, *, exclusive: bool, reverse: bool) -> Buffer:
    given = {"exclusive": int(exclusive), "reverse": int(reverse)}
    kernel = LineKernel("reduce/scan.cl", "running_sum", x.dtype, given=given, shares=False)
    kernel.launch(layer, lines, {"x": x}, {"dst": dst})
    return dst


def exponentials(name: Literal["softmax", "log_softmax", "log_sum_exp"], value: DType) -> LineKernel:
    return LineKernel(
        "reduce/softmax.cl", name, value, {"KERNEL": name, name.upper(): True, "IS_HALF": value == "float16"}
    )


@dataclass(frozen=True)
class Normalisation:
    """A normalisation of each line by its own variance and, if it `centres`, its mean."""

    lines: Lines
    value: DType
    epsilon: float
    centres: bool = True

    def launch(
        self, layer: Layer, source: LineInput, affine: Mapping[str, Buffer], writes: Mapping[str, Buffer]
    ) -> None:
        """By the names in `normalise.cl`. `affine` has any scale and bias, which broadcast to x."""
        x, divisor, along = source.x, self.lines.indices.divisor, True
        reads: dict[str, Buffer] = {}
        given: dict[str, Given] = {"epsilon": self.epsilon}
        for name, operand in affine.items():
            varying = [run for run in runs(operand.shape, x.shape) if run.varies]
            if len(varying) > 1:
                operand = convert(layer, layer.scratch(name, x.shape, operand.dtype), operand)
            hold, period = varying[0].stride if len(varying) == 1 else 1, operand.size
            reads[name], given[f"{name}_hold"], given[f"{name}_period"] = operand, divisor(hold), divisor(period)
            along &= (hold, period) == (self.lines.inner, self.lines.extent)
        every = {"x": x, **reads, **({"addend": source.addend} if source.addend else {})}
        if (
            along
            and source.factor == 1
            and len(writes) == 1
            and self.value != "float64"
            and rows.takes(layer, self.lines, every, writes["dst"])
        ):
            rows.normalise(layer, self.lines, every, writes["dst"], self.epsilon, self.centres)
            return
        macros = {"CENTRES": self.centres, "ALONG": along}
        kernel = LineKernel("reduce/normalise.cl", "normalise", self.value, macros, given)
        source.launch(layer, kernel, self.lines, reads, writes)
