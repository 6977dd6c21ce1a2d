"""The audit: does every access in a final text depend on a check of that very access?

It shares no code and no tree with the rewriter. Outside the run-time library's `__fp_` functions it establishes:

- Each subscript of a declared array or of a vector is a constant in range, or has been compared, unsigned, with an
  extent no greater than the declared one. A struct's trailing array is bounded by the next rule alone.
- Each load, store, struct copy, atomic and memory built-in through a pointer runs only if `__fp_allows` has passed for
  the same address and size, for a write if it is one, and with that pointer's alignment. An element of an async copy
  has `__fp_allows_copy` and an index below the count. Addresses are compared as polynomials over variables that are
  never assigned and whose address is never taken, so nothing can change between the check and the access.
- So does each copy by a tensor-core intrinsic. Its reads may instead be given the check's verdict as `wanted`.
- Each image access runs only if a pixel check has passed for the same coordinates and that image's own extent.
- At `full`, each access through a pointer, to global or local memory, or with a computed subscript, also runs only if
  `__fp_touch` has passed for the same bytes of the same object. `__fp_admit` stands for it and `__fp_allows` at once.
- Any other syntax, and any other built-in that takes a pointer or an image, is a violation.

It reads the text that has every check. The first pass of `bounds` leaves out those that are proved or lifted, and
`tests/checker/analysis` is the check on that.

It does not establish that the run-time library is right, or is called rightly where it touches memory by itself
(`__fp_wipe`, `__fp_clear`); that the object given to a check is the one that the pointer came from, or a sampler's mode
its own; that a refusal is reported, or under the right site; that barriers are uniform or predicated; that reads of
unwritten private variables are noticed; that `printf` has the arguments that its format needs; that no jump passes by
an initialiser; that `__fp_zero` is 0; or that the driver compiles the text as clang reads it, for a 64-bit device.
"""

import re
from dataclasses import dataclass

from clang.cindex import CursorKind, TypeKind

from tests.audit.syntax import Text, Unreadable
from tests.audit.terms import is_a, plus, times
from tests.audit.walk import OWN, Walk

_VECTOR = re.compile(r"v(load|store)(a?)(?:_half)?(\d*)(?:_rt.)?")
_ATOMIC = re.compile(r"atom(ic)?_(?!work_item_fence)\w+")
_SECOND_RESULT = ("fract", "frexp", "lgamma_r", "modf", "remquo", "sincos")
_HARMLESS = re.compile(r"prefetch|get_fence|to_(global|local|private)|printf|get_image_\w+")
_IMAGE = re.compile(r"(read|write)_image(f|h|i|ui)")
_LIBRARY_STATE = (f"{OWN}c", f"{OWN}passed")


@dataclass(frozen=True)
class Excused:
    """What a reply has owned up to in `not_checked`."""

    built_ins: frozenset = frozenset()
    program_scope_variables: bool = False


NOTHING = Excused()


@dataclass(frozen=True)
class _Span:
    """Bytes that are reached through a pointer."""

    pointer: tuple
    address: tuple
    size: tuple | int
    alignment: int
    writes: bool


def violations(source, standard, features, full, excused=NOTHING):
    found = []
    try:
        for function in Text(source, standard, features).functions():
            if not function.name.startswith(OWN):
                found += [f"in {function.name}, {each}" for each in _function(Walk(function), full, excused)]
    except Unreadable as error:
        found.append(str(error))
    return found


def _function(walk, full, excused):
    for access in walk.accesses:
        if lacks := _Checks(walk.values, access.conditions, full, excused).lacked_by_access(access):
            yield f"`{access.node}` lacks {lacks}"
    for call in walk.calls:
        if lacks := _Checks(walk.values, call.conditions, full, excused).lacked_by_call(call):
            yield f"`{call.node}` lacks {lacks}"


def _implied(name, *arguments):
    """The checks that have passed if this call has."""
    if name != f"{OWN}admit":
        return [(name, *arguments)]
    context, site, *members, start, elements, stride, size, misalignment, writes, value = arguments
    origin = members[0][1] if is_a(members[0], "member") else None
    if members != [("member", origin, each) for each in ("size", "start", "readable", "writable", "id", "skew")]:
        return []
    offset = plus(start, times(elements, stride))
    return [
        (f"{OWN}allows", origin, offset, size, misalignment, writes),
        (f"{OWN}touch", context, site, ("member", origin, "id"), offset, size, value),
    ]


