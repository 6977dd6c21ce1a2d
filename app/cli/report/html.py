"""One self-contained page, which holds the workbench's own modules and draws the report with them."""

import base64
import html
import posixpath
import re
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import resources
from string import Template
from typing import Any

import orjson

from app.cli.report.entries import Entry
from app.files import FileLocation, Located
from schemas.diagnostics import Coverage, Finding, Unreached
from schemas.errors import Problem

Json = dict[str, Any]

_MAIN = "results/page.js"
_STYLES = ("styles/base", "styles/layout", "styles/editor", "styles/results", "results/page")
_IMPORT = re.compile(r'^((?:import\b[^;"]*|export\b[^;"(]*)\bfrom )"(\.[^"]+)";', re.MULTILINE)


@dataclass(frozen=True)
class Section:
    """One run on the page."""

    title: str
    status: str
    facts: Mapping[str, str]
    entries: Sequence[Entry]
    # The texts to show even if no entry is in them.
    sources: Sequence[FileLocation] = ()
    unreached: Sequence[tuple[Unreached, FileLocation]] = ()
    buffers: Sequence[Coverage] = ()
    # The buffers that the run was to write.
    produced: Sequence[str] = ()
    # Plain text, by the title of its panel.
    texts: Mapping[str, str] = field(default_factory=dict)


class _Sources:
    """The page's source texts. Each is stored once, however many runs have it."""

    def __init__(self) -> None:
        self.ids: dict[tuple[str, str], str] = {}
        self._tabs: dict[str, None] = {}

    def _tab(self, place: FileLocation) -> str | None:
        if place.text is None:
            return None
        tab = self.ids.setdefault((_label(place), place.text), f"text {len(self.ids)}")
        self._tabs[tab] = None
        return tab

    def _placed(self, item: Located | Problem, place: FileLocation) -> Json:
        """The item, under its file's name, and with the tab that holds its text as its `physical` file."""
        real, own = place.physical or place, item.model_dump(mode="json", exclude_none=True, exclude={"physical"})
        if item.line is None:
            return own
        own |= {"file": _label(place), "line": place.line, "column": place.column}
        return own | ({"physical": {"file": tab, "line": real.line}} if (tab := self._tab(real)) else {})

    def _entry(self, entry: Entry) -> Json:
        own: Json = self._placed(subject := entry.subject, entry.place) | {"context": entry.context}
        if not isinstance(subject, Finding):
            return own | {"message" if isinstance(subject, Problem) else "reason": entry.message}

        def placed(items: Iterable[Located] | None) -> list[Json]:
            return [self._placed(item, entry.locate(item)) for item in items or ()]

        for key, side in (("other", subject.other), ("used_at", subject.used_at)):
            own |= {key: placed([side])[0]} if side else {}
        for call, dumped in zip(subject.calls or (), own.get("calls", ()), strict=True):
            dumped["path"] = placed(call.path)
        return own | {"others": placed(subject.others), "macros": placed(subject.macros)}

    def section(self, section: Section) -> Json:
        self._tabs = {}
        for source in section.sources:
            self._tab(source)
        lists: dict[str, list[Json]] = {"findings": [], "not_checked": [], "problems": []}
        for entry in section.entries:
            other = "problems" if isinstance(entry.subject, Problem) else "not_checked"
            lists["findings" if isinstance(entry.subject, Finding) else other].append(self._entry(entry))
        return lists | {
            "title": section.title,
            "status": section.status,
            "facts": section.facts,
            "unreached": [self._placed(*each) for each in section.unreached],
            "buffers": [each.model_dump() for each in section.buffers],
            "produced": section.produced,
            "texts": section.texts,
            "tabs": list(self._tabs),
        }


def _label(place: FileLocation) -> str:
    return str(replace(place, line=None, column=None))


def _asset(name: str) -> str:
    return resources.files("app").joinpath(f"web/{name}").read_text("utf-8")


def _modules() -> dict[str, str]:
    """An import map of the page's modules. A module in a data URL cannot import by a relative path."""
    found, pending = dict[str, str](), [_MAIN]

    def respelled(importer: str) -> str:
        def bare(match: re.Match[str]) -> str:
            pending.append(posixpath.normpath(posixpath.join(posixpath.dirname(importer), match[2])))
            return f'{match[1]}"{pending[-1]}";'

        return _IMPORT.sub(bare, _asset(importer))

    while pending:
        if (name := pending.pop()) not in found:
            found[name] = _data_url("text/javascript", respelled(name))
    return found


def _data_url(media_type: str, text: str) -> str:
    return f"data:{media_type};charset=utf-8;base64,{base64.b64encode(text.encode()).decode()}"


def page(title: str, summary: str, sections: Iterable[Section], notices: Sequence[str], text: str) -> bytes:
    """`text` is the report in the text format, which shows where scripts are blocked."""
    sources = _Sources()
    report: Json = {"title": title, "summary": summary, "notices": notices, "runs": [*map(sources.section, sections)]}
    report["sources"] = {tab: {"label": label, "text": whole} for (label, whole), tab in sources.ids.items()}
    filled = Template(_asset("results/page.html")).substitute(
        nonce=secrets.token_urlsafe(18),
        title=html.escape(title),
        icon=_data_url("image/svg+xml", _asset("icon.svg")),
        styles="\n".join(_asset(f"{name}.css") for name in _STYLES),
        modules=orjson.dumps({"imports": _modules()}).decode(),
        # No text may end the script element that holds it.
        report=orjson.dumps(report).decode().replace("<", "\\u003c"),
        text=html.escape(text),
        licences=html.escape(_asset("vendor/LICENSES.txt")),
    )
    return filled.encode()
