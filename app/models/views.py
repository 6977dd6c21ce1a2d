"""Views: the results of Reshape, Transpose and Split as places in another tensor, with nothing copied."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from kernels.movement.strided import CopyAxis, Window, merged
from schemas.plan import Buffer
from schemas.tensor import dense_strides

# An extent and a stride.
Run = tuple[int, int]


@dataclass(frozen=True)
class View:
    """Where the elements of a tensor that is not empty lie in a dense one.

    An axis is a list of runs, the outermost first. It has several where a Reshape has joined axes that lie apart.
    """

    axes: tuple[tuple[Run, ...], ...]
    start: int = 0

    @classmethod
    def of(cls, shape: Sequence[int]) -> "View":
        runs = zip(shape, dense_strides(shape), strict=True)
        return cls(tuple((run,) if run[0] > 1 else () for run in runs))

    @property
    def runs(self) -> list[Run]:
        return [run for axis in self.axes for run in axis]

    @property
    def is_strided(self) -> bool:
        """Whether each axis has one stride."""
        return all(len(axis) <= 1 for axis in self.axes)

    def window(self, buffer: Buffer) -> Window:
        """It has an axis for each run, and so the view's own shape if that `is_strided`."""
        runs = [run for axis in self.axes for run in axis or [(1, 0)]]
        return Window(buffer, tuple(run[0] for run in runs), tuple(run[1] for run in runs), self.start)

    def permuted(self, order: Sequence[int]) -> "View":
        return replace(self, axes=tuple(self.axes[axis] for axis in order))

    def reshaped(self, shape: Sequence[int]) -> "View | None":
        """None if an axis would end in the middle of a run that it does not divide."""
        left, axes = [each[:2] for each in merged(CopyAxis(*run, 0) for run in self.runs)], []
        for extent in reversed(shape):
            own: list[Run] = []
            while extent > 1:
                length, stride = left.pop()
                if max(extent, length) % (taken := min(extent, length)):
                    return None
                own.insert(0, (taken, stride))
                left += [(length // taken, stride * taken)] * (length > taken)
                extent //= taken
            axes.append(tuple(own))
        return replace(self, axes=tuple(axes[::-1]))

    def cut(self, axis: int, first: int, count: int) -> "View | None":
        if len(self.axes[axis]) != 1 or not count:
            return None
        stride = self.axes[axis][0][1]
        own = ((count, stride),) if count > 1 else ()
        return View((*self.axes[:axis], own, *self.axes[axis + 1 :]), self.start + first * stride)

    def widened(self, columns: int, pitch: int, first: int) -> "View | None":
        """The same elements, once the dense tensor's rows of `columns` are those from `first` of rows of `pitch`."""
        within = sum((extent - 1) * stride for extent, stride in self.runs if stride % columns)
        if self.start % columns + within >= columns:
            return None
        axes = tuple(
            tuple((extent, stride if stride % columns else stride // columns * pitch) for extent, stride in axis)
            for axis in self.axes
        )
        return View(axes, self.start // columns * pitch + self.start % columns + first)
