"""The many ways to spell a read or a write of an array of uints, in any address space."""

from dataclasses import dataclass

_ALIGNED = "__attribute__((aligned(16)))"


@dataclass(frozen=True)
class Array:
    name: str
    space: str
    size: int
    is_input: bool = False
    # Another of the same size and space that may be used in its place.
    twin: str | None = None

    def pointer(self, element="uint"):
        return f"{'const ' * (self.is_input and self.space == 'global')}{self.space} {element} *"


def local_array(k, size):
    if k.chance.random() < 0.3:
        return Array(k.argument("pool", size), "local", size)
    k.locals.append(f"local uint {(name := k.name('shared'))}[{size}] {_ALIGNED};")
    return Array(name, "local", size)


def private_array(k, size, initialiser=""):
    k.line(f"uint {(name := k.name('own'))}[{size}] {_ALIGNED}{initialiser};")
    return Array(name, "private", size)


def input_array(k, space, size):
    if space == "constant" and k.chance.random() < 0.5:
        values = ", ".join(str(k.chance.getrandbits(16)) for _ in range(size))
        k.helpers.append(f"constant uint {(name := k.name('lookup'))}[{size}] {_ALIGNED} = {{{values}}};")
        return Array(name, space, size, is_input=True)
    family = "in" if space == "global" else "table"
    return Array(k.argument(family, size), space, size, True, k.argument(family, size) if k.number % 3 == 0 else None)


@dataclass(frozen=True)
class Shape:
    """An access with index i covers `lanes` uints from i * stride."""

    style: str
    lanes: int = 1
    stride: int = 1

    def places(self, size):
        return (size - self.lanes) // self.stride + 1


def shape(k, array, share=None):
    """One that fits the array, or each `share` of it."""
    lanes = k.chance.choice([2, 3, 4, 4, 8])
    shapes = [Shape("plain")] * 4 + [Shape("helper"), Shape("bytes"), Shape("vector at", lanes)]
    shapes.append(Shape("vector", lanes, lanes))
    # A local argument is aligned only as its own type demands.
    shapes += [] if array.name.startswith("pool") else [Shape("cast", 4, 4), Shape("cast", 2, 2)]
    fitting = [each for each in shapes if each.lanes <= (share or array.size) and not (share or 0) % each.stride]
    return k.chance.choice(fitting)


def _pointer(k, array):
    """An expression for the array's first element, by some route that hides where it came from."""
    name, kind, other, far = array.name, array.pointer(), k.name("p"), k.chance.randint(0, array.size)
    # Oclgrind cannot load a constant initialiser that points into a program-scope array.
    routes = ["name"] * 4 + ["moved", "returned"] + ["member", "listed"] * (not name.startswith("lookup"))
    match "choice" if array.twin else k.chance.choice(routes):
        case "name":
            return name
        case "choice":
            k.line(f"{kind}{other} = acc & 16 ? {name} : {array.twin};")
            return other
        case "moved":
            k.line(f"{kind}{other} = &{name}[{far}];")
            k.line(f"{other} -= {far};")
            return other
        case "returned":
            k.helpers.append(f"{kind}{other}({kind}end, int back) {{ return end - back; }}")
            return f"{other}({name} + {far}, {far})"
        case "member":
            k.line(f"struct {{ int skipped; {kind}start; }} {other} = {{{far}, {name} + {far}}};")
            return f"({other}.start - {other}.skipped)"
        case "listed":
            k.line(f"{kind}{other}[2] = {{{name}, {name} + 1}};")
            return f"({other}[me & 1] - (me & 1))"


def _lvalue(k, array, form, pointer, index):
    if form.style == "bytes":
        return f"(({array.pointer('uchar')}){pointer})[4 * ({index}) + {k.chance.randrange(4)}]"
    if form.style == "cast":
        return f"(({array.pointer(f'uint{form.lanes}')}){pointer})[{index}]"
    return k.chance.choice(["{0}[{1}]", "{0}[{1}]", "*({0} + ({1}))", "*(({1}) + {0})"]).format(pointer, index)


def _vector_arguments(form, pointer, index):
    return f"{index}, {pointer}" if form.style == "vector" else f"0, {pointer} + ({index})"


def read(k, array, form, index, planted=False):
    """Every lane that is read reaches `acc`."""
    pointer = _pointer(k, array)
    if form.style == "helper":
        text = f"uint {(name := k.name('fetch'))}({array.pointer()}from, int at) {{ return from[at]; }}"
        k.helpers.append(k.marked(text, planted))
        k.gather(f"{name}({pointer}, {index})")
    elif form.lanes == 1:
        k.gather(_lvalue(k, array, form, pointer, index), planted)
    else:
        lanes, name = k.chance.sample(range(form.lanes), form.lanes), k.name("v")
        loaded = f"vload{form.lanes}({_vector_arguments(form, pointer, index)})"
        loaded = _lvalue(k, array, form, pointer, index) if form.style == "cast" else loaded
        k.line(f"uint{form.lanes} {name} = {loaded}.s{''.join(map(str, lanes))};", planted)
        k.gather(" + ".join(f"{name}.s{lane} * {2 * lane + 1}u" for lane in lanes))


def write(k, array, form, index, planted=False):
    """To elements that already have values."""
    pointer, value, lanes = _pointer(k, array), k.value(), form.lanes
    if form.style == "helper":
        text = f"void {(name := k.name('store'))}({array.pointer()}to, int at, uint value) {{ to[at] = value; }}"
        k.helpers.append(k.marked(text, planted))
        k.line(f"{name}({pointer}, {index}, {value});")
    elif form.style.startswith("vector"):
        k.line(f"vstore{lanes}((uint{lanes})({value}), {_vector_arguments(form, pointer, index)});", planted)
    elif form.style == "cast":
        swizzle, width = k.chance.choice([("", lanes), (".yx", 2), (".s1", ""), (".odd", "" if lanes == 2 else 2)])
        k.line(f"{_lvalue(k, array, form, pointer, index)}{swizzle} = (uint{width})({value});", planted)
    else:
        statement = k.chance.choice(["{} = {};", "{} = {};", "{} += {};", "{} ^= {};", "acc += ({})++ + 1;"])
        k.line(statement.format(_lvalue(k, array, form, pointer, index), value), planted)
