"""The bodies of `fencepost check` and `fencepost init`. Each returns its exit code."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from app import files
from app.cli.check import starter
from app.cli.check.cases import CLEAN, COULD_NOT_RUN, Case, exit_code
from app.cli.check.formats import documents, text
from app.cli.check.known import baselined
from app.cli.check.progress import Progress
from app.cli.check.runner import Checker
from app.cli.output import STDOUT, has_colour, say, writing
from app.cli.report.baseline import notices_text
from app.cli.report.options import ReportOptions
from app.cli.report.words import inert
from app.sources import File, Sources
from schemas.errors import Refusal


def check(checker: Checker, paths: Sequence[Path], options: ReportOptions) -> int:
    """Checks every file. With an `output` file, the report goes there and stdout gets the text format."""
    baseline = options.prepare(paths, "to be checked")
    # A pattern such as *.json may match the baseline too.
    if not (paths := [path for path in paths if not options.is_baseline(path)]):
        raise Refusal.of("invalid_request", "the only file to check is the baseline itself")
    streams = options.form == "text" or options.output is not None
    progress, results = Progress(len(paths), streams), []
    style, errors = text.TextReport(has_colour(sys.stdout)), text.TextReport(has_colour(sys.stderr))
    try:
        for number, path in enumerate(paths, 1):
            progress.show(number, files.shown(path))
            for found in checker.check(path, progress.searching):
                results.append(result := baselined(baseline, found) if baseline else found)
                with progress.hidden():
                    if streams:
                        say(sys.stdout, style.report(result))
                    elif result.problems:
                        say(sys.stderr, errors.diagnostics(result))
    finally:
        progress.clear()
    compared = baseline.finish() if baseline else None
    if streams:
        say(sys.stdout, text.ending(results, compared))
    else:
        say(sys.stderr, notices_text(compared))
        with writing(STDOUT):
            say(sys.stdout, documents.BY_FORMAT[options.form](results, compared))
    if options.output:
        options.write(documents.BY_FORMAT[options.form](results, compared))
    return exit_code(results)


def init(
    checker: Checker,
    source: Path,
    *,
    kernel: str | None,
    options: list[str],
    include_dirs: list[Path],
    output: Path | None,
    force: bool,
) -> int:
    case = Case(source, body={"kernel": kernel, "options": options})
    try:
        main = File(files.read_text(source), source)
        for folder in include_dirs:
            if not files.is_folder(folder):
                raise files.fault(folder, "-I names this, but it is no folder")
        case.sources[None] = Sources(main, {}, source.parent, include_dirs)
        launches = _launches(checker, case)
    except Refusal as refusal:
        say(sys.stderr, text.TextReport(has_colour(sys.stderr)).diagnostics(checker.refused(case, refusal)))
        return COULD_NOT_RUN
    output = output or source.with_suffix(".json")
    home = os.path.realpath(output.parent)
    body: starter.Body = {"source_file": os.path.relpath(source.parent.resolve() / source.name, home)}
    body |= {"include_dirs": [os.path.relpath(each.resolve(), home) for each in include_dirs]} if include_dirs else {}
    body |= {"options": options} if options else {}
    body |= launches[0] if len(launches) == 1 else {"cases": [{"name": each["kernel"], **each} for each in launches]}
    if output == STDOUT:
        say(sys.stdout, starter.spell(body) + "\n")
        return CLEAN
    if os.path.realpath(output) == os.path.realpath(source):
        raise files.fault(output, "is the source itself; name another file with --output")
    with writing(output), output.open("w" if force else "x", encoding="utf-8") as file:
        file.write(starter.spell(body) + "\n")
    name = inert(files.shown(output))
    say(sys.stdout, f"Wrote {name}. Its sizes and values are guesses: edit them, then run `fencepost check {name}`.\n")
    return CLEAN


def _launches(checker: Checker, case: Case) -> list[starter.Body]:
    """A launch for each kernel. One that no request can launch is left out, unless that leaves none."""
    launches, problems = [], []
    for signature in checker.signatures(case):
        try:
            launches.append(starter.launch(signature))
        except Refusal as refusal:
            problems += refusal.problems
    if not launches:
        raise Refusal(problems)
    for problem in problems:
        say(sys.stderr, inert(f"{files.shown(case.path)}: warning: {problem.message}; it is left out") + "\n")
    return launches
