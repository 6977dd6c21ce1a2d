"""The cases of `fencepost check`, their results, and the exit code."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from app import files, fingerprints
from app.sources import File, Sources
from schemas.baseline import Gap
from schemas.diagnostics import Checks, Coverage, Finding, Status
from schemas.errors import Problem
from schemas.reply import LaunchSizes, Reply
from schemas.search import Failure, SearchReply


@dataclass(frozen=True)
class Dump:
    """A buffer that a launch file asks to print, in the layout of Oclgrind's `dump`."""

    name: str
    # The launch file's type, which need not be the buffer's.
    dtype: str
    as_hex: bool
    # For an input, which no reply holds.
    initial: bytes | None

    def spell(self, raw: bytes) -> str:
        array = np.frombuffer(raw, self.dtype)
        lines = [
            f"  {self.name}[{i}] = {self._value(value, array.itemsize)}\n" for i, value in enumerate(array.tolist())
        ]
        return f"\nArgument '{self.name}': {len(raw)} bytes\n{''.join(lines)}\n"

    def _value(self, value: float, width: int) -> str:
        if isinstance(value, int):
            # C++ prints a char as an int, sign and all.
            text = f"{value % 2 ** (32 if width == 1 else 8 * width):x}" if self.as_hex else str(value)
        else:
            text = "-nan" if math.isnan(value) and math.copysign(1, value) < 0 else f"{value:g}"
        return f"0x{text.rjust(2 * width, '0')}" if self.as_hex else text


CaseStatus = Status | Literal["no_fault_found", "error"]
CLEAN, FAULTS, COULD_NOT_RUN, INCOMPLETE = range(4)
_EXIT_CODES: dict[CaseStatus, int] = {
    "clean": CLEAN,
    "no_fault_found": CLEAN,
    "waived": CLEAN,
    "faults": FAULTS,
    "error": COULD_NOT_RUN,
    "incomplete": INCOMPLETE,
    "unchecked": INCOMPLETE,
}


@dataclass
class Case:
    """One run or search that a file asks for. It is filled in step by step, so an error can cite what was read."""

    path: Path
    name: str | None = None
    text: str = ""
    body: dict[str, Any] = field(default_factory=dict)
    # The bytes of .npy files, by the names that `body` has for them.
    parts: dict[str, bytes] = field(default_factory=dict)
    # By the name of a graph's node, or None for a kernel on its own. Absent where `body` has all the text already.
    sources: dict[str | None, Sources] = field(default_factory=dict)
    dumps: list[Dump] = field(default_factory=list)

    def kernels(self) -> dict[str | None, dict[str, Any]]:
        """The parts of `body` that hold a caller's kernel, keyed as `sources` is."""
        if "nodes" not in self.body:
            return {None: self.body}
        nodes = self.body["nodes"] if isinstance(self.body["nodes"], list) else []
        return {str(each.get("name")): each for each in nodes if isinstance(each, dict) and each.get("op") == "kernel"}

    @property
    def files(self) -> Mapping[str | None, Mapping[str, File]]:
        return {
            node: self.sources[node].files if node in self.sources else _given_files(body)
            for node, body in self.kernels().items()
        }


def _given_files(body: dict[str, Any]) -> dict[str, File]:
    headers = body.get("headers")
    texts = {**(headers if isinstance(headers, dict) else {}), "source": body.get("source")}
    return {name: File(text) for name, text in texts.items() if isinstance(text, str)}


@dataclass(frozen=True)
class Verdict:
    """A case's status, and what it follows from."""

    status: CaseStatus
    findings: list[Finding]
    not_checked: list[Gap]


@dataclass(frozen=True)
class CaseResult:
    """The reply to a case, or the problems that kept it from running. Every report format reads these."""

    path: Path
    case: str | None
    # Of the request or launch file.
    text: str
    # As `Case.files`.
    files: Mapping[str | None, Mapping[str, File]]
    # The reply or error body as the service wrote it; kept only for the format that prints it.
    json: bytes
    seconds: float
    # A run has the first, without its outputs, and a search the second. A case that could not run has neither.
    reply: Reply | None = None
    search: SearchReply | None = None
    # What a baseline has made of the reply.
    baselined: Verdict | None = None
    # The maps of the run, or of a search's first failure; and the buffers that it was to write.
    buffers: Sequence[Coverage] = ()
    produced: Sequence[str] = ()
    problems: list[Problem] = field(default_factory=list)
    dumped: str = ""
    warnings_fail: bool = False

    @property
    def title(self) -> str:
        return files.shown(self.path) + (f" ({self.case})" if self.case else "")

    @property
    def failures(self) -> list[Failure]:
        """Of a search: one for each of `findings`."""
        return [*self.search.failures, *self.search.warnings, *self.search.ignored] if self.search else []

    @cached_property
    def verdict(self) -> Verdict:
        if self.baselined:
            return self.baselined
        if (said := self.reply.diagnostics if self.reply else self.search) is None:
            return Verdict("error", [], [])
        findings = self.reply.diagnostics.findings if self.reply else [each.finding for each in self.failures]
        gaps = [Gap(**dict(each), fingerprint=fingerprints.of_gap(each)) for each in said.not_checked]
        return Verdict(said.status, findings, gaps)

    @property
    def status(self) -> CaseStatus:
        return self.verdict.status

    @property
    def findings(self) -> list[Finding]:
        return self.verdict.findings

    @property
    def not_checked(self) -> list[Gap]:
        return self.verdict.not_checked

    @property
    def checks(self) -> Checks:
        """`off` if it could not run."""
        return self.reply.diagnostics.checks if self.reply else self.search.checks if self.search else "off"

    @property
    def launch(self) -> LaunchSizes | None:
        return self.reply.launch if self.reply else None

    @property
    def exit_code(self) -> int:
        return code_of(self.status, self.findings, self.warnings_fail)


def code_of(status: CaseStatus, findings: Sequence[Finding], warnings_fail: bool) -> int:
    warned = any(finding.severity == "warning" for finding in findings)
    return FAULTS if warned and warnings_fail else _EXIT_CODES[status]


def exit_code(results: list[CaseResult]) -> int:
    codes = {result.exit_code for result in results}
    return next((code for code in (COULD_NOT_RUN, FAULTS, INCOMPLETE) if code in codes), CLEAN)
