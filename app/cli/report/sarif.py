"""SARIF 2.1.0, in the subset that GitHub's code scanning shows."""

import os
import re
import tomllib
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from importlib import resources
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote

import orjson

from app import files
from app.cli.report.entries import Entry, Note
from app.files import FileLocation
from schemas.diagnostics import digest
from schemas.errors import Problem

Json = dict[str, Any]

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_ROOT = "SRCROOT"
_MOST_ORIGINS = 3
_WORD = re.compile(r"\w+|.?")


def log(entries: Iterable[Entry], notices: Sequence[str], has_run: bool, code: int) -> bytes:
    """A fault that several runs have is one result. GitHub opens an alert even for a suppressed result, so those
    are kept apart, in the run's properties."""
    alike: dict[Hashable, list[Entry]] = {}
    for entry in entries:
        key = _fingerprint(entry), entry.severity == "ignored", str(_in_a_file(entry.place, entry))
        alike.setdefault(key, []).append(entry)
    numbers = Counter[Hashable]()
    results, ignored = list[Json](), list[Json]()
    for group in alike.values():
        worst = next((each for each in group if each.severity == "error"), group[0])
        numbers[identity := (_fingerprint(worst), _in_a_file(worst.place, worst).path)] += 1
        (ignored if worst.severity == "ignored" else results).append(_result(worst, group, numbers[identity]))
    invocation = {
        "executionSuccessful": has_run,
        "exitCode": code,
        "toolExecutionNotifications": [{"level": "note", "message": _message(each)} for each in notices],
    }
    run = {
        "tool": {"driver": {"name": "Fencepost", "version": version("fencepost"), "rules": _rules(results)}},
        "invocations": [invocation],
        "originalUriBaseIds": {_ROOT: {"uri": Path.cwd().as_uri().removesuffix("/") + "/"}},
        "columnKind": "unicodeCodePoints",
        "results": results,
        "properties": {"ignored": ignored},
    }
    whole = {"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}
    return orjson.dumps(whole, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)


def _rules(results: Sequence[Json]) -> list[Json]:
    known, rules = tomllib.loads(resources.files(__package__).joinpath("rules.toml").read_text("utf-8")), []
    for name in dict.fromkeys(each["ruleId"] for each in results):
        rule = known.get(name) or known["refused"] | {"title": f"{known['refused']['title']}: {name}"}
        level = rule.get("level", "error")
        rules.append(
            {
                "id": name,
                "name": name.title().replace("_", ""),
                "shortDescription": {"text": rule["title"]},
                "fullDescription": {"text": rule["about"]},
                "help": {"text": rule["help"]},
                "defaultConfiguration": {"level": level},
                "properties": {"tags": ["opencl", "correctness"], "precision": "very-high", "problem.severity": level},
            }
        )
    return rules


def _fingerprint(entry: Entry) -> str:
    own = None if isinstance(entry.subject, Problem) else entry.subject.fingerprint
    return own or digest(entry.kind, entry.message)


def _result(entry: Entry, group: Sequence[Entry], number: int) -> Json:
    """`number` tells apart the results in one file that have one fingerprint."""
    related = [*entry.other(), *entry.macros()]
    lines = [_escaped(line) for line in (entry.message, *entry.details, *entry.context, *_whereabouts(entry, group))]
    # GitHub shows a related location only where the message links to it.
    lines += [f"[{_escaped(note.message)}]({at})" for at, note in enumerate(related, 1)]
    fingerprint = _fingerprint(entry)
    result: Json = {
        "ruleId": entry.kind,
        "level": "note" if entry.severity == "ignored" else entry.severity,
        "message": {"text": "\n".join(lines)},
        "locations": [_location(_in_a_file(entry.place, entry))],
        # GitHub reads only the first. Its own would change with the lines nearby.
        "partialFingerprints": {"primaryLocationLineHash": f"{fingerprint}:{number}", "fencepost/v1": fingerprint},
    }
    if entry.severity == "ignored":
        reason = entry.properties.get("reason") or "it is in the baseline"
        result["suppressions"] = [{"kind": "external", "justification": reason}]
    optional = {
        "relatedLocations": [{"id": at, **_noted(note, entry)} for at, note in enumerate(related, 1)],
        "codeFlows": _code_flows(group),
        "stacks": _stacks(entry),
        "properties": entry.properties,
    }
    return result | {key: value for key, value in optional.items() if value}


def _whereabouts(entry: Entry, group: Sequence[Entry]) -> Iterable[str]:
    """The place, if the result has to stand at another, and the runs that had it."""
    if _in_a_file(entry.place, entry) is not entry.place and entry.place.source_line:
        yield f"at {entry.place}: {entry.place.source_line.strip()}"
    if origins := list(dict.fromkeys(each.origin for each in (entry, *group) if each.origin)):
        more = f" and {len(origins) - _MOST_ORIGINS:,} more" * (len(origins) > _MOST_ORIGINS)
        yield f"(in the run{'s' * (len(origins) > 1)} of {', '.join(origins[:_MOST_ORIGINS])}{more})"


def _code_flows(group: Sequence[Entry]) -> list[Json]:
    """One for each path of calls, from the kernel to the site, through its macros, and on to its second place."""
    flows: dict[Hashable, Json] = {}
    for entry in group:
        tail = [Note(entry.place, entry.message), *entry.macros(), *entry.other()]
        for calls, share in [(flow.calls, flow.share) for flow in entry.flows()] or [([], entry.message)]:
            if len(steps := [*calls, *tail]) > 1:
                locations = [
                    {"location": _noted(step, entry), "nestingLevel": min(depth, len(calls))}
                    for depth, step in enumerate(steps)
                ]
                flow = {"message": _message(share), "threadFlows": [{"locations": locations}]}
                flows.setdefault(tuple(str(step.place) for step in steps), flow)
    return list(flows.values())


def _stacks(entry: Entry) -> list[Json]:
    frames = [
        {"location": {"message": _message(str(frame)), **_location(FileLocation(Path(frame.file), frame.line))}}
        for frame in entry.stack
        if frame.file and not frame.file.startswith("<")
    ]
    return [{"frames": frames}] if frames else []


def _escaped(text: str) -> str:
    """In a message, braces make a placeholder and `[text](target)` a link."""
    return text.replace("\\", "\\\\").replace("{", "{{").replace("}", "}}").replace("](", "\\](")


def _message(text: str) -> Json:
    return {"text": _escaped(text)}


def _noted(note: Note, entry: Entry) -> Json:
    place = _in_a_file(note.place, entry)
    return {"message": _message(note.message + f", at {note.place}" * (place is not note.place)), **_location(place)}


def _in_a_file(place: FileLocation, entry: Entry) -> FileLocation:
    """Code scanning needs a line of a real file."""
    real = (each for each in (place, place.physical) if each and not (each.is_generated or each.within))
    return next(real, entry.fallback)


def _location(place: FileLocation) -> Json:
    region: Json = {"startLine": place.line or 1}
    if place.column:
        word = _WORD.match((place.source_line or "")[place.column - 1 :])
        end = place.column + max(word.end() if word else 0, 1)
        region |= {"startColumn": place.column, "endLine": region["startLine"], "endColumn": end}
    path = files.from_here(place.path)
    # GitHub shows no result in a symbolic link.
    if files.is_file(path) and not (target := files.from_here(path.resolve())).is_absolute():
        path = target
    artifact = {"uri": path.as_uri()} if path.is_absolute() else {"uri": quote(os.fsencode(path)), "uriBaseId": _ROOT}
    return {"physicalLocation": {"artifactLocation": artifact, "region": region}}
