"""What `check_launches` needs from whoever owns the device: a backend, and the memory of one plan."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from app.checker.quirks import Quirk
from schemas.plan import Buffer, DeviceTraits, NDRange
from schemas.values import Array

# A backend's own buffer or image, kernel and event. The checker only hands them back.
Handle = Any
Kernel = Any
Event = Any
# As in OpenCL, an event's status falls to 0 as its command completes, and is negative if that failed.
COMPLETE, RUNNING = 0, 1
# The names of the checker's own kernels start with this.
LIBRARY_PREFIX = "__fp_"
# Among a build's flags: the text has Hopper's own instructions, as comments.
FOR_HOPPER = "-D__fp_for_hopper"


class BuildError(Exception):
    """The driver refused a program. The text is its log."""


class LaunchError(Exception):
    """The driver refused to enqueue a kernel."""


@dataclass(frozen=True)
class DeviceDescription:
    """The facts about a device and its driver on which a checked build depends."""

    # Its name and versions, which key the builds on disk.
    identity: str
    traits: DeviceTraits
    extensions: tuple[str, ...]
    quirks: Quirk
    has_images: bool
    # Those that a kernel may require, if the driver lists any.
    sub_group_sizes: tuple[int, ...]
    # The environment of the process that has loaded the driver.
    environment: Mapping[str, str]


@dataclass(frozen=True)
class GivenImage:
    """An image as a launch takes it. Only its parameter says of which type it is."""

    # It has a parent if it is over one of the plan's buffers. `Memory.handles` has it under its own name.
    buffer: Buffer
    type: str
    is_written: bool


@dataclass(frozen=True)
class BufferPart:
    """An argument that starts `offset` bytes into a buffer: a sub-buffer, or a pointer into SVM."""

    buffer: Handle
    offset: int
    nbytes: int


class Backend(Protocol):
    """One device and an in-order queue. `read` and `write` block, and the other commands need not."""

    @property
    def device(self) -> DeviceDescription: ...

    def build(self, text: str, kernel: str, flags: Sequence[str]) -> Kernel:
        """Raises BuildError."""

    def required_local_size(self, kernel: Kernel) -> tuple[int, ...]:
        """Three zeros if the kernel requires none."""

    def largest_group(self, kernel: Kernel) -> int:
        """The most work-items that this build can run as one group."""

    def allocate(self, nbytes: int) -> Handle:
        """A buffer that may hold anything."""

    def release(self, handle: Handle) -> None: ...

    def clear(self, handle: Handle, nbytes: int) -> None: ...

    def copy(self, target: Handle, source: Handle, nbytes: int) -> None:
        """Either may be an image, which is copied whole."""

    def write(self, handle: Handle, array: Array, offset: int = 0) -> None: ...

    def read(self, array: Array, handle: Handle, offset: int = 0) -> None: ...

    def enqueue(self, kernel: Kernel, arguments: Sequence[object], size: NDRange) -> Event:
        """An argument is a handle, None, bytes, a `Sampler`, a `BufferPart`, or an int for local memory.

        Raises LaunchError.
        """

    def flush(self) -> None: ...

    def finish(self) -> None: ...

    def status(self, event: Event) -> int: ...

    def times(self, event: Event) -> tuple[int, int]:
        """When a completed kernel started and ended, in nanoseconds."""


class BoundLaunch(Protocol):
    """A launch's first pass, on a kernel object whose arguments are already set."""

    def enqueue(self, timed: bool) -> Event | None: ...


class Memory(Protocol):
    """A plan's buffers on the device. A launch may have to run several times, each from the same contents."""

    @property
    def handles(self) -> Mapping[str, Handle]: ...

    @property
    def marks(self) -> Handle:
        """A buffer with a row of `MARK_WORDS` for each launch."""

    def initialised(self, name: str) -> bool | Array:
        """Whether a buffer starts initialised: as a whole, or for each byte, or of an image for each pixel."""

    def restore(self) -> None:
        """Gives each buffer its first contents, and clears the marks. It is called before every run."""

    def read_marks(self) -> Array: ...

    def bound_launches(self) -> Sequence[BoundLaunch]:
        """A quicker way to enqueue each launch's first pass on these buffers, or none."""

    def keep(self, name: str) -> None:
        """Hears that a buffer in `Stage.keeps` is complete, before a later stage reuses its memory."""


@dataclass
class Printed:
    """What the kernels printed in one run."""

    text: str = ""
    dropped_bytes: int = 0


class Observer:
    """Hears how a check is going. This one does nothing."""

    def phase(self, name: Literal["build", "launch", "run"], position: int | None = None) -> None:
        """During `launch` the driver may be compiling or running. `position` is a launch that now runs alone."""

    def checkpoint(self) -> None:
        """Is called between builds and launches, and may raise to end the check."""

    @contextlib.contextmanager
    def capture_printf(self) -> Iterator[Printed]:
        yield Printed()
