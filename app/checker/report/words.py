"""Numbers and names, as messages spell them."""

from collections.abc import Sequence

_IRREGULAR = {"half": "halves", "index": "indices", "copy": "copies", "access": "accesses"}


def _several(noun: str) -> str:
    return _IRREGULAR.get(noun, f"{noun}s")


def plural(count: int, noun: str) -> str:
    return f"{count} {noun if count == 1 else _several(noun)}"


def span(noun: str, first: int, last: int) -> str:
    return f"{noun} {first}" if first == last else f"{_several(noun)} {first} to {last}"


def listed(items: Sequence[str]) -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}"
