"""The flags that say how `fencepost check` and `fencepost run` report."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from app import files
from schemas.errors import Refusal

if TYPE_CHECKING:
    from app.cli.report.baseline import Baseline


@dataclass(frozen=True)
class ReportOptions:
    """A report's format, its file, the severity that fails, and its baseline."""

    form: str = "text"
    # None for the command's own stream.
    output: Path | None = None
    warnings_fail: bool = False
    baseline: Path | None = None
    updates_baseline: bool = False

    def prepare(self, inputs: Iterable[str | Path], role: str) -> "Baseline | None":
        """Empties the output and reads the baseline, so that what would fail at the end fails now, and no earlier
        report can be taken for this one. `role` says what the `inputs` are, which the output may not replace."""
        if self.updates_baseline and self.baseline is None:
            raise Refusal.of("invalid_request", "--update-baseline needs a file: give --baseline FILE too")
        if self.output:
            if self.is_baseline(self.output):
                raise files.fault(self.output, "is the baseline, so it cannot also be the --output")
            if os.path.realpath(self.output) in map(os.path.realpath, inputs):
                raise files.fault(self.output, f"is {role}, so it cannot also be the --output")
            self.write(b"")
        if self.baseline is None:
            return None
        # Only now, since under `fencepost run` the program waits for this.
        from app.cli.report.baseline import Baseline

        return Baseline(self.baseline, self.updates_baseline)

    def is_baseline(self, path: Path) -> bool:
        return self.baseline is not None and os.path.realpath(path) == os.path.realpath(self.baseline)

    def write(self, report: bytes) -> None:
        """Writes the --output file, if there is one."""
        try:
            if self.output:
                self.output.write_bytes(report)
        except OSError as error:
            raise files.fault(self.output or Path(), f"cannot be written: {error.strerror}") from None
