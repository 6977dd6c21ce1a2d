"""Seeded control flow around barriers, against each work-item's path as Python works it out."""

import contextlib
import itertools
import random
from collections import Counter

import pytest

ITEMS = 4


class Jump(Exception):
    pass


class Generated:
    """Each statement is made as lines of C and as a function that carries it out on one work-item's variables."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines = ["kernel void k(global uint *out, int n) { int me = get_local_id(0), x = 0, y = n;"]
        self.names = ["n", "x", "y", *["me"] * (seed % 3)]
        self.numbers = itertools.count(1)
        self.run = self.block(depth=3, in_loop=False, length=5)
        self.lines.append("}")

    def value(self):
        """Written so that it means the same in C and in Python."""
        return f"(({self.random.choice(self.names)} + {self.random.randrange(4)}) % 3)"

    def block(self, depth, in_loop, length=2):
        steps = [self.statement(depth, in_loop) for _ in range(length)]
        return lambda item, turns: [step(item, turns) for step in steps]

    def statement(self, depth, in_loop):
        forms = ["trace", "set", "barrier", "barrier", "jump", *["branch", "loop"] * depth]
        return getattr(self, self.random.choice(forms))(depth - 1, in_loop)

    def trace(self, depth, in_loop):
        mark = next(self.numbers)
        self.lines.append(f"out[me] = out[me] * 31 + {mark};")
        return lambda item, turns: item.update(out=(item["out"] * 31 + mark) % 2**32)

    def set(self, depth, in_loop):
        name, value = self.random.choice("xy"), self.value()
        self.lines.append(f"{name} = {value};")
        return lambda item, turns: item.update({name: eval(value, item)})

    def barrier(self, depth, in_loop):
        self.lines.append("barrier(CLK_LOCAL_MEM_FENCE);")
        line, traced = len(self.lines), self.trace(depth, in_loop)
        return lambda item, turns: (item["met"].append((line, turns)), traced(item, turns))

    def jump(self, depth, in_loop):
        word, value = self.random.choice(["return", *["break", "continue"] * 2 * in_loop]), self.value()
        self.lines.append(f"if (!{value}) {word};")

        def run(item, turns):
            if not eval(value, item):
                raise Jump(word)

        return run

    def branch(self, depth, in_loop):
        value = self.value()
        self.lines.append(f"if ({value}) {{")
        yes = self.block(depth, in_loop)
        self.lines.append("} else {")
        no = self.block(depth, in_loop, length=1)
        self.lines.append("}")
        return lambda item, turns: (yes if eval(value, item) else no)(item, turns)

    def loop(self, depth, in_loop):
        i, bound, tests_first = f"i{next(self.numbers)}", self.value(), self.random.random() < 0.7
        self.lines.append(f"for (int {i} = 0; {i} <= {bound}; {i}++) {{" if tests_first else f"int {i} = 0; do {{")
        body = self.block(depth, in_loop=True)
        self.lines.append("}" if tests_first else f"}} while (++{i} <= {bound});")

        def run(item, turns):
            for turn in itertools.takewhile(lambda turn: turn <= eval(bound, item), itertools.count()):
                try:
                    body(item, (*turns, turn))
                except Jump as jump:
                    if str(jump) == "return":
                        raise
                    if str(jump) == "break":
                        break

        return run

    def expected(self, n):
        """Each work-item's result, and the misses of each line's barrier."""
        items = [{"me": me, "n": n, "x": 0, "y": n, "out": 0, "met": []} for me in range(ITEMS)]
        for item in items:
            with contextlib.suppress(Jump):
                self.run(item, ())
        misses = Counter()
        for (line, _), present in Counter(meeting for item in items for meeting in item["met"]).items():
            misses[line] += ITEMS - present
        return [item["out"] for item in items], +misses


@pytest.mark.parametrize("seed", range(18))
def test_results_and_misses_are_those_of_the_model(run_kernel, seed):
    model = Generated(seed)
    out = {"name": "out", "role": "output", "dtype": "uint32", "shape": [ITEMS]}
    for n in range(3):
        outcome = run_kernel(
            "\n".join(model.lines), out, {"name": "n", "value": n}, global_size=[ITEMS], local_size=[ITEMS]
        )
        results, misses = model.expected(n)
        assert outcome.diagnostics.not_checked == []
        assert {f.line: f.count for f in outcome.diagnostics.findings} == misses
        assert outcome.outputs["out"].tolist() == results
