"""The host's reads, writes, copies and maps: what each initialises, and what is wrong with it."""

from dataclasses import dataclass

import numpy as np

from app.capture import api_errors
from app.capture.collector import Collector
from app.capture.contents import Box
from app.capture.memory import Mapping, Memories, MemoryObject
from app.capture.opencl import MapFlag
from app.capture.stacks import Stack
from app.capture.wire import Reader, signed
from app.checker.report.words import plural, span
from schemas.diagnostics import Finding
from schemas.values import Array

# The positions of each one's flags, and of the pointer that is mapped.
_MAPS = {"clEnqueueMapBuffer": (3, 9), "clEnqueueMapImage": (3, 11), "clEnqueueSVMMap": (2, 3)}
# The position of the host's pointer. If that is in an SVM allocation, all of it then counts as set.
_SHAPED_READS = {"clEnqueueReadBufferRect": 10, "clEnqueueReadImage": 7}
# They run kernels that are not launched one by one.
_UNFOLLOWED = {"clEnqueueNativeKernel": "a native kernel", "clEnqueueCommandBufferKHR": "a command buffer"}


@dataclass(frozen=True)
class Part:
    """One side of a transfer, counted from the start of its object."""

    memory: MemoryObject
    box: Box

    @property
    def is_inside(self) -> bool:
        return self.box.end <= self.memory.whole.size

    @property
    def in_allocation(self) -> Box:
        return self.box._replace(start=self.box.start + self.memory.offset)

    def initialised(self) -> bool | Array:
        return self.memory.contents.get(self.in_allocation) if self.is_inside and self.box.size else True

    def initialise(self, mask: bool | Array = True) -> None:
        if self.is_inside and self.box.size:
            self.memory.contents.set(self.in_allocation, mask)


@dataclass(frozen=True)
class HostCall:
    """One call of the program's, after the driver has answered it."""

    function: str
    arguments: list[int]
    error: int
    # The origins and regions that its arguments point to.
    triples: list[list[int]]
    stack: Stack

    @classmethod
    def read(cls, message: Reader, executable: str) -> "HostCall":
        function, arguments, error, sizes = message.text(), message.words(), signed(message.word()), message.words()
        triples = [sizes[start : start + 3] for start in range(0, len(sizes), 3)]
        return cls(function, arguments, error, triples, Stack.read(message, executable))


def _sides(call: HostCall, memories: Memories) -> tuple[Part | None, Part | None]:
    """What a call reads and what it writes, of the objects that are known. A map counts as a read."""
    given, triples = call.arguments, call.triples

    def part(position: int, box: Box) -> Part | None:
        memory = memories.live.get(given[position])
        return Part(memory, box) if memory else None

    def run(position: int, start: int, nbytes: int) -> Part | None:
        return part(position, Box(start, (nbytes,)))

    def svm(position: int, nbytes: int) -> Part | None:
        memory = memories.svm_at(given[position])
        return Part(memory, Box(given[position] - memory.handle, (nbytes,))) if memory else None

    def pixels(position: int, origin: list[int]) -> Part | None:
        memory = memories.live.get(given[position])
        width, height, _ = (memory and memory.extent) or (1, 1, 1)
        return part(position, Box.of_rows(origin, triples[-1], width, width * height))

    def bytes_of_pixels(position: int, start: int, image: Part | None) -> Part | None:
        """If the size of a pixel is not known, the rest of the buffer."""
        if image and image.memory.image:
            pixel = image.memory.image
            return run(position, start, image.box.size * pixel.channels * np.dtype(pixel.dtype).itemsize)
        memory = memories.live.get(given[position])
        return run(position, start, max(memory.size - start, 0)) if memory else None

    match call.function.removeprefix("clEnqueue"):
        case "ReadBuffer":
            return run(1, given[3], given[4]), svm(5, given[4])
        case "WriteBuffer":
            return svm(5, given[4]), run(1, given[3], given[4])
        case "SVMMemcpy":
            return svm(3, given[4]), svm(2, given[4])
        case "SVMMemFill":
            return None, svm(1, given[4])
        case "SVMMap":
            return svm(3, given[4]), None
        case "FillBuffer":
            return None, run(1, given[4], given[5])
        case "MapBuffer":
            return run(1, given[4], given[5]), None
        case "CopyBuffer":
            return run(1, given[3], given[5]), run(2, given[4], given[5])
        case "ReadBufferRect":
            return part(1, Box.of_rows(triples[0], triples[1], given[6], given[7])), None
        case "WriteBufferRect":
            return None, part(1, Box.of_rows(triples[0], triples[1], given[6], given[7]))
        case "CopyBufferRect":
            source = Box.of_rows(triples[0], triples[2], given[6], given[7])
            return part(1, source), part(2, Box.of_rows(triples[1], triples[2], given[8], given[9]))
        case "ReadImage" | "MapImage":
            return pixels(1, triples[0]), None
        case "WriteImage" | "FillImage":
            return None, pixels(1, triples[0])
        case "CopyImage":
            return pixels(1, triples[0]), pixels(2, triples[1])
        case "CopyImageToBuffer":
            return (image := pixels(1, triples[0])), bytes_of_pixels(2, given[5], image)
        case "CopyBufferToImage":
            return bytes_of_pixels(1, given[3], image := pixels(2, triples[0])), image
    return None, None


