"""A launch's own arguments, in the form in which a backend takes them."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence

from app.checker.abi import samplers
from app.checker.ast import Function
from app.checker.launch.backend import Backend, BufferPart, GivenImage, Handle
from app.checker.launch.binding import Bound
from schemas.image import Sampler
from schemas.plan import Buffer, Launch


class BoundArguments:
    """What `binding.bind` gave for each parameter, less the handles, which may differ from run to run."""

    def __init__(self, kernel: Function, launch: Launch, bound: Sequence[Bound]) -> None:
        self._bound = bound
        # Of each argument that is a buffer or an image: its position and its name.
        self.positions: list[tuple[int, str]] = []
        self.images: list[GivenImage] = []
        # The hidden argument of each that has one.
        self.sizes: list[tuple[int, ...]] = []
        # By position, of those that are not a whole buffer: the first byte, and how many there are.
        self._parts: dict[int, tuple[int, int]] = {}
        buffers = launch.buffers
        for position, (parameter, each) in enumerate(zip(kernel.parameters, bound, strict=True)):
            if not isinstance(each, Buffer):
                self.sizes += [] if isinstance(each, bytes) else [(_size(each),)]
                continue
            given = buffers[parameter.name]
            self.positions.append((position, each.name))
            self.sizes.append((_size(each), given.offset) if given.offset else (_size(each),))
            if each.image is not None:
                self.images.append(GivenImage(each, parameter.type.image_type, not given.read_only))
            elif given.sub_buffer is not None:
                self._parts[position] = given.sub_buffer.offset * each.itemsize, each.nbytes
            elif given.offset:
                self._parts[position] = given.offset, each.nbytes - given.offset

    def with_handles(self, handles: Mapping[str, Handle]) -> list[object]:
        arguments: list[object] = [*self._bound]
        for position, name in self.positions:
            arguments[position] = handles[name]
        for position, (offset, nbytes) in self._parts.items():
            arguments[position] = BufferPart(arguments[position], offset, nbytes)
        return arguments

    @contextlib.contextmanager
    def in_images(self, backend: Backend, handles: Mapping[str, Handle]) -> Iterator[None]:
        """For around a launch. An image over a buffer is filled from that, and copied back if it may be written."""
        parents = ((each, each.buffer.parent) for each in self.images)
        copies = [(each, handles[each.buffer.name], handles[parent[0]]) for each, parent in parents if parent]
        for given, image, buffer in copies:
            backend.copy(image, buffer, given.buffer.nbytes)
        yield
        for given, image, buffer in copies:
            if given.is_written:
                backend.copy(buffer, image, given.buffer.nbytes)


def _size(bound: Buffer | Sampler | int | None) -> int:
    """What the checker is told beside an argument."""
    if isinstance(bound, Sampler):
        return samplers.mode(bound)
    if isinstance(bound, Buffer):
        return bound.nbytes if bound.image is None else samplers.pixels(bound.image, bound.parent is not None)
    return bound or 0
