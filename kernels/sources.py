"""Loads the built-in kernels' OpenCL C."""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files

from kernels.plan import Program

_SHARED = ("common/storage.cl", "common/activations.cl")


@cache
def read(path: str) -> str:
    return files("kernels").joinpath(path).read_text(encoding="utf-8")


def program(path: str, macros: Mapping[str, object], headers: Mapping[str, str] | None = None) -> Program:
    """The file at `path` under `kernels/`, which may include the shared headers and `headers`."""
    return Program(
        source=read(path),
        name=path,
        headers=(*((name, read(name)) for name in _SHARED), *(headers or {}).items()),
        options=tuple(f"-D{name}={int(value) if isinstance(value, bool) else value}" for name, value in macros.items()),
        trusted=True,
    )