class _Checks:
    """Those that have passed wherever one access runs. Each `lacked_by` method says what is missing, or gives None."""

    def __init__(self, values, conditions, full, excused):
        self._values, self._conditions, self._full, self._excused = values, conditions, full, excused
        self._equal, self._constant = values.equal, values.constant

    def _truths(self):
        for condition in self._conditions:
            if id(condition) not in self._values.skipped:
                yield from self._values.truths(condition)

    def _passed(self, name):
        calls = (check for each in self._truths() if is_a(each, "call") for check in _implied(*each[1:]))
        return [each[1:] for each in calls if each[0] == OWN + name]

    def _is_below(self, index, extent):
        compared = [each[2] for each in self._truths() if is_a(each, "below") and self._equal(each[1], index)]
        if not isinstance(extent, int):
            return any(self._equal(limit, extent) for limit in compared)
        limits = map(self._constant, [plus(index, 1), *compared])
        return any(limit is not None and 0 < limit <= extent for limit in limits)

    def _lacked_by_bounds(self, bounds):
        return next((f"a comparison with {n}" for index, n in bounds if not self._is_below(index, n)), None)

    def lacked_by_access(self, access):
        place = access.place
        if self._is_library_state(place):
            return None
        if lacks := self._lacked_by_bounds(place.bounds):
            return lacks
        origins, pointee = None, place.pointee
        if pointee and not self._is_whole_variable(place.pointer, pointee.address, pointee.type.size):
            span = _Span(place.pointer, place.address, place.type.size, pointee.type.alignment, access.writes)
            if not (origins := self._allowing(span) + self._copying(span)):
                return "a check of its address, size and alignment"
        elif not self._is_watched(place):
            return None
        return self._lacked_by_shadow(origins, *self._named_bytes(place))

    def _is_library_state(self, place):
        return is_a(place.pointer, "variable") and place.pointer[1].name in _LIBRARY_STATE

    def _is_whole_variable(self, pointer, address, size):
        """The rewriter's own scratch values, parameters and literals, which it reaches by address."""
        is_own = is_a(pointer, "variable") and pointer[1].name.startswith(f"{OWN}t")
        given = self._values.initialiser(pointer) if is_own else pointer
        if not is_a(given, "element") or (whole := given[2]).pointer is not None or whole.bounds:
            return False
        # A parameter that is written as an array is a pointer.
        is_parameter = whole.variable and whole.variable.kind == CursorKind.PARM_DECL
        room = 8 if is_parameter and whole.type.is_array else whole.type.size
        return not self._is_shared(whole) and self._equal(address, pointer) and isinstance(size, int) and size <= room

    def _is_shared(self, place):
        space = place.variable and place.variable.space
        return space == "local" or (space == "global" and not self._excused.program_scope_variables)

    def _is_watched(self, place):
        return self._is_shared(place) or any(self._constant(index) is None for index, _ in place.bounds)

    def _named_bytes(self, place):
        """The lanes of a vector that are named are all that the shadow may be told of."""
        if place.lanes is None and place.lane_index is None:
            return place.address, place.type.size
        width, lanes = place.type.element.size, place.lanes or tuple(range(place.type.length))
        if place.lane_index is None:
            return plus(place.address, width * min(lanes)), width * (max(lanes) - min(lanes) + 1)
        lane = place.lane_index
        if lanes != tuple(range(len(lanes))):
            digits = sum(each << 4 * at for at, each in enumerate(lanes))
            lane = ("both", ("operation", ">>", digits, times(4, lane)), 15)
        return plus(place.address, times(width, lane)), width

    def _is_at(self, origin, offset, address):
        return self._equal(plus(("member", origin, "base"), offset), address)

    def _allowing(self, span):
        """The objects whose checks cover the span."""
        return [
            origin
            for origin, offset, size, misalignment, writes in self._passed("allows")
            if self._is_at(origin, offset, span.address)
            and self._equal(size, span.size)
            and (self._constant(writes) or not span.writes)
            and is_a(misalignment, "call")
            and misalignment[1] == f"{OWN}misalignment"
            and self._equal(misalignment[2], ("member", origin, "skew"))
            and self._is_at(origin, misalignment[3], span.pointer)
            and self._constant(misalignment[4]) in (span.alignment, *self._block_alignments(span))
        ]

    def _block_alignments(self, span):
        """A block read or write is made of plain accesses, but its pointer has to be aligned further."""
        return [each for each in (4, 16) if each >= span.alignment] if self._passed("enter_block") else []

    def _copying(self, span):
        counters = [each[1] for each in self._truths() if is_a(each, "below")]
        return [
            origin
            for _, _, origin, offset, count, stride, size, writes in self._passed("allows_copy")
            for counter in counters
            if self._is_below(counter, plus(count))
            and self._is_at(origin, plus(offset, times(counter, stride, size)), span.address)
            and self._equal(size, span.size)
            and (self._constant(writes) or not span.writes)
        ]

    def _lacked_by_shadow(self, origins, address, size):
        touched = not self._full or any(
            is_a(number, "member")
            and number[2] == "id"
            and (origins is None or any(self._equal(number[1], origin) for origin in origins))
            and self._is_at(number[1], offset, address)
            and self._equal(length, size)
            for _, _, number, offset, length, _ in self._passed("touch")
        )
        return None if touched else "a touch of its bytes"

    def _lacked_by_span(self, span):
        if self._is_whole_variable(span.pointer, span.address, span.size):
            return None
        if not (origins := self._allowing(span)):
            return "a check of its address, size and alignment"
        return self._lacked_by_shadow(origins, span.address, span.size)

    def lacked_by_call(self, call):
        name, terms = call.name, [term for term, _ in call.arguments]
        if name == f"{OWN}wait":
            return self._lacked_by_wait(*call.arguments[2:])
        if name == f"{OWN}warp_load":
            return self._lacked_by_chunk(terms[0], False, terms[1])
        if name == f"{OWN}stream_copy":
            return self._lacked_by_chunk(terms[0], True) or self._lacked_by_chunk(terms[1], False, terms[2])
        if name == f"{OWN}warp_group_multiply":
            shares = zip(terms[0:10:2], terms[1:10:2], strict=True)
            return next(
                filter(None, (self._lacked_by_chunk(each, False, wanted, size=64) for each, wanted in shares)), None
            )
        if name.startswith(OWN) or name in self._excused.built_ins or _HARMLESS.fullmatch(name):
            return None
        pointers = [(term, kind.element) for term, kind in call.arguments if kind.is_pointer or kind.is_array]
        if match := _VECTOR.fullmatch(name):
            ((pointer, element),), lanes = pointers, int(match[3] or 1)
            stride = element.size * (4 if match[2] and lanes == 3 else lanes)
            address, alignment = plus(pointer, times(terms[-2], stride)), stride if match[2] else element.size
            return self._lacked_by_span(_Span(pointer, address, lanes * element.size, alignment, match[1] == "store"))
        if _ATOMIC.fullmatch(name) or name in _SECOND_RESULT:
            writes = not name.startswith("atomic_load")
            return next(filter(None, (self._lacked_by_element(*each, writes) for each in pointers)), None)
        if _IMAGE.fullmatch(name):
            return self._lacked_by_pixel(call)
        if name.startswith("intel_sub_group_block_") and not pointers:
            return self._lacked_by_block(*terms[:2])
        handles = any(kind.is_image or kind.kind == TypeKind.PIPE for _, kind in call.arguments)
        return "a rule in the audit" if pointers or handles else None

    def _lacked_by_element(self, pointer, element, writes):
        """Where the pointer is spelled `&a[i][j]`, each subscript must be in its dimension too."""
        spelled = self._values.initialiser(pointer)
        subscripted = is_a(spelled, "element") and spelled[2].is_subscripted
        lacks = self._lacked_by_bounds(spelled[2].bounds) if subscripted else None
        return lacks or self._lacked_by_span(_Span(pointer, pointer, element.size, element.size, writes))

    def _lacked_by_chunk(self, pointer, writes, *wanted, size=16):
        """An intrinsic moves aligned bytes, and reads them only if it is told that they are wanted."""
        checks = _Checks(self._values, (*self._conditions, *wanted), self._full, self._excused)
        return checks._lacked_by_span(_Span(pointer, pointer, size, size, writes))

    def _lacked_by_wait(self, counted, listed):
        """The library reads the list of events, and is given a count of 0 where it may not."""
        (count, _), (events, kind) = counted, listed
        count = count[2] if is_a(count, "converted") else count
        if not is_a(count, "choice") or count[3] != 0:
            return "a count that depends on a check"
        checks = _Checks(self._values, (*self._conditions, count[1]), self._full, self._excused)
        sizes = (times(each, kind.element.size) for each in (count[2], ("converted", TypeKind.UINT, count[2])))
        lacks = [checks._lacked_by_span(_Span(events, events, size, kind.element.size, False)) for size in sizes]
        return lacks[0] if all(lacks) else None

    def _lacked_by_block(self, image, coordinates):
        extent = ("list", ("call", "get_image_width", image), ("call", "get_image_height", image), 1, 1)
        checks = self._passed("allows_block")
        passed = any(self._equal(each[3], extent) and self._equal(each[4], coordinates) for each in checks)
        return None if passed else "a check of its coordinates"

    def _lacked_by_pixel(self, call):
        (image, kind), *rest = call.arguments
        coordinates, lanes = next(each for each in rest if each[1].kind != TypeKind.OCLSAMPLER)
        axes, is_array = int(re.search(r"(\d)D", kind.kind.name)[1]), "ARRAY" in kind.kind.name
        lengths = [("call", f"get_image_{axis}", image) for axis in ("width", "height", "depth")[:axes]]
        layers = ("converted", TypeKind.INT, ("call", "get_image_array_size", image)) if is_array else 1
        extent = ("list", *[*lengths, 1, 1][:3], layers)
        own = [("lanes", coordinates, lane) for lane in range(3)] if lanes.is_vector else [coordinates]
        # With a sampler, OpenCL clamps an array's layer.
        has_layer = is_array and rest[0][1].kind != TypeKind.OCLSAMPLER
        checked = dict(enumerate(own[:axes])) | ({3: own[axes]} if has_layer else {})
        is_float = (lanes.element if lanes.is_vector else lanes).kind == TypeKind.FLOAT
        check = "writes_pixel" if call.name.startswith("write") else "samples" if is_float else "reads_pixel"
        passed = any(
            self._equal(given, extent)
            and is_a(at, "list")
            and all(self._equal(at[1 + lane], term) for lane, term in checked.items())
            for _, _, _, given, at, _ in self._passed(check)
        )
        return None if passed else "a check of its coordinates"
