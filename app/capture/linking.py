"""Makes the one `Program` that the checker reads out of a build's translation units."""

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from app.capture.programs import TranslationUnit, Unchecked
from app.checker.dialect import Dialect
from app.checker.frontend.preprocessing import preprocess
from app.checker.preprocessor.tokens import Location
from schemas.build_options import UNIFORM_GROUPS, Options, read_options
from schemas.plan import Program

_DEFINED = re.compile(r"#define (\w+)")


@dataclass(frozen=True, eq=False)
class Source:
    """A program, and the path of each of its headers that is a file."""

    program: Program
    paths: Mapping[str, Path]

    def text(self, name: str) -> str:
        return dict(self.program.headers).get(name, self.program.source)


def _loaded(unit: TranslationUnit, standard: str, read: Callable[[Program], object]) -> Source:
    """`read` shows which headers macros name."""
    options = (f"-cl-std={standard}", *unit.options)
    try:
        read_options(options)
    except ValueError as error:
        cause = str(error).partition(";")[0].replace("is not an allowed", "is an unknown")
        raise Unchecked(f"the checker cannot tell what its options mean: {cause}") from None

    def program(texts: dict[str, Any]) -> Program:
        read(made := Program(source=texts["source"], headers=texts["headers"].items(), options=options, origin="host"))
        return made

    sources = unit.sources()
    found = sources.submit(program)
    return Source(found, {name: file.path for name, file in sources.files.items() if file.path} | dict(unit.paths))


def combine(
    units: Sequence[TranslationUnit],
    standard: str,
    dialect_of: Callable[[Options], Dialect],
    parse: Callable[[Program], object],
) -> Source:
    """`standard` is the driver's default. Raises Unchecked or a Refusal.

    Several units are included one after another. That is the same as linking them only if no macro of one changes
    another, so their tokens are compared. A name that two of them declare differently fails to parse.
    """
    if len(units) == 1:
        return _loaded(units[0], standard, parse)

    def tokens(program: Program) -> set[tuple[Location, tuple[str, ...]]]:
        found = preprocess(program, dialect_of(read_options(program.options))).tokens
        return {(at, tuple(each.text for each in run)) for at, run in itertools.groupby(found, lambda each: each.at)}

    sources = [_loaded(unit, standard, tokens) for unit in units]
    parts = [each.program.model_copy(update={"name": f"source {n}"}) for n, each in enumerate(sources, 1)]
    options = [read_options(part.options) for part in parts]
    lines: list[str] = []
    for part, own in zip(parts, options, strict=True):
        defined = _DEFINED.findall("\n".join(own.directives))
        lines += [*own.directives, f'#include "{part.name}"', *(f"#undef {name}" for name in defined)]
    headers = {name: text for part in parts for name, text in (*part.headers, (part.name, part.source))}
    latest = max(each.standard for each in options)
    flags = set.intersection(*(set(each.flags) for each in options))
    if any(each.uniform_groups or each.standard < "CL2.0" for each in options):
        flags.add(UNIFORM_GROUPS)
    whole = Program(
        source="\n".join(lines),
        headers=tuple(headers.items()),
        options=(f"-cl-std={latest}", *sorted(flags)),
        origin="host",
    )
    if tokens(whole) != set.union(*map(tokens, parts)):
        raise Unchecked("it is linked from sources that give one macro, or one header, different meanings")
    return Source(whole, {name: path for each in sources for name, path in each.paths.items()})
