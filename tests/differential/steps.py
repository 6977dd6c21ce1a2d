"""What a generated kernel is made of. Each step is right, unless it is given one of its faults to plant."""

from typing import NamedTuple

from tests.differential import accesses
from tests.differential.accesses import Array
from tests.differential.kernel import RECORD_BYTES

READ, WRITE, MISALIGNED, INPUT = "out_of_bounds_read", "out_of_bounds_write", "misaligned_access", "write_to_input"
UNSET, RACE, DIVERGENCE = "uninitialized_read", "data_race", "barrier_divergence"
UNWAITED, UNWRITTEN = "unwaited_copy", "unwritten_output"


class Fault(NamedTuple):
    kind: str
    space: str | None


# Each step, and the faults that it can plant.
STEPS = {}


def step(*faults):
    def register(function):
        STEPS[function] = [Fault(kind, space) for kind, *spaces in faults for space in spaces or [None]]
        return function

    return register


def _index(k, size, strays):
    return k.stray(k.index(size), size) if strays else k.index(size)


def _read_anywhere(k, array, strays):
    form = accesses.shape(k, array)
    with k.control():
        accesses.read(k, array, form, _index(k, form.places(array.size), strays), strays)


@step((READ, "global", "constant"))
def look_up(k, kind, space):
    space = space or k.chance.choice(["global", "constant"])
    _read_anywhere(k, accesses.input_array(k, space, k.chance.randint(1, 40)), kind == READ)


@step((MISALIGNED, "global", "constant", "local", "private"))
def unpack(k, kind, space):
    """Words at byte offsets. They are only ever written as words or bytes, so no aliasing rule is broken."""
    space = space or k.chance.choice(["global", "constant", "private"])
    if space == "private":
        array = accesses.private_array(k, 8, " = {acc, id, 3, me}")
    elif space == "local":
        array = accesses.local_array(k, 8 * k.group_items)
        _fill(k, array, "me * 8", 8)
        k.barrier(space)
    else:
        array = accesses.input_array(k, space, 8)
    element, alignment = k.chance.choice([("uint", 4)] + [("uint2", 8), ("uint4", 16)] * ("pool" not in array.name))
    offset = f"{alignment} * (me % {16 // alignment})"
    offset += f" + (id == {k.victim}) * {k.chance.choice([1, alignment // 2, alignment - 1])}" if kind else ""
    pointer = f"({array.pointer(element)})(({array.pointer('uchar')}){array.name} + {offset})"
    with k.control():
        k.gather(f"(*{pointer}){'' if element == 'uint' else '.y'}", kind)


@step((INPUT, "global"))
def update_in_place(k, kind, space):
    share = k.chance.choice([1, 2, 4])
    array = Array(k.argument("in" if kind else "io", share * k.items), "global", share * k.items)
    k.line(f"global uint *{(alias := k.name('p'))} = (global uint *){array.name};")
    _write_own(k, Array(alias, "global", array.size), "id", share, planted=kind)


def _fill(k, array, first, share, planted=False, hole=None):
    at = k.name("i")
    with k.block(f"for (int {at} = 0; {at} < {share}; {at}++)"):
        skip = "" if hole is None else f"if (id != {k.victim} || {at} != {hole}) "
        k.line(f"{skip}{array.name}[{first} + {at}] = ({k.value()}) + {at};", planted)


def _write_own(k, array, owner, share, strays=False, planted=False):
    form = accesses.shape(k, array, share)
    index = f"{owner} * {share // form.stride} + ({k.index(form.places(share))})"
    with k.control():
        index = k.stray(index, form.places(array.size)) if strays else index
        accesses.write(k, array, form, index, strays or planted)


