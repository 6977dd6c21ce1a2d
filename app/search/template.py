"""A kernel's request with expressions in it, which gives the plain request of any point."""

import base64
import copy
import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import orjson

from app.search.expressions import Expression
from app.search.space import Point, Space
from schemas.errors import Loc, Problem, Refusal, spell_loc
from schemas.kernel import KernelRequest
from schemas.search import spell_point
from schemas.values import NON_FINITE, Decoded, LazyList

Body = dict[str, Any]
_Schema = dict[str, Any]

_BRACES = re.compile(r"\{([^\s{};][^{};]*)\}")
_HAS_NAME = re.compile(r"(?<![\w.])[A-Za-z_]")
_MOST_EXPRESSIONS = 4096
_MOST_NAMED = 6
# A launch may be refused under one of these keys for what another holds.
_RANGE = ("global_size", "local_size", "global_offset", "sub_group_size")


@dataclass(frozen=True)
class _Slot:
    """A string of the body that differs by point: one expression, or an option's text with expressions in it."""

    loc: Loc
    content: Expression | list[str | Expression]


class Template:
    """Its constructor raises a Refusal for a bad expression."""

    def __init__(self, body: Body, space: Space) -> None:
        self._body, self._space = body, space
        schema = _request_schema()
        self._slots = list(itertools.islice(self._find(body, (), [schema]), _MOST_EXPRESSIONS + 1))
        parts = (each.content if isinstance(each.content, list) else [each.content] for each in self._slots)
        self.expressions = [part for some in parts for part in some if isinstance(part, Expression)]
        if len(self.expressions) > _MOST_EXPRESSIONS:
            raise Refusal.of("limit_exceeded", f"the request has more than {_MOST_EXPRESSIONS:,} expressions")

    def at(self, point: Point) -> Body:
        """The body to parse. Raises a Refusal if an expression has no value there."""
        return self._filled(self._body, point)

    def as_json(self, point: Point) -> Body:
        """The same, with its long values as JSON has them."""
        return self._filled(self._plain, point)

    @cached_property
    def json_bytes(self) -> int:
        return len(orjson.dumps(self._plain))

    def blame(self, refusal: Refusal, point: Point) -> Refusal:
        """The refusal of a point's request, with that point and the expressions that led to it."""
        scope, place = self._space.scope(point), spell_point(self._space.values(point))

        def blamed(problem: Problem) -> Problem:
            named = [
                f"{spell_loc(each.loc)} is {each.text!r} = {each(scope)}"
                for each in self._behind(problem)[:_MOST_NAMED]
            ]
            causes = f", where {', '.join(named)}" if named else ""
            return problem.model_copy(update={"message": f"{problem.message}; at {place}{causes}"})

        return Refusal([blamed(problem) for problem in refusal.problems])

    def _behind(self, problem: Problem) -> list[Expression]:
        """The expressions nearest to a problem's place."""
        loc = ("options",) if problem.code == "build_failed" else problem.loc
        if loc and loc[0] in _RANGE:
            return [each for each in self.expressions if each.loc[0] in _RANGE]
        if loc[:1] == ("args",) and len(loc) > 1 and isinstance(loc[1], str):
            names = [each.get("name") for each in self._body["args"]]
            loc = ("args", names.index(loc[1]) if loc[1] in names else -1, *loc[2:])
        for length in range(len(loc), min(len(loc), 2) - 1, -1):
            if found := [each for each in self.expressions if each.loc[:length] == loc[:length]]:
                return found
        return []

    @cached_property
    def _plain(self) -> Body:
        plain: Body = _unfolded(self._body)
        return plain

    def _filled(self, body: Body, point: Point) -> Body:
        """Copies only the lists and objects that hold an expression."""
        scope, copies = self._space.scope(point), dict[Loc, Any]({(): dict(body)})
        for slot in self._slots:
            for length in range(1, len(slot.loc)):
                if (path := slot.loc[:length]) not in copies:
                    holder = copies[path[:-1]]
                    holder[path[-1]] = copies[path] = copy.copy(holder[path[-1]])
            value: int | str
            if isinstance(slot.content, Expression):
                value = self._space.evaluate(slot.content, scope)
            else:
                parts = (each if isinstance(each, str) else self._space.evaluate(each, scope) for each in slot.content)
                value = "".join(map(str, parts))
            copies[slot.loc[:-1]][slot.loc[-1]] = value
        filled: Body = copies[()]
        return filled

    def _find(self, value: Any, loc: Loc, schemas: list[_Schema]) -> Iterator[_Slot]:
        """A string is an expression wherever the request's schema takes a number, so new fields need no code here."""
        forms = [form for schema in schemas for form in _forms(schema)]
        if isinstance(value, dict | list):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                if isinstance(item, str | dict | list):
                    yield from self._find(item, (*loc, key), [each for form in forms for each in _inside(form, key)])
        elif loc[0] == "options":
            if len(parts := list(self._split(value, loc))) > 1:
                yield _Slot(loc, parts)
        elif value not in NON_FINITE and any(map(_takes_numbers, forms)):
            yield _Slot(loc, Expression.parse(value, loc, self._space.known))

    def _split(self, option: str, loc: Loc) -> Iterator[str | Expression]:
        """Braces that hold a list, or no name, are C's own: `-DTAPS={1,2,1}`."""
        position = 0
        for braces in _BRACES.finditer(option):
            text = braces[1]
            outside = text[: text.index("(")] + text[text.rindex(")") :] if "(" in text and ")" in text else text
            if _HAS_NAME.search(text) and "," not in outside:
                yield from (option[position : braces.start()], Expression.parse(text, loc, self._space.known))
                position = braces.end()
        yield option[position:]


@cache
def _request_schema() -> _Schema:
    return KernelRequest.model_json_schema()


def _forms(schema: _Schema) -> Iterator[_Schema]:
    """The alternatives of a JSON schema, with references followed."""
    if "$ref" in schema:
        yield from _forms(_request_schema()["$defs"][schema["$ref"].rpartition("/")[2]])
    elif alternatives := schema.get("anyOf") or schema.get("oneOf"):
        for alternative in alternatives:
            yield from _forms(alternative)
    else:
        yield schema


def _types(form: _Schema) -> list[str]:
    types = form.get("type", ["number", "array", "object"])
    return [types] if isinstance(types, str) else list(types)


def _takes_numbers(form: _Schema) -> bool:
    return not {"integer", "number"}.isdisjoint(_types(form))


def _inside(form: _Schema, key: str | int) -> Iterator[_Schema]:
    if isinstance(key, int):
        inner = form.get("items", {}) if "array" in _types(form) else False
    else:
        inner = "object" in _types(form) and form.get("properties", {}).get(key, form.get("additionalProperties", {}))
    if inner is not False:
        yield {} if inner is True else inner


def _unfolded(value: Any) -> Any:
    """With plain lists and strings in place of what the reader of a body left packed."""
    if isinstance(value, Decoded):
        return base64.b64encode(value.raw).decode()
    if isinstance(value, LazyList):
        shape = value.shape()
        nested: list[Any] = list(itertools.chain.from_iterable(value.pieces(shape)))
        for axis in range(len(shape) - 1, 0, -1):
            nested = [nested[at * shape[axis] : (at + 1) * shape[axis]] for at in range(math.prod(shape[:axis]))]
        return nested
    if isinstance(value, dict):
        return {key: _unfolded(item) for key, item in value.items()}
    return [_unfolded(item) for item in value] if isinstance(value, list) else value
