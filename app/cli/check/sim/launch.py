"""Turns a launch file into a request. Its arguments go by position, so that takes the kernel's signature."""

import base64
import io
import re
import reprlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from app import files
from app.cli.check.cases import Case, Dump
from app.cli.check.sim.tokens import TYPES, Header, Tokens
from app.sources import File, Sources, split_include_options
from schemas.errors import Refusal
from schemas.signature import Parameter, Signature
from schemas.values import Array

Describe = Callable[[Case], Signature]

# A few characters can ask for any size. A plain `fill` is left to the service, which has its own limits.
MAX_MADE_BYTES = 2**28
_MAX_SIZE = 2**58
_BUILD_OPTIONS = re.compile(r"""\s*# *ARGS:.*?--build-options[ \t]+(?:"([^"\n]*)"|'([^'\n]*)'|(\S+))""")
_ONLY_FOR = {"ro": ("global",), "wo": ("global",)} | dict.fromkeys(("noinit", "null", "dump"), ("global", "constant"))


def resolve(case: Case, describe: Describe) -> None:
    tokens = Tokens(case.path, case.text)
    program = _program(tokens)
    case.body["kernel"] = tokens.take("the kernel's name")
    kernel_line = tokens.line
    for key, what in (("global_size", "the global size"), ("local_size", "the work-group size")):
        case.body[key] = [tokens.count(tokens.take(what), f"each of the three numbers of {what}") for _ in range(3)]
    comment = _BUILD_OPTIONS.match(case.text)
    options, folders = split_include_options("".join(comment.groups("")).split() if comment else [])
    case.body["options"] = options
    include_dirs = [files.beside(case.path, folder) for folder in (*folders, ".")]
    case.sources[None] = Sources(File(files.read_text(program), program), {}, program.parent, include_dirs)
    try:
        signature = describe(case)
    except Refusal as refusal:
        problem = refusal.problems[0]
        if problem.loc == ("kernel",):
            raise files.fault(case.path, problem.message, kernel_line) from None
        raise
    reader = _Arguments(case, tokens)
    case.body["args"] = [{"name": each.name, **reader.read(each)} for each in signature.parameters]
    if (word := tokens.next()) is not None:
        count = len(signature.parameters)
        raise tokens.fault(
            f"{reprlib.repr(word)} is left over: {signature.name} takes {count} argument{'s' * (count != 1)}"
        )


def _program(tokens: Tokens) -> Path:
    """Finds the kernel's file beside the launch file or, as Oclgrind does, in the working directory."""
    written = tokens.take("the name of the kernel's file")
    if path := next(filter(files.is_file, (files.beside(tokens.path, written), Path(written))), None):
        return path
    raise tokens.fault(
        f"the kernel's file {reprlib.repr(written)} is not beside this one, nor in the working directory"
    )


class _Arguments:
    def __init__(self, case: Case, tokens: Tokens) -> None:
        self._case = case
        self._tokens = tokens
        self._made_bytes = 0

    def read(self, parameter: Parameter) -> dict[str, Any]:
        name, tokens = parameter.name, self._tokens
        header = Header.read(tokens, name)
        if parameter.kind in ("image", "sampler", "unsupported"):
            raise tokens.fault(f"a launch file cannot give {name}, of type {parameter.type}; use a request file")
        for key, spaces in _ONLY_FOR.items():
            if key in header and parameter.address_space not in spaces:
                raise tokens.fault(f"{key} is only for {' and '.join(spaces)} pointers, but {name} is {parameter.type}")
        if "null" in header:
            return {"null": True}
        if header.size > _MAX_SIZE:
            raise tokens.fault(f"{name}'s size, {header.size}, is more than any device has")
        if parameter.kind == "local":
            if not header.size:
                raise tokens.fault(f"{name} is local memory, so its size must be at least 1")
            return {"local_bytes": header.size}
        if parameter.kind == "buffer":
            return self._buffer(parameter, header)
        unpadded = parameter.size // 4 * 3 if parameter.lanes == 3 else parameter.size
        if header.size not in (parameter.size, unpadded):
            raise tokens.fault(f"{name} is {parameter.type}, which takes size={parameter.size}, not {header.size}")
        self._count_bytes(header)
        raw = header.values(tokens, self._dtype(parameter, header)).tobytes()
        return {"base64": base64.b64encode(raw.ljust(parameter.size, b"\0")).decode()}

    def _dtype(self, parameter: Parameter, header: Header) -> str:
        """The dtype in which the file writes the values."""
        if dtype := header.dtype or (parameter.dtype if parameter.dtype in TYPES.values() else None):
            return dtype
        if not parameter.size or "noinit" in header:
            return "uint8"
        message = f"{parameter.name} is {parameter.type}, so its header must name the type of its values, such as int"
        raise self._tokens.fault(message)

    def _count_bytes(self, header: Header) -> None:
        self._made_bytes += header.size
        if self._made_bytes > MAX_MADE_BYTES:
            raise self._tokens.fault(
                f"with {header.name}, this file's values take {self._made_bytes:,} bytes, above the "
                f"{MAX_MADE_BYTES:,} that a launch file may spell out; use fill, or a request file"
            )

    def _buffer(self, parameter: Parameter, header: Header) -> dict[str, Any]:
        written, own = self._dtype(parameter, header), parameter.dtype
        dtype = written if own is None else "uint8" if own == "bool" or header.size % np.dtype(own).itemsize else own
        repeated = ("fill" in header or "noinit" in header) and written == dtype
        if not repeated or "dump" in header:
            self._count_bytes(header)
        values, role = header.values(self._tokens, written), _role(parameter, header)
        if "dump" in header:
            initial = values.tobytes() if role == "input" else None
            self._case.dumps.append(Dump(parameter.name, written, "hex" in header, initial))
        argument = {"role": role, "dtype": dtype, "shape": [header.size // np.dtype(dtype).itemsize]}
        if not header.size:
            return argument
        if repeated:
            return argument | {"fill": {"kind": "constant", "value": values[0].item()}}
        part = f"{len(self._case.parts)}.npy"
        self._case.parts[part] = _npy(np.ascontiguousarray(values).view(dtype))
        return argument | {"file": part}


def _role(parameter: Parameter, header: Header) -> str:
    if parameter.address_space == "constant" or ("ro" in header and "noinit" not in header):
        return "input"
    return "scratch" if "noinit" in header or "wo" in header else "inout"


def _npy(array: Array) -> bytes:
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()