def _fill_with_hole(k, array, owner, share):
    hole, form = k.chance.randrange(share), accesses.shape(k, array, share)
    _fill(k, array, f"{owner} * {share}", share, hole=hole)
    place = min(hole // form.stride, form.places(share) - 1)
    with k.control():
        accesses.read(k, array, form, f"{owner} * {share // form.stride} + {place}", planted=True)
    k.line(f"{array.name}[{owner} * {share} + {hole}] = id;")


@step((READ, "private"), (WRITE, "private"), (UNSET, "private"))
def private_table(k, kind, space):
    size = k.chance.choice([1, 3, 4, 8, 12, 20])
    listed = kind != UNSET and k.chance.random() < 0.4
    array = accesses.private_array(k, size, f" = {{{k.value()}}}" * listed)
    if kind == UNSET:
        _fill_with_hole(k, array, "0", size)
    elif not listed:
        _fill(k, array, "0", size)
    if kind == WRITE or k.chance.random() < 0.6:
        _write_own(k, array, "0", size, strays=kind == WRITE)
    _read_anywhere(k, array, kind == READ)


@step(*((kind, "local", "global") for kind in (READ, WRITE, UNSET, RACE)))
def exchange(k, kind, space):
    """Each work-item fills its share, and reads another's."""
    space, share = space or k.chance.choice(["local", "global"]), k.chance.choice([1, 1, 2, 3, 4, 8])
    if space == "local":
        array, owner = accesses.local_array(k, share * k.group_items), "me"
    else:
        array, owner = Array(k.argument("out", share * k.items), space, share * k.items), "id"
    races = ["early read", "early write", *["other group"] * (space == "global" and k.groups > 1)]
    race = k.chance.choice(races) if kind == RACE else None
    if kind == UNSET:
        _fill_with_hole(k, array, owner, share)
    else:
        _fill(k, array, f"{owner} * {share}", share, planted=race in ("early read", "other group"))
    if kind == WRITE or (not race and k.chance.random() < 0.5):
        _write_own(k, array, owner, share, strays=kind == WRITE)
    (k.broken_barrier if race == "early read" else k.barrier)(space)

    other = f"({owner} - me + (me + {k.chance.randrange(1, k.group_items)}) % {k.group_items})"
    other = f"((id + {k.group_items}) % {k.items})" if race == "other group" else other
    form = accesses.shape(k, array, share)
    index = f"{other} * {share // form.stride} + ({k.index(form.places(share))})"
    with k.control():
        index = k.stray(index, form.places(array.size)) if kind == READ else index
        accesses.read(k, array, form, index, planted=kind in (READ, RACE))
    if race == "early write" or (not race and k.chance.random() < 0.3):
        (k.broken_barrier if race else k.barrier)(space)
        _fill(k, array, f"{owner} * {share}", share, planted=race)


@step((READ, "local"), (WRITE, "local"), (UNSET, "local"), (RACE, "local"))
def transpose(k, kind, space):
    width = k.local_size[0] if len(k.local_size) == 2 else 2
    height, pitch, tile = k.group_items // width, width + (kind == UNSET or k.chance.randrange(2)), k.name("tile")
    k.locals.append(f"local uint {tile}[{height}][{pitch}];")
    k.line(f"{tile}[me / {width}][me % {width}] = {k.value()};", kind == RACE)
    if kind == WRITE:
        row, column = f"me / {width}", f"me % {width}"
        row, column = k.chance.choice([(k.stray(row, height), column), (row, k.stray(column, pitch))])
        k.line(f"{tile}[{row}][{column}] ^= id;", planted=True)
    (k.broken_barrier if kind == RACE else k.barrier)("local")
    row, column = f"me % {height}", f"me / {height}"
    if kind == READ:
        row, column = k.chance.choice([(k.stray(row, height), column), (row, k.stray(column, pitch))])
    k.gather(f"{tile}[{row}][{column}{' + 1' * (kind == UNSET)}]", kind in (READ, UNSET, RACE))


@step((RACE, "local"))
def reduce(k, kind, space):
    sums, span = accesses.local_array(k, k.group_items).name, k.name("span")
    k.line(f"{sums}[me] = {k.value()};")
    k.barrier("local")
    with k.block(f"for (int {span} = 1; {span} < {k.group_items}; {span} *= 2)"):
        adds = f"me % (2 * {span}) == 0 && me + {span} < {k.group_items}"
        k.line(f"if ({adds}) {sums}[me] += {sums}[me + {span}];", kind)
        (k.broken_barrier if kind else k.barrier)("local")
    if kind:
        k.barrier("local")
    k.gather(f"{sums}[0]")


@step((WRITE, "local", "global"), (RACE, "local", "global"), (UNSET, "local"))
def histogram(k, kind, space):
    """One commutative atomic whose result is unused, so that the schedule does not show."""
    space, size = space or k.chance.choice(["local", "global"]), k.chance.randint(1, k.group_items - 1)
    bins = accesses.local_array(k, size).name if space == "local" else k.argument("io", size)
    if space == "local":
        k.line(f"if (me < {size - (kind == UNSET)}) {bins}[me] = group;")
        k.barrier(space)
    index = f"me % {size}" if kind in (RACE, UNSET) else _index(k, size, kind == WRITE)
    address = k.chance.choice(["&{}[{}]", "{} + ({})"]).format(bins, index)
    verb = k.chance.choice(["add", "xor", "sub"] + ["max", "or", "min"] * (kind != UNSET))
    atomic = k.chance.choice([f"atomic_{verb}({address}, {k.value()});"] * 3 + [f"atomic_inc({address});"])
    if kind == RACE:
        k.line(k.chance.choice(["", f"if (me) {atomic} else "]) + f"{bins}[{index}] += acc | 1;", planted=True)
    else:
        k.line(atomic, kind)
    if space == "local":
        k.barrier(space)
        k.gather(f"{bins}[me % {size}]")


@step((READ, "global", "private"), (WRITE, "global", "private"), (UNSET, "private"))
def records(k, kind, space):
    """Structs with padding: copied whole, built by member, and passed by value and by address."""
    table, own = k.argument("records", k.items * RECORD_BYTES // 4), k.name("record")
    fault = Fault(kind, space)
    if kind == UNSET or (fault != (READ, "global") and k.chance.random() < 0.5):
        members = ["tag", "key", "parts[0]", "parts[1]", "parts[2]", "pair", "last"]
        skipped = k.chance.choice(members[:5]) if kind == UNSET else None
        k.line(f"Record {own};")
        k.line(" ".join(f"{own}.{member} = acc >> {at};" for at, member in enumerate(members) if member != skipped))
        if skipped:
            k.line(f"if (id != {k.victim}) {own}.{skipped} = me;")
            k.gather(f"{own}.{skipped}", planted=True)
            k.line(f"{own}.{skipped} = 1;")
    else:
        strays = fault == (READ, "global")
        k.line(f"Record {own} = {table}[{k.stray('id', k.items) if strays else 'id'}];", strays)
    strays = fault == (WRITE, "private")
    k.line(f"{own}.parts[{_index(k, 3, strays)}] = {k.value()};", strays)
    strays, weigh = fault == (READ, "private"), k.name("weigh")
    parameter, member, given = k.chance.choice([("Record r", "r.", own), ("const Record *r", "r->", f"&{own}")])
    total = " + ".join(member + each for each in ("tag", "key", "parts[at]", "pair.y", "last"))
    k.helpers.append(k.marked(f"uint {weigh}({parameter}, int at) {{ return {total}; }}", strays))
    k.gather(f"{weigh}({given}, {_index(k, 3, strays)})")
    strays = fault == (WRITE, "global")
    at = k.stray("id", k.items) if strays else "id"
    stores = [f"{table}[{at}] = {own};", f"({table} + {at})->pair.yx = {own}.pair;", f"{table}[{at}].last = acc;"]
    k.line(k.chance.choice([*stores, f"{table}[id].parts[{_index(k, 3, strays)}] = acc;"]), strays)


@step((UNSET, "private"))
def variables(k, kind, space):
    """A scalar or a vector that is declared first and set later."""
    name, spared = k.name("x"), f"if (id != {k.victim}) " if kind else ""
    match k.chance.choice(["branches", "address", "lanes"]):
        case "branches":
            k.line(f"uint {name};")
            k.line(f"if (id % 2 != {k.victim % 2}) {name} = {k.value()}; else {spared}{name} = me;")
            k.gather(name, kind)
        case "address":
            k.helpers.append(f"void {(setter := k.name('set'))}(uint *to, uint value) {{ *to = value; }}")
            k.line(f"uint {name};")
            k.line(f"{spared}{setter}(&{name}, {k.value()});")
            k.gather(name, kind)
        case "lanes":
            first, second = k.chance.choice([("lo", "hi"), ("even", "odd"), ("wx", "zy"), ("s13", "s20")])
            k.line(f"uint4 {name};")
            k.line(f"{name}.{first} = (uint2)(acc, me);")
            k.gather(f"{name}.{first}.y")
            k.line(f"{spared}{name}.{second} = {name}.{first}.yx + 3u;")
            k.gather(f"{name}.{second}.x", kind)


@step((READ, "global"), (WRITE, "local", "global"), (RACE, "local"), (UNWAITED,))
def stage(k, kind, space):
    """Async copies into local memory, and out again."""
    fault, count, stride = Fault(kind, space), k.chance.randint(2, 20), k.chance.choice([1, 1, 2, 3])
    span = (count - 1) * stride + 1
    source = k.argument("in", k.groups * span - (kind == READ))
    staged, event = accesses.local_array(k, count - (fault == (WRITE, "local"))), k.name("event")
    copy, last = ("async_work_group_copy", "0") if stride == 1 else ("async_work_group_strided_copy", f"{stride}, 0")
    k.line(
        f"event_t {event} = {copy}({staged.name}, {source} + group * {span}, {count}, {last});",
        kind and fault != (WRITE, "global"),
    )
    if kind == RACE:
        k.gather(f"{staged.name}[{k.index(count)}]", planted=True)
    if kind == UNWAITED:
        return
    k.line(f"wait_group_events(1, &{event});")
    # A copy that is refused leaves its target unwritten, and reading that would be a second fault.
    if fault == (WRITE, "local"):
        return
    _read_anywhere(k, staged, strays=False)
    if fault == (WRITE, "global") or k.chance.random() < 0.4:
        target = k.argument("io", k.groups * span - (kind == WRITE))
        k.line(f"{event} = {copy}({target} + group * {span}, {staged.name}, {count}, {last});", kind == WRITE)
        k.line(f"wait_group_events(1, &{event});")


@step((DIVERGENCE,))
def synchronise(k, kind, space):
    """A barrier under a condition, which is the same for a whole group unless it is the fault."""
    barrier = k.chance.choice(["barrier(CLK_LOCAL_MEM_FENCE);", "barrier(CLK_GLOBAL_MEM_FENCE);"])
    in_helper, turn = k.chance.random() < 0.3, k.name("n")
    if in_helper:
        k.helpers.append(k.marked(f"void {(name := k.name('meet'))}(void) {{ {barrier} }}", kind))
        barrier = f"{name}();"
    uneven = [f"(id != {k.victim})", f"(id == {k.victim})", "(me % 2)", f"(me < {k.group_items // 2})"]
    count = k.chance.choice(uneven if kind else ["(group % 3)", "(group != 1)", f"(id / {k.group_items} % 2)"])
    with k.block(k.chance.choice([f"if {count}", f"for (int {turn} = 0; {turn} <= {count}; {turn}++)"])):
        k.line(f"acc = {k.value()};")
        k.line(barrier, kind and not in_helper)


def finish(k, kind, result):
    """Stores `acc` at the work-item's place in the whole range."""
    place = k.chance.choice(["id", f"get_global_id(1) * {k.global_size[0]} + get_global_id(0)"])
    spared = k.chance.choice([f"if (id != {k.victim}) ", f"if (id < {k.items - 1}) ", "if (me) "])
    k.line(f"{spared * (kind == UNWRITTEN)}{result}[{place}] = acc;")