def follow(call: HostCall, memories: Memories, collector: Collector) -> None:
    source, target = _sides(call, memories)
    if call.error:
        parts = [(each.memory, each.box) for each in (source, target) if each]
        finding = api_errors.of_transfer(call.function, call.error, parts)
        collector.add_host_finding(finding, call.stack, parts[0][0] if parts else None)
    elif call.function in _UNFOLLOWED:
        memories.set_all()
        collector.add_gap(f"{_UNFOLLOWED[call.function]} ran as it is, unchecked", call.stack)
    elif call.function == "clEnqueueUnmapMemObject":
        _unmap(memories.live.get(call.arguments[1]), call.arguments[2])
    elif call.function == "clEnqueueSVMUnmap":
        _unmap(memories.svm_at(call.arguments[1]), call.arguments[1])
    elif target:
        mask = source.initialised() if source else True
        # Between pixels and bytes, only what is wholly unset stays so.
        fits = source and bool(source.memory.extent) == bool(target.memory.extent)
        target.initialise(mask if fits or mask is False else True)
    elif source and call.function in _MAPS:
        bits, pointer = (call.arguments[position] for position in _MAPS[call.function])
        flags, is_whole = MapFlag(bits), source.box.size == source.memory.whole.size
        source.memory.mappings.append(Mapping(source.memory, pointer, flags, is_whole))
        if flags == MapFlag.READ:
            _check_read(call, source, collector)
        else:
            source.initialise()
    elif source:
        _check_read(call, source, collector)
    if (position := _SHAPED_READS.get(call.function)) and (memory := memories.svm_at(call.arguments[position])):
        memory.contents.set(memory.whole)


def _unmap(memory: MemoryObject | None, pointer: int) -> None:
    if memory and (found := [each for each in memory.mappings if each.memory is memory and each.pointer == pointer]):
        memory.mappings.remove(found[-1])


def _check_read(call: HostCall, part: Part, collector: Collector) -> None:
    if (mask := part.initialised()) is True:
        return
    box, unit = part.box, "pixel" if part.memory.extent else "byte"
    count, first, last = box.size, box.start, box.end - 1
    if not isinstance(mask, bool):
        flat = mask.ravel()
        count = flat.size - int(np.count_nonzero(flat))
        ends = np.unravel_index([flat.argmin(), flat.size - 1 - flat[::-1].argmin()], box.lengths)
        first, last = (box.start + np.dot(box.strides, ends)).tolist()
    whole = f"{'an image' if part.memory.extent else 'a buffer'} of {plural(part.memory.whole.size, unit)}"
    finding = Finding(
        kind="uninitialized_host_read",
        severity="warning",
        count=count,
        first_index=first,
        last_index=last,
        buffer_elements=part.memory.whole.size,
        message=f"{call.function} read {plural(count, unit)} that nothing had written, from {whole}: "
        f"{span(unit, first, last)}",
        hint="does a kernel miss some of its output? If the program ignores these, as it may padding, no harm is done",
    )
    collector.add_host_finding(finding, call.stack, part.memory)
