"""A baseline: the known findings and gaps that fail no build, matched by fingerprint."""

import contextlib
import os
import shutil
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import orjson

from app import files, fingerprints
from app.cli.report.words import counted, inert
from app.files import FileLocation
from schemas.base import parse
from schemas.baseline import BaselineFile, BaselineReport, Gap, KnownEntry
from schemas.diagnostics import Checks, Finding
from schemas.errors import Refusal

SomeFinding = TypeVar("SomeFinding", bound=Finding)
SomeGap = TypeVar("SomeGap", bound=Gap)

# Starts an item of `seen_in` that is a program, and not a request file.
PROGRAM = "fencepost run "
_ONLY_UNDER_FULL = (
    "data_race",
    "oversized_buffer",
    "uninitialized_host_read",
    "uninitialized_read",
    "unwaited_copy",
    "unwritten_output",
)
_MOST_NAMED = 5


def _read(path: Path) -> dict[str, KnownEntry]:
    try:
        body = files.parse_json(path, files.read_text(path))
        if not isinstance(body, dict) or "fencepost_baseline" not in body:
            raise files.fault(path, 'this is no baseline, since it lacks the key "fencepost_baseline"')
        entries = parse(BaselineFile, body).entries
    except Refusal as refusal:
        cause = str(refusal) if refusal.problems[0].file else f"{files.shown(path)}: {refusal}"
        advice = "repair it, or remove it and pass --update-baseline"
        raise Refusal.of(
            refusal.code, f"the baseline cannot be used, and is left as it is: {cause}; {advice}"
        ) from None
    known: dict[str, KnownEntry] = {}
    # A merge of two branches may repeat an entry.
    for entry in entries:
        known[entry.fingerprint] = _joined(known.get(entry.fingerprint, entry), entry)
    return known


def _joined(one: KnownEntry, other: KnownEntry) -> KnownEntry:
    """The first, widened to cover what the second does."""
    update = {
        "severity": "error" if "error" in (one.severity, other.severity) else "warning",
        "also_in": sorted({*one.also_in, *other.also_in, other.file or ""} - {"", one.file}),
        "ways": sorted({*one.ways, *other.ways}),
        "seen_in": sorted({*one.seen_in, *other.seen_in}),
        "reason": one.reason or other.reason,
    }
    return one.model_copy(update=update)


