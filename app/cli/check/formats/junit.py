"""JUnit XML: a suite for each file, and a test for each of its cases."""

import itertools
from xml.etree.ElementTree import Element, SubElement

from app import files
from app.cli.check.cases import CLEAN, COULD_NOT_RUN, CaseResult
from app.cli.check.formats import text
from app.cli.report.junit import document
from app.cli.report.words import inert
from schemas.baseline import BaselineReport


def report(results: list[CaseResult], baseline: BaselineReport | None = None) -> bytes:
    root = Element("testsuites", _totals("fencepost", results))
    for path, group in itertools.groupby(results, lambda result: result.path):
        cases = list(group)
        suite = SubElement(root, "testsuite", _totals(inert(files.shown(path)), cases))
        suite.extend(map(_test, cases))
    return document(root, baseline)


def _totals(name: str, results: list[CaseResult]) -> dict[str, str]:
    codes = [result.exit_code for result in results]
    return {
        "name": name,
        "tests": str(len(codes)),
        "failures": str(len(codes) - codes.count(CLEAN) - codes.count(COULD_NOT_RUN)),
        "errors": str(codes.count(COULD_NOT_RUN)),
        "skipped": "0",
        "time": f"{sum(result.seconds for result in results):.3f}",
    }


def _test(result: CaseResult) -> Element:
    """A case's element. An incomplete run fails, since CI servers count a skipped test as passed."""
    file = inert(files.shown(result.path))
    name = inert(result.case) if result.case else file
    test = Element("testcase", name=name, classname=file, file=file, time=f"{result.seconds:.3f}")
    said, output = text.TextReport().diagnostics(result), text.printed(result)
    if result.exit_code == CLEAN:
        output = said + output
    elif result.problems:
        problem = result.problems[0]
        SubElement(test, "error", type=problem.code, message=inert(problem.message)).text = said
    else:
        SubElement(test, "failure", type=result.status, message=inert(text.status_line(result))).text = said
    if output:
        SubElement(test, "system-out").text = output
    return test
