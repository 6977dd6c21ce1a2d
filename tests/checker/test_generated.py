"""Seeded kernels that pass pointers every way at once, against a model of memory written in Python."""

import random
from collections import Counter

import pytest

SIZES = {
    "global": {"given": 12, "left": 9, "right": 5},
    "local": {"near": 6, "far": 10},
    "private": {"mine": 4, "yours": 7},
    "constant": {"table": 5, "other": 3},
}
HELPERS = """
typedef struct {{ char tag; {space} int *p; }} Box_{space};
{space} int *same_{space}({space} int *p) {{ return p; }}
Box_{space} box_{space}({space} int *p) {{ Box_{space} box = {{1, p}}; return box; }}
{space} int *moved_{space}({space} int **p, int by) {{ *p += by; return *p; }}
"""


class Generated:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.memory = {name: list(range(1, size + 1)) for sizes in SIZES.values() for name, size in sizes.items()}
        self.faults = Counter()
        self.declarations = []
        self.lines = []
        self.checksum = 0
        self.faulty = seed % 2
        for _ in range(25):
            self.lines.append(self.statement())

    def variable(self, pattern):
        name = f"v{len(self.declarations)}"
        self.declarations.append(pattern.format(name) + ";")
        return name

    def number(self, value):
        """`zero` is an argument, so the compiler cannot fold the forms that use it."""
        return self.random.choice([f"({value})", f"(zero + {value})", f"((long)zero + {value})"])

    def pointer(self, space, depth):
        """The text of a pointer, its object and its offset."""
        if not depth:
            name = self.random.choice(list(SIZES[space]))
            return name, name, 0
        text, name, offset = self.pointer(space, depth - 1)
        step, kind = self.random.randint(-20, 20), f"{space} int *"
        by = self.number(step)
        match self.random.randrange(12):
            case 0:
                return f"({text} + {by})", name, offset + step
            case 1:
                return f"(&{text}[{by}])", name, offset + step
            case 2:
                return f"(zero ? {self.pointer(space, depth - 1)[0]} : {text})", name, offset
            case 3:
                return f"same_{space}({text})", name, offset
            case 4:
                return f"box_{space}({text}).p", name, offset
            case 5:
                held = self.variable(kind + "{}")
                return f"({held} = {text}, {held} -= {by}, {held}++)", name, offset - step
            case 6:
                box = self.variable(f"Box_{space} {{}}[2]")
                return f"({box}[zero].p = {text}, {box}[1] = {box}[0], ++{box}[zero + 1].p)", name, offset + 1
            case 7:
                held = self.variable(kind + "{}")
                return f"({held} = {text}, moved_{space}(&{held}, {by}))", name, offset + step
            case 8:
                return f"(({kind})(({space} char *){text} + 4 * {by}))", name, offset + step
            case 9:
                held = self.variable("size_t {}")
                return f"({held} = (size_t){text}, ({kind})({held} + 4 * {by}))", name, offset + step
            case 10:
                return f"(*({space} int (*)[3]){text})", name, offset
        return f"(!zero ? {text} : 0)", name, offset

    def statement(self):
        space = self.random.choice(list(SIZES))
        text, name, offset = self.pointer(space, self.random.randint(0, 4))
        cells = self.memory[name]
        forms = ["read", "vload"] + ["write", "add", "vstore"] * (space != "constant")
        forms += ["atomic"] * (space in ("global", "local"))
        form = self.random.choice(forms[:2] if name == "given" and not self.faulty else forms)
        width, writes = 2 if form[0] == "v" else 1, form not in ("read", "vload")
        margin = 2 * self.faulty
        first = self.random.randint(-margin, len(cells) - width + margin)
        at, value = f"({text} + {self.number(first - offset)})", self.random.randint(1, 99)

        if not 0 <= first <= len(cells) - width:
            self.faults[len(self.lines), "out_of_bounds_write" if writes else "out_of_bounds_read", name] += 1
        elif writes and name == "given":
            self.faults[len(self.lines), "write_to_input", name] += 1
        elif not writes:
            self.checksum += cells[first + width - 1] * value
        else:
            kept = cells[first] if form in ("add", "atomic") else 0
            cells[first : first + width] = [kept + value] * width
        return {
            "read": f"sum += *{at} * {value};",
            "vload": f"sum += vload2(0, {at}).y * {value};",
            "write": f"{at}[zero] = {value};",
            "add": f"*{at} += {value};",
            "vstore": f"vstore2((int2)({value}), zero, {at});",
            "atomic": f"atomic_add({at}, {value});",
        }[form]

    def source(self):
        """The statements are on lines 2 and up."""
        head = [
            *(HELPERS.format(space=space).replace("\n", " ") for space in SIZES),
            "constant int table[] = {1, 2, 3, 4, 5}, other[] = {1, 2, 3};",
            "kernel void k(global int *given, global int *left, global int *right, global int *total, int zero) {",
            "local int near[6], far[10]; int mine[4], yours[7], sum = 0;",
            *(
                f"for (int i = 0; i < {size}; i++) {name}[i] = i + 1;"
                for name, size in (SIZES["local"] | SIZES["private"]).items()
            ),
            *self.declarations,
        ]
        return "\n".join([" ".join(head), *self.lines, "*total = sum; }"])


@pytest.mark.parametrize("seed", range(16))
def test_findings_and_results_are_those_of_the_model(run_kernel, seed):
    model = Generated(seed)
    buffers = [
        {"name": name, "role": "input" if name == "given" else "inout", "dtype": "int32", "data": [*range(1, size + 1)]}
        for name, size in SIZES["global"].items()
    ]
    total = {"name": "total", "role": "output", "dtype": "int32", "shape": []}
    outcome = run_kernel(model.source(), *buffers, total, {"name": "zero", "value": 0})
    assert outcome.diagnostics.not_checked == []
    assert {(f.line - 2, f.kind, f.buffer): f.count for f in outcome.diagnostics.findings} == model.faults
    assert outcome.diagnostics.status == ("faults" if model.faults else "clean")
    assert {name: array.tolist() for name, array in outcome.outputs.items()} == {
        "left": model.memory["left"],
        "right": model.memory["right"],
        "total": model.checksum,
    }
