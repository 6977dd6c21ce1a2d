"""Puts together the parts of the run-time library that one build needs."""

from collections.abc import Mapping
from enum import Enum
from functools import cache, lru_cache
from importlib.resources import files

from app.checker.abi import labels, log, padding, records, samplers, screen, shadow, sites
from app.checker.preprocessor.directives import Preprocessor
from app.checker.preprocessor.tokens import Token, lex

_ENUMERATIONS: dict[str, type[Enum]] = {
    "FAULT": records.Fault,
    "FLAG": records.Flag,
    "TRAIT": records.Trait,
    "ACCESS": sites.Access,
    "BYTE": padding.Byte,
    "CELL": shadow.Cell,
    "STORAGE": shadow.Storage,
    "SLOT": shadow.Slot,
    "READING": labels.Reading,
    "ADDRESS": samplers.Address,
    "OP": log.Op,
    "REACH": log.Reach,
}
_CONSTANTS = {
    "NOTHING": sites.NOTHING,
    "ANYTHING": sites.ANYTHING,
    "FIRST_OBJECT": sites.FIRST_OBJECT,
    "RECORDS": records.CAPACITY,
    "VALUE_WORDS": records.VALUE_WORDS,
    "FAULT_LIMIT": records.FAULT_LIMIT,
    "MIX_FACTOR": f"{records.MIX_FACTOR}ul",
    "GROUP_BITS": records.GROUP_BITS,
    "WARP": records.WARP,
    "LOG_LOCKS": log.LOCKS,
    "LOG_TURNS": log.TURNS,
    "SCOPE_SHIFT": log.SCOPE_SHIFT,
    "WATCHED_SHIFT": log.WATCHED_SHIFT,
    "DOUBTFUL_SHIFT": log.DOUBTFUL_SHIFT,
    "MOST_COPIES": shadow.MOST_COPIES,
    "SCREEN_OWNER_SHIFT": screen.OWNER_SHIFT,
    "SCREEN_ALL_UNSET": screen.ALL_UNSET,
    "SCREEN_OWNED": screen.OWNED,
    "PIXEL_BYTES": shadow.PIXEL_BYTES,
    "LABEL_BITS": labels.LABEL_BITS,
    "PIXEL_SLOT": labels.PIXEL_SLOT,
    "FIRST_LOADED": labels.FIRST_LOADED,
    "SAMPLER_NORMALIZED": samplers.NORMALIZED,
    "SAMPLER_LINEAR": samplers.LINEAR,
    "SAMPLER_ADDRESSING_SHIFT": samplers.ADDRESSING_SHIFT,
    **{
        f"{prefix}_{name}": member.value
        for prefix, enumeration in _ENUMERATIONS.items()
        for name, member in enumeration.__members__.items()
    },
}


def mark(macros: Mapping[str, object]) -> str:
    return _expand(("mark.cl",), tuple(macros.items()))


def checks(macros: Mapping[str, object]) -> str:
    """It needs the enumerators `__fp_IDS`, `__fp_SITES` and their like in front of it."""
    parts = ["mark.cl", *(["log_state.cl"] if macros["LOGS"] else []), "context.cl", "bounds.cl"]
    parts += ["arithmetic.cl"] if macros["OPERATIONS"] else []
    parts += ["restrict.cl"] if macros["RESTRICTED"] else []
    parts += ["cells.cl", "races.cl", *(["log.cl"] if macros["LOGS"] else []), "shadow.cl"] if macros["FULL"] else []
    parts += ["screen.cl"] if macros["SCREEN"] else []
    parts += ["labels.cl"] if macros["FOLLOW"] else []
    parts += ["groups.cl"] if macros["VOTES"] else []
    parts += ["images.cl"] if macros["IMAGES"] else []
    parts += ["blocks.cl"] if macros["BLOCKS"] else []
    return _expand(tuple(parts), tuple(macros.items()))


@cache
def _lexed(part: str) -> list[list[Token]]:
    return lex(files("app.checker.devicelib").joinpath(part).read_text("utf-8"), part)


@lru_cache(maxsize=64)
def _expand(parts: tuple[str, ...], macros: tuple[tuple[str, object], ...]) -> str:
    definitions = "".join(f"#define {name} {value}\n" for name, value in (*_CONSTANTS.items(), *macros))
    lines = [*lex(definitions, "runtime"), *(line for part in parts for line in _lexed(part))]
    tokens = Preprocessor({}, {}).run_lexed(lines)
    return " ".join(f"\n{token.text}\n" if token.kind == "pragma" else token.text for token in tokens) + "\n"
