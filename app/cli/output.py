"""Writes a command's report to a stream or a file."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from app import files

STDOUT = Path("-")


def has_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def say(stream: TextIO, said: str | bytes) -> None:
    """Writes to a stream. A reader that leaves early, as `head` does, is no error."""
    try:
        stream.buffer.write(said if isinstance(said, bytes) else said.encode(stream.encoding, "backslashreplace"))
        stream.buffer.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except FileExistsError:
        raise files.fault(path, "exists already; pass --force to replace it, or name another with --output") from None
    except OSError as error:
        raise files.fault(path, f"cannot be written: {error.strerror}") from None
