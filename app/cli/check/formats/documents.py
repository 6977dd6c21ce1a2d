"""The whole report of `fencepost check`, in each format."""

from collections.abc import Callable, Iterator
from functools import partial

from app.cli.check import places
from app.cli.check.cases import CaseResult, exit_code
from app.cli.check.formats import junit, replies, text
from app.cli.report import html, sarif
from app.cli.report.baseline import notices
from app.cli.report.entries import Entry
from app.files import FileLocation
from schemas.baseline import BaselineReport, Gap
from schemas.kernel import MAIN_FILE
from schemas.search import spell_point


def _alerts(result: CaseResult) -> Iterator[Entry]:
    yield from places.entries(result)
    if result.status == "unchecked":
        gap, place = Gap(reason="no access was checked: checks is off"), FileLocation(result.path)
        yield Entry(gap, gap.reason, place, place, partial(places.of, result, node=None), origin=result.title)


def as_sarif(results: list[CaseResult], baseline: BaselineReport | None = None) -> bytes:
    entries, has_run = (entry for each in results for entry in _alerts(each)), all(e.status != "error" for e in results)
    return sarif.log(entries, list(notices(baseline)), has_run, exit_code(results))


def _section(result: CaseResult) -> html.Section:
    facts = text.facts(result)
    if result.search and result.buffers:
        facts["maps at"] = spell_point(result.search.failures[0].values)
    return html.Section(
        title=result.title,
        status=result.status,
        facts=facts,
        entries=list(places.entries(result)),
        sources=[places.locate(result, MAIN_FILE, node=node) for node in result.files],
        unreached=text.unreached(result),
        buffers=result.buffers,
        produced=result.produced,
        texts={"Printed": text.printed(result)},
    )


def as_html(results: list[CaseResult], baseline: BaselineReport | None = None) -> bytes:
    sections, plain = map(_section, results), text.whole(results, baseline)
    return html.page("fencepost check", text.summary(results), sections, list(notices(baseline)), plain)


BY_FORMAT: dict[str, Callable[[list[CaseResult], BaselineReport | None], bytes]] = {
    "text": lambda results, baseline: text.whole(results, baseline).encode(),
    "json": replies.report,
    "sarif": as_sarif,
    "junit": junit.report,
    "html": as_html,
}