class Baseline:
    """A baseline's file, and what has been met since it was read."""

    def __init__(self, path: Path, updates: bool) -> None:
        """Raises a Refusal if the file is damaged, or if an update could not write it."""
        self.path, self.updates, self._real = path, updates, Path(os.path.realpath(path))
        if not updates and not os.path.lexists(path):
            raise files.fault(path, "there is no such baseline; --update-baseline writes one", code="not_found")
        self.known = self._current()
        if updates and not os.access(self._real.parent, os.W_OK):
            raise files.fault(path, "cannot be written: its folder is missing or read-only")
        self._met: dict[str, KnownEntry] = {}
        self._looked_for: dict[str, list[Callable[[KnownEntry], bool]]] = {}

    def _current(self) -> dict[str, KnownEntry]:
        return _read(self.path) if os.path.lexists(self._real) or not self.updates else {}

    def name_of(self, path: Path) -> str:
        """A path as the file has it, which is from the file's own folder."""
        relative = os.path.relpath(os.path.realpath(path), self._real.parent)
        return os.fsencode(relative).decode(errors="replace")

    def still_holds(self, name: str, entry: KnownEntry) -> bool:
        """Whether one of an entry's files is there, and has its statement."""
        with contextlib.suppress(Refusal):
            text = files.read_text(self._real.parent / name)
            return fingerprints.squeezed(entry.source_line or "") in fingerprints.squeezed(text)
        return False

    def meet(self, entry: KnownEntry) -> None:
        self._met[entry.fingerprint] = _joined(self._met.get(entry.fingerprint, entry), entry)

    def ran(self, origin: str, checks: Checks, skipped_kernels: Collection[str] = ()) -> None:
        """Notes what one run of a file or a program could have found. One that failed counts as `off`."""

        def could_find(entry: KnownEntry) -> bool:
            is_checked = checks == "full" or (checks == "bounds" and entry.kind not in _ONLY_UNDER_FULL)
            return is_checked and (entry.kind == "not_checked" or entry.kernel not in skipped_kernels)

        self._looked_for.setdefault(origin, []).append(could_find)

    def _not_run(self, entry: KnownEntry) -> list[str]:
        """The files and programs that may still have the entry, for all that this command has seen."""

        def is_open(origin: str) -> bool:
            if origin in self._looked_for:
                return not all(could_find(entry) for could_find in self._looked_for[origin])
            return origin.startswith(PROGRAM) or files.is_file(self._real.parent / origin)

        return list(filter(is_open, entry.seen_in))

    def finish(self) -> BaselineReport:
        """Names the entries that nothing matched, and writes the file if this is an update."""
        # Another command may have updated it meanwhile.
        known = self._current() if self.updates else self.known
        unmet = [entry for entry in known.values() if entry.fingerprint not in self._met]
        report = BaselineReport(
            file=files.shown(self.path),
            stale=[entry for entry in unmet if not self._not_run(entry)],
            not_looked_for=[entry for entry in unmet if self._not_run(entry)],
        )
        if self.updates:
            report.added = len(self._met.keys() - known.keys())
            kept = [entry.model_copy(update={"seen_in": self._not_run(entry)}) for entry in report.not_looked_for]
            self._write([*kept, *(self._renewed(known.get(key), entry) for key, entry in self._met.items())])
        return report

    def _renewed(self, old: KnownEntry | None, met: KnownEntry) -> KnownEntry:
        if old is None:
            return met
        # The old words stay, so that reformatting the source changes nothing here.
        met = met.model_copy(update={"source_line": old.source_line, "message": old.message, "reason": old.reason})
        return _joined(met, old.model_copy(update={"seen_in": left})) if (left := self._not_run(old)) else met

    def _write(self, entries: list[KnownEntry]) -> None:
        entries.sort(key=lambda each: (each.file or "", each.kernel or "", each.kind, each.fingerprint))
        body = BaselineFile(fencepost_baseline=1, entries=entries).model_dump(exclude_defaults=True)
        partial = self._real.with_name(f".fencepost-{os.urandom(8).hex()}")
        try:
            with partial.open("xb") as file:
                file.write(orjson.dumps(body, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))
                file.flush()
                os.fsync(file.fileno())
            if self._real.exists():
                shutil.copymode(self._real, partial)
            partial.replace(self._real)
        except OSError as error:
            raise files.fault(self.path, f"cannot be written: {error.strerror}") from None
        finally:
            partial.unlink(missing_ok=True)


