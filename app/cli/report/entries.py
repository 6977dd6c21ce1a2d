"""An entry of a report: a finding, a gap or a problem, with its places in the user's files."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from app.cli.report import words
from app.files import FileLocation, Located
from schemas.baseline import Gap
from schemas.capture import Frame
from schemas.diagnostics import Finding
from schemas.errors import Problem

Locate = Callable[[Located], FileLocation]


@dataclass(frozen=True)
class Note:
    """A second place that an entry refers to."""

    place: FileLocation
    message: str


@dataclass(frozen=True)
class Flow:
    """One path of calls to a finding's site."""

    # From the kernel inwards.
    calls: list[Note]
    share: str


@dataclass(frozen=True)
class Entry:
    """What every format but JSON is written from."""

    subject: Finding | Gap | Problem
    message: str
    place: FileLocation
    # Stands in for a place that is in no file, in a format that needs one.
    fallback: FileLocation
    # For the places within `subject`.
    locate: Locate
    # What the subject's own fields say, and then what is known of the launch that had it.
    details: Sequence[str] = ()
    context: Sequence[str] = ()
    # The title of the run that had it, where a report may have several.
    origin: str | None = None
    stack: Sequence[Frame] = ()
    properties: dict[str, Any] = field(default_factory=dict)

    @property
    def kind(self) -> str:
        if isinstance(self.subject, Problem):
            return self.subject.code
        return self.subject.kind if isinstance(self.subject, Finding) else "not_checked"

    @property
    def severity(self) -> str:
        return "error" if isinstance(self.subject, Problem) else self.subject.severity or "warning"

    def other(self) -> list[Note]:
        """The other side of a race or an alias, or the use of an uninitialised value."""
        if isinstance(self.subject, Finding) and (side := self.subject.other or self.subject.used_at):
            return [Note(self.locate(side), words.spell_other(self.subject))]
        return []

    def macros(self) -> list[Note]:
        uses = self.subject.macros if isinstance(self.subject, Finding) else None
        return [Note(self.locate(use), f"expanded from the macro {use.name}") for use in uses or ()]

    def flows(self) -> Iterator[Flow]:
        for call in (self.subject.calls if isinstance(self.subject, Finding) else None) or ():
            steps = [Note(self.locate(site), f"this call of {site.function}") for site in call.path]
            yield Flow(steps, words.spell_share(call))
