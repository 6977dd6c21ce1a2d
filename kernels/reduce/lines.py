"""Launches kernels that work along one axis, as `lines.cl` and `source.cl` describe."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from kernels import sources
from kernels.common.indices import IndexMath, runs
from kernels.layer import Given, Layer
from kernels.math import value_macros
from schemas.broadcast import aligned, conflicts
from schemas.plan import Buffer, DeviceTraits
from schemas.tensor import ceil_div
from schemas.values import DType

_GROUP = 256
# A core takes a whole group, so a few long lines must not all be in one.
_CPU_GROUP = 4
# A member with fewer elements spends its time at barriers. It can hold this many in registers.
_SHARE = 8
# A smaller team would read a part of a sector at a time.
_LEAST_TEAM = 8
# For each compute unit: enough work-items to hide the latency of memory.
_BUSY = 1024


@dataclass(frozen=True)
class Lines:
    """A tensor seen as [outer, extent, inner]. A line is the `extent` elements that share the other two indices."""

    outer: int
    extent: int
    inner: int

    @classmethod
    def along(cls, shape: Sequence[int], first: int, stop: int | None = None) -> "Lines":
        """The axes from `first`, up to but without `stop`, make one line. By default, that is only `first`."""
        stop = first + 1 if stop is None else stop
        return cls(math.prod(shape[:first]), math.prod(shape[first:stop]), math.prod(shape[stop:]))

    @property
    def count(self) -> int:
        return self.outer * self.inner

    @property
    def indices(self) -> IndexMath:
        return IndexMath.reaching(self.count * self.extent, self.count, self.extent)


@dataclass(frozen=True)
class LineKernel:
    """A kernel that is built on `lines.cl`."""

    path: str
    name: str
    value: DType
    macros: Mapping[str, object] = field(default_factory=dict)
    given: Mapping[str, Given] = field(default_factory=dict)
    # Whether a team can share a line.
    shares: bool = True
    # Whether it goes over a line several times, and so gains by holding it.
    rereads: bool = False

    def launch(self, layer: Layer, lines: Lines, reads: Mapping[str, Buffer], writes: Mapping[str, Buffer]) -> None:
        if not any(each.size for each in writes.values()):
            return
        group = group_size(layer.device) if self.shares else 0
        team = _team(layer.device, lines, group) if group else 1
        spacing = group // team if group and lines.inner > 1 else 1
        given = {"lines": lines.count, "extent": lines.extent, "inner": lines.inner, **self.given, **reads}
        given |= {"team_shift": team.bit_length() - 1, "spacing_shift": spacing.bit_length() - 1}
        macros = {"GROUP": group, **lines.indices.macros, **value_macros(self.value, **reads, **writes), **self.macros}
        macros["HELD"] = _SHARE if group and self.rereads and lines.extent <= team * _SHARE else 0
        size = group or (min(_CPU_GROUP, layer.device.max_work_group_size) if layer.device.type == "cpu" else None)
        layer.launch(sources.program(self.path, macros), self.name, lines.count * team, given, writes, group=size)


def group_size(device: DeviceTraits) -> int:
    """The work-group size: 0 on a CPU, where a barrier costs more than it gains."""
    return 0 if device.type == "cpu" else 1 << min(_GROUP, device.max_work_group_size).bit_length() - 1


def _team(device: DeviceTraits, lines: Lines, group: int) -> int:
    wanted = ceil_div(lines.extent, _SHARE)
    if lines.inner > 1:
        wanted = min(wanted, ceil_div(_BUSY * device.compute_units, lines.count))
    else:
        wanted = max(wanted, min(lines.extent, _LEAST_TEAM))
    return min(1 << max(wanted - 1, 0).bit_length(), group)


@dataclass(frozen=True)
class LineInput:
    """A line kernel's input, `x * factor + addend`. The addend must be one that `repeats` accepts."""

    x: Buffer
    factor: float = 1
    addend: Buffer | None = None

    def launch(
        self, layer: Layer, kernel: LineKernel, lines: Lines, reads: Mapping[str, Buffer], writes: Mapping[str, Buffer]
    ) -> None:
        given, tensors = {**kernel.given, "factor": self.factor}, {"x": self.x, **reads}
        if self.addend:
            numbers = repeats(self.addend.shape, self.x.shape, lines)
            assert numbers is not None
            given |= numbers
            tensors["addend"] = self.addend
        macros = {**kernel.macros, "SCALES": self.factor != 1}
        replace(kernel, macros=macros, given=given, rereads=True).launch(layer, lines, tensors, writes)


def repeats(addend: Sequence[int], x: Sequence[int], lines: Lines) -> dict[str, int] | None:
    """How an addend's lines go with those of x, if the kernel can follow that."""
    if lines.inner != 1 or not lines.count * lines.extent or len(addend) > len(x) or conflicts(addend, x):
        return None
    own, first, length = aligned(addend, len(x)), len(x), 1
    while length < lines.extent:
        first -= 1
        length *= x[first]
    if tuple(own[first:]) != tuple(x[first:]):
        return None
    varying = [run for run in runs(own[:first], x[:first]) if run.varies]
    minor = varying.pop().length if varying and varying[-1].stride == 1 else 1
    hold, period = (varying[0].stride, varying[0].length) if varying else (1, 1)
    return {"hold": hold, "period": period, "minor": minor} if len(varying) < 2 else None
