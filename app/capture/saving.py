"""Writes a launch as a request file, with its source and the data that it started from."""

import base64
import hashlib
import itertools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from app import files
from app.capture.backend import OwnBuffer, RemoteBackend
from app.capture.collector import SeenLaunch
from app.capture.memory import MemoryObject
from app.capture.planning import PlannedLaunch, value_of
from app.checker.ast import Type
from schemas.diagnostics import Checks
from schemas.plan import Argument, Buffer, BufferArgument, LocalArgument, NullArgument, SamplerArgument
from schemas.values import Array

Json = dict[str, Any]

# A request's JSON may hold only so many values. Further runs count as written.
_MOST_RUNS = 4096


def _contents(backend: RemoteBackend, memory: MemoryObject | OwnBuffer, nbytes: int) -> Array:
    """By way of a copy, since the host may have no access to the program's buffer."""
    copy, data = backend.allocate(nbytes), np.empty(nbytes, np.uint8)
    backend.copy(copy, memory, nbytes)
    backend.read(data, copy)
    backend.release(copy)
    return data


def _encoded(data: bytes | memoryview) -> str:
    return base64.b64encode(data).decode()


def _from(buffer: Buffer, offset: int) -> Buffer:
    """Without so many bytes at its start."""
    if offset % buffer.itemsize:
        return buffer.but(dtype="uint8", shape=(buffer.nbytes - offset,))
    return buffer.shaped(buffer.size - offset // buffer.itemsize) if offset else buffer


def _exactly_typed(buffer: Buffer, mask: bool | Array) -> Buffer:
    """As raw bytes if an element is initialised only in part, which a request could not otherwise say."""
    if isinstance(mask, bool) or buffer.image or (mask[:: buffer.itemsize] == mask.reshape(buffer.size, -1).T).all():
        return buffer
    return Buffer.model_validate(dict(buffer) | {"dtype": "uint8", "shape": (buffer.nbytes,)})


def _unwritten(buffer: Buffer, mask: bool | Array) -> list[list[int]]:
    """The runs of elements that are not initialised."""
    if isinstance(mask, bool):
        return [] if mask else [[0, buffer.size - 1]]
    written = np.repeat(mask, buffer.image.channels) if buffer.image else mask[:: buffer.itemsize]
    edges = np.flatnonzero(np.diff(written, prepend=True, append=True)).reshape(-1, 2)[:_MOST_RUNS]
    return [[first, end - 1] for first, end in edges.tolist()]


def _plain(argument: Argument, kind: Type, raw: bytes) -> Json:
    if isinstance(argument, NullArgument):
        return {"null": True}
    if isinstance(argument, LocalArgument):
        return {"local_bytes": argument.nbytes}
    if isinstance(argument, SamplerArgument):
        return {"sampler": argument.sampler.model_dump()}
    return {"base64": _encoded(raw)} if kind.dtype is None else {"value": value_of(kind, raw)}


def separates(planned: PlannedLaunch) -> bool:
    """Whether two arguments reach one memory by different parts or names, which a saved request does not keep."""
    ways = {(each.buffer, each.offset) for each in planned.launch.buffers.values()}
    return len(ways) > len({(planned.plan.named[name].parent or (name, 0))[0] for name, _ in ways})


class Saver:
    """The folder of `--save`. It overwrites nothing, and writes equal launches once."""

    def __init__(self, folder: Path, checks: Checks) -> None:
        self._folder, self._checks = folder, checks
        self._saved: dict[bytes, str] = {}

    def save(
        self,
        seen: SeenLaunch,
        planned: PlannedLaunch,
        backend: RemoteBackend,
        before: Mapping[str, MemoryObject | OwnBuffer],
        initialised: Mapping[str, bool | Array],
    ) -> str:
        """`before` has what each buffer held before the launch. Gives the file's path."""
        assert seen.kernel is not None
        launch, arguments, owners = planned.launch, [], dict[tuple[str, int], str]()
        for parameter, field in zip(seen.kernel.unit.kernel.parameters, seen.call.arguments, strict=True):
            name, argument = parameter.name, launch.arguments[parameter.name]
            if not isinstance(argument, BufferArgument):
                arguments.append({"name": name, **_plain(argument, parameter.type, field.data)})
            elif (owner := owners.setdefault((argument.buffer, argument.offset), name)) != name:
                arguments.append({"name": name, "role": argument.role, "same_as": owner})
            else:
                # A request's pointer is to the start of its buffer, so what lies before an SVM pointer is left out.
                whole = planned.plan.named[argument.buffer]
                data = _contents(backend, before[whole.name], whole.nbytes)[argument.offset :]
                buffer = _from(whole, argument.offset)
                root, offset = whole.parent or (whole.name, 0)
                mask, offset = initialised[root], offset + argument.offset
                mask = mask if isinstance(mask, bool) or buffer.image else mask[offset : offset + buffer.nbytes]
                buffer = _exactly_typed(buffer, mask)
                fields = buffer.model_dump(include={"dtype", "shape", "image"}, exclude_none=True)
                fields |= {"unwritten": runs} if (runs := _unwritten(buffer, mask)) else {}
                arguments.append({"name": name, "role": argument.role, **fields, "base64": _encoded(data.data)})
        sizes = launch.model_dump(include={"global_size", "local_size", "global_offset"}, exclude_none=True)
        program = launch.program
        texts = {"options": program.options, "source": program.source, "headers": dict(program.headers)}
        request = {"kernel": launch.kernel, "checks": self._checks, **sizes, **texts, "args": arguments}
        stem = f"{seen.call.number:04}-{re.sub(r'[^A-Za-z0-9_]', '_', seen.call.kernel)[:100]}"
        return self._write(stem, orjson.dumps(request, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))

    def _write(self, stem: str, text: bytes) -> str:
        if (digest := hashlib.sha256(text).digest()) not in self._saved:
            paths = (self._folder / f"{stem}{f'-{n}' * (n > 1)}.json" for n in itertools.count(1))
            path = next(path for path in paths if not path.exists() or path.read_bytes() == text)
            path.write_bytes(text)
            self._saved[digest] = files.shown(path)
        return self._saved[digest]
