"""Preprocesses a program as its driver would, and says what clang needs in order to do the same."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from app.checker import allow_list
from app.checker.dialect import Dialect
from app.checker.frontend import headers, libclang
from app.checker.options import CheckOptions
from app.checker.preprocessor import forecast
from app.checker.preprocessor.directives import Preprocessor
from app.checker.preprocessor.questions import Answer, DriverMacros, Question
from app.checker.preprocessor.tokens import Location, Token, split_lines
from schemas.build_options import read_options
from schemas.errors import Refusal
from schemas.plan import Program

# The tokens that macros and repeated inclusions make in about half a second.
_FORECAST_AFTER = 100_000
_CONDITION = re.compile(r"(?:el)?if\b")
_RESERVED = ("__", "cl_")


@dataclass(frozen=True)
class Preprocessed:
    """A program's tokens after preprocessing."""

    tokens: list[Token]
    # The original files for clang, and the directives that must come before them.
    files: dict[str, str]
    directives: tuple[str, ...]
    # With no driver to ask: the names that the result depends on, each where it is first used.
    assumed: dict[str, Location]


def preprocess(program: Program, dialect: Dialect) -> Preprocessed:
    """One pass finds all its questions, so most sources take one pass and at most one build of the driver's."""
    answers: dict[Question, Answer] = {Question(name): value for name, value in dialect.macros}
    while True:
        driver = _driver_macros(dialect, answers)
        preprocessor = Preprocessor(driver.macros, dict(program.headers), program.max_tokens, driver)
        try:
            tokens = _run(preprocessor, program, dialect, answers)
        except Refusal as refusal:
            # An #error may stand in a branch that the driver does not take.
            if _is_settled(driver, program, dialect, answers):
                raise (refusal if dialect.ask else _with_assumptions(refusal, driver, program)) from None
        else:
            if _is_settled(driver, program, dialect, answers):
                break
    directives = (*driver.directives(dict(dialect.macros)), *read_options(program.options).directives)
    assumed = {} if dialect.ask else _assumed(driver, program)
    return Preprocessed(tokens, _for_clang(program, preprocessor), directives, assumed)


def _driver_macros(dialect: Dialect, answers: Mapping[Question, Answer]) -> DriverMacros:
    fixed = {Question(name): value for name, value in libclang.FIXED.items()}
    return DriverMacros(libclang.predefined(dialect.standard).standard, {**answers, **fixed}, headers.declares)


def _run(
    preprocessor: Preprocessor, program: Program, dialect: Dialect, answers: Mapping[Question, Answer]
) -> list[Token]:
    files = [(directive, "options") for directive in read_options(program.options).directives]
    files.append((program.source, program.name))

    def foresee() -> None:
        driver = _driver_macros(dialect, answers)
        if at := forecast.overrun(files, dict(program.headers), driver, program.max_tokens):
            raise preprocessor.budget.refusal(at)

    preprocessor.budget.call_after(_FORECAST_AFTER, foresee)
    return [token for text, name in files for token in preprocessor.run(text, name)]


def _may_be_drivers(name: str, program: Program) -> bool:
    is_asked = name.startswith(_RESERVED) or CheckOptions(origin=program.origin).asks_about_every_macro
    return is_asked and not name.startswith(allow_list.PREFIX)


def _is_settled(driver: DriverMacros, program: Program, dialect: Dialect, answers: dict[Question, Answer]) -> bool:
    """Adds the answers to a pass's open questions, and says whether the pass stands."""
    questions = [question for question in driver.open if _may_be_drivers(question.name, program)]
    if not questions or dialect.ask is None:
        return True
    foreseen = [Question(name) for name in sorted(driver.foreseen) if _may_be_drivers(name, program)]
    answers |= (given := dialect.ask(questions, foreseen))
    return driver.agrees(given)


def _assumed(driver: DriverMacros, program: Program) -> dict[str, Location]:
    asks = CheckOptions(origin=program.origin).asks_about_every_macro
    return {name: at for name, at in driver.used.items() if asks and _may_be_drivers(name, program)}


def _with_assumptions(refusal: Refusal, driver: DriverMacros, program: Program) -> Refusal:
    if refusal.code != "build_failed" or not (names := list(_assumed(driver, program))):
        return refusal
    message = f"{refusal}; there is no device to ask about {', '.join(names[:10])}"
    return Refusal([refusal.problems[0].model_copy(update={"message": message})])


def _for_clang(program: Program, preprocessor: Preprocessor) -> dict[str, str]:
    """A condition that only the driver can evaluate is given its result. Clang ignores the rest of such a line."""
    files = {name: text or " " for name, text in (*program.headers, (program.name, program.source))}
    settled = {at: results for at, results in preprocessor.drivers_conditions.items() if len(results) == 1}
    lines = {file: split_lines(files[file]) for file in {at.file for at in settled}}
    for (file, row, column, _), (holds,) in settled.items():
        line = lines[file][row - 1]
        if word := _CONDITION.match(line, column - 1):
            lines[file][row - 1] = f"{line[: word.end()]}{'def' if holds else 'ndef'} __LINE__ {line[word.end() :]}"
    files |= {file: "\n".join(each) for file, each in lines.items()}
    # Clang finds a file that is not on disk only by its exact spelling.
    return files | {path: f'#include "{libclang.ROOT}{header}"' for path, header in preprocessor.detours.items()}
