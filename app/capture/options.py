"""The options of one `fencepost run`."""

from dataclasses import dataclass
from pathlib import Path

from schemas.diagnostics import Checks


@dataclass(frozen=True)
class RunOptions:
    """What to check, and what to save."""

    checks: Checks = "full"
    # Patterns of the kernels' names. With none, all are checked.
    kernels: tuple[str, ...] = ()
    save: Path | None = None
    saves_all: bool = False
    # Whether a launch with a finding is to give its buffers' maps.
    draws_maps: bool = False