class Comparison:
    """Compares one run's findings and gaps with a baseline."""

    def __init__(self, baseline: Baseline, origin: str) -> None:
        self._baseline, self._origin = baseline, origin
        self.has_ignored = False

    def _entry(self, fingerprint: str, item: Finding | Gap, place: FileLocation) -> KnownEntry:
        real = place.physical or place
        entry = KnownEntry(
            fingerprint=fingerprint,
            kind="not_checked",
            file=None if real.is_generated else self._baseline.name_of(real.path),
            node=item.node,
            kernel=item.kernel,
            source_line=(real.source_line or "").strip()[:200] or None,
            seen_in=[self._origin],
        )
        if isinstance(item, Finding):
            entry.kind, entry.buffer = item.kind, item.buffer
            entry.severity = "error" if item.severity == "error" else "warning"
            entry.ways = sorted(_ways(item))
        else:
            entry.message = item.reason
        self._baseline.meet(entry)
        return entry

    def finding(self, finding: SomeFinding, place: FileLocation) -> SomeFinding:
        """The finding, ignored if the baseline covers it."""
        if finding.severity == "ignored" or finding.fingerprint is None:
            return finding
        met = self._entry(finding.fingerprint, finding, place)
        known = self._baseline.known.get(met.fingerprint)
        if not self._baseline.updates:
            if known is None:
                return finding
            if change := _change(known, finding) or self._copied(known, met):
                return finding.model_copy(update={"hint": "; ".join(filter(None, (finding.hint, change)))})
        self.has_ignored = True
        reason = (known and known.reason) or f"it is in the baseline {files.shown(self._baseline.path)}"
        return finding.model_copy(update={"severity": "ignored", "reason": reason})

    def _copied(self, known: KnownEntry, met: KnownEntry) -> str | None:
        """A fault in another file than the entry's is a new one, unless it has left one of the entry's."""
        names = [name for name in (known.file, *known.also_in) if name]
        if met.file is None or not names or met.file in names:
            return None
        is_left = all(self._baseline.still_holds(name, known) for name in names)
        return f"the baseline has this access, but in {names[0]}" if is_left else None

    def gaps(self, placed: Sequence[tuple[SomeGap, FileLocation]]) -> list[SomeGap]:
        """The gaps, ignored if the baseline covers them.

        Those with one reason in one kernel are numbered, so that one more is new. The lines that it knows come first.
        """
        lines = {fingerprints.squeezed(each.source_line or "") for each in self._baseline.known.values()}
        judged, counts = [gap for gap, _ in placed], Counter[str]()
        is_new = [fingerprints.squeezed(place.source_line or "") not in lines for _, place in placed]
        for at in sorted(range(len(placed)), key=is_new.__getitem__):
            gap, place = placed[at]
            if gap.fingerprint is None:
                continue
            counts[gap.fingerprint] += 1
            numbered = gap.fingerprint + f":{counts[gap.fingerprint]}" * (counts[gap.fingerprint] > 1)
            if self._entry(numbered, gap, place).fingerprint in self._baseline.known or self._baseline.updates:
                judged[at], self.has_ignored = gap.model_copy(update={"severity": "ignored"}), True
        return judged


def _ways(finding: Finding) -> dict[str, str]:
    """By fingerprint: the calls, macros and other accesses with which a site had its fault, and words for each."""
    ways = {}
    for call in finding.calls or ():
        steps = " and ".join(f"of {site.function} on line {site.line}" for site in call.path)
        ways[call.fingerprint or ""] = f"through the call {steps}" if steps else "made directly"
    for use in finding.macros or ():
        ways |= dict.fromkeys(use.fingerprints, f"through line {use.line} of the macro {use.name}")
    for other in filter(None, (finding.other, *(finding.others or ()))):
        ways[other.fingerprint or ""] = f"together with the {other.access} on line {other.line}"
    return ways


def _change(known: KnownEntry, finding: Finding) -> str | None:
    """Why an entry does not cover the finding that has its fingerprint."""
    if finding.severity == "error" and known.severity != "error":
        return "the baseline has this only as a warning"
    if new := [said for way, said in _ways(finding).items() if way not in known.ways]:
        return f"the baseline has this access, but not {new[0]}"
    return None


def notices(report: BaselineReport | None) -> Iterator[str]:
    """What every format says of the baseline, a line at a time."""
    if report is None:
        return
    for entry in report.stale:
        yield f"{report.file}: no longer matches: {_described(entry)}"
    for entry in report.not_looked_for[:_MOST_NAMED]:
        yield f"{report.file}: kept, since it was not looked for in {', '.join(entry.seen_in)}: {_described(entry)}"
    if left := report.not_looked_for[_MOST_NAMED:]:
        yield f"{report.file}: kept, since not looked for: {counted(len(left), 'more entry', 'more entries')}"
    if report.added is not None:
        yield f"{report.file}: updated: {report.added:,} added, {len(report.stale):,} removed"
    elif report.stale:
        yield f"{report.file}: --update-baseline removes {counted(len(report.stale), 'stale entry', 'stale entries')}"


def notices_text(report: BaselineReport | None) -> str:
    return "".join(f"{inert(line)}\n" for line in notices(report))


def _described(entry: KnownEntry) -> str:
    named = (("of", entry.buffer), ("in", entry.kernel), ("in node", entry.node), ("in", entry.file))
    said = " ".join([entry.kind, *(f"{word} {name}" for word, name in named if name)])
    text = entry.message or entry.source_line
    return f"{said}{f': {text}' if text else ''} [{entry.fingerprint}]"
