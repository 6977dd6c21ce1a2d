"""Cuts the weights out of an ONNX file before it is parsed, since each parse would copy them."""

from collections.abc import Callable, Iterator

import onnx

from schemas.base import Content

_LEAST_BYTES = 2**10
# A file with more is left to protobuf, which is far quicker over them.
_MOST_FIELDS = 2**20
_FIXED_WIDTHS, _WITH_LENGTH = {1: 8, 5: 4}, 2


def set_aside(content: Content) -> tuple[Content, dict[int, memoryview]]:
    """The model without its initialisers' large `raw_data`, and views of those by the initialiser's position."""
    splitter = _Splitter()
    try:
        rest = splitter.model(memoryview(content))
    except (IndexError, ValueError):
        return content, {}
    # One view keeps the whole file in memory.
    return (rest, splitter.weights) if 2 * len(rest) < len(content) else (content, {})


class _Splitter:
    """Rewrites a model without large `raw_data`. As in protobuf, a repeated graph adds and repeated data replaces."""

    def __init__(self) -> None:
        self.weights: dict[int, memoryview] = {}
        self._position = self._fields_seen = 0

    def model(self, message: memoryview) -> bytes:
        return self._rewritten(message, onnx.ModelProto.GRAPH_FIELD_NUMBER, self._graph)

    def _graph(self, message: memoryview) -> bytes:
        return self._rewritten(message, onnx.GraphProto.INITIALIZER_FIELD_NUMBER, self._initialiser)

    def _initialiser(self, message: memoryview) -> bytes:
        rest = self._rewritten(message, onnx.TensorProto.RAW_DATA_FIELD_NUMBER, self._raw_data)
        self._position += 1
        return rest

    def _raw_data(self, data: memoryview) -> bytes:
        if len(data) < _LEAST_BYTES:
            self.weights.pop(self._position, None)
            return bytes(data)
        self.weights[self._position] = data
        return b""

    def _rewritten(self, message: memoryview, wanted: int, change: Callable[[memoryview], bytes]) -> bytes:
        pieces: list[Content] = []
        kept_from = 0
        for number, value, place in wire_fields(message):
            self._fields_seen += 1
            if self._fields_seen > _MOST_FIELDS:
                raise ValueError
            if number == wanted and value is not None:
                pieces += [message[kept_from : place.start], encode_field(number, change(value))]
                kept_from = place.stop
        return b"".join([*pieces, message[kept_from:]])


def _varint(message: memoryview, position: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        value |= (message[position] & 0x7F) << shift
        position += 1
        if message[position - 1] < 0x80:
            return value, position
    raise ValueError


def wire_fields(message: memoryview) -> Iterator[tuple[int, memoryview | None, slice]]:
    """Walks protobuf's wire format: each field's number, its bytes if it has a length, and its span."""
    position = 0
    while (first := position) < len(message):
        tag, position = _varint(message, position)
        value = None
        if (form := tag & 7) == 0:
            _, position = _varint(message, position)
        elif form == _WITH_LENGTH:
            length, start = _varint(message, position)
            value, position = message[start : start + length], start + length
        elif form in _FIXED_WIDTHS:
            position += _FIXED_WIDTHS[form]
        if tag < 8 or form not in (0, _WITH_LENGTH, *_FIXED_WIDTHS) or position > len(message):
            raise ValueError
        yield tag >> 3, value, slice(first, position)


def encode_field(number: int, value: bytes) -> bytes:
    head = bytearray()
    for whole in (number << 3 | _WITH_LENGTH, len(value)):
        *low, high = (whole >> shift & 0x7F for shift in range(0, max(whole.bit_length(), 1), 7))
        head.extend([*(each | 0x80 for each in low), high])
    return bytes(head) + value
