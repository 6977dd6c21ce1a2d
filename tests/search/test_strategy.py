"""Which points a search chooses. A predicate stands for the kernel here, so that brute force can give the answer."""

import itertools

import pytest

from app.search.engine import Search
from app.search.space import Space
from app.search.template import Template
from app.search.trials import Budget
from schemas.base import parse
from schemas.diagnostics import Diagnostics, Finding
from schemas.reply import DeviceLabel
from schemas.search import SearchRequest


class Predicates:
    """Each is a site, on a line of its own."""

    def __init__(self, predicates):
        self.predicates, self.launched = predicates, []

    def launch(self, point):
        self.launched.append(point)
        findings = [
            Finding(kind="out_of_bounds_read", line=line, count=1, message="")
            for line, fails in enumerate(self.predicates)
            if fails(*point)
        ]
        return Diagnostics(status="faults" if findings else "clean", checks="full", findings=findings, not_checked=[])

    def settles(self, point):
        return False


def search(vary, *predicates, constants=(), max_launches=500, **rest):
    vary = {name: {"min": 1, "max": each} if isinstance(each, int) else each for name, each in vary.items()}
    space, runner = Space(parse(SearchRequest, {"vary": vary, **rest})), Predicates(predicates)
    engine = Search(space, Template({}, space), constants, runner, Budget(max_launches, 0, 600), lambda _: None)
    engine.run()
    assert len(set(runner.launched)) == len(runner.launched) <= max_launches
    return engine.reply("full", DeviceLabel(name="none", type="other")), runner.launched


@pytest.mark.parametrize(
    ("vary", "fails", "constants", "rule"),
    [
        ({"n": 4096}, lambda n: n % 4 != 0, [4], "n % 4 != 0"),
        ({"n": 4096}, lambda n: n % 64 == 0, [64], "n % 64 == 0"),
        ({"n": 10**6}, lambda n: n == 3001, [3000], "n == 3001"),
        ({"n": 10**6}, lambda n: n > 77_777, [], "n >= 77778"),
        ({"n": 10**6}, lambda n: 1000 < n <= 1700, [], "n >= 1001 and n <= 1700"),
        ({"n": 10**5}, lambda n: n > 5000 and n % 7 == 3, [7], "n >= 5001 and n % 7 == 3"),
        ({"n": 10**5}, lambda n: n > 700 and n % 96 == 1, [96], "n >= 769 and n % 96 == 1"),
        ({"w": 4096, "step": [4, 1, 2]}, lambda w, step: w % step != 0, [32], "w % step != 0"),
        ({"w": 4096, "step": [1, 2, 4]}, lambda w, step: step == 4 and w > 300, [], "w >= 301 and step == 4"),
        ({"w": 512, "h": 64}, lambda w, h: w * h >= 1024, [], "w * h >= 1024"),
        ({"w": 512, "h": 512}, lambda w, h: w % 8 != 0 or h % 8 != 0, [8], "w % 8 != 0 or h % 8 != 0"),
        ({"w": 512, "h": 512}, lambda w, h: w > h, [], "w > h"),
        ({"w": 512, "h": 512}, lambda w, h: (w, h) == (38, 100), [37, 100], "w == 38 and h == 100"),
        ({"m": 99, "n": 99, "k": 99}, lambda m, n, k: n > 40 and k % 16 == 15, [16], "n >= 41 and k % 16 == 15"),
    ],
)
def test_a_large_space_gives_the_smallest_failure_and_its_rule(vary, fails, constants, rule):
    axes = [range(1, each + 1) if isinstance(each, int) else sorted(each) for each in vary.values()]
    smallest = next(point for point in itertools.product(*axes) if fails(*point))

    (failure,) = search(vary, fails, constants=constants)[0].failures

    assert (tuple(failure.values.values()), failure.rule) == (smallest, rule)


def test_each_site_is_shrunk_by_itself():
    reply, _ = search({"n": 10**5}, lambda n: n > 20_000, lambda n: n % 3 == 2, lambda n: n == 4097, constants=[3])

    assert [(each.finding.line, each.values["n"], each.smallest) for each in reply.failures] == [
        (1, 2, True),
        (2, 4097, False),
        (0, 20_001, False),
    ]


def test_points_compare_in_the_order_of_the_names():
    (first,) = search({"a": 9, "b": 9}, lambda a, b: a + b > 11)[0].failures
    (second,) = search({"b": 9, "a": 9}, lambda b, a: a + b > 11)[0].failures

    assert (first.values, second.values) == ({"a": 3, "b": 9}, {"b": 3, "a": 9})


@pytest.mark.parametrize("fails", [lambda n: True, lambda n: n * 2654435761 % 2**32 % 1009 % 3 == 0])
def test_there_is_no_rule_where_all_fail_or_nothing_short_tells_them_apart(fails):
    (failure,) = search({"n": 300}, fails)[0].failures

    assert failure.rule is None


@pytest.mark.parametrize(
    ("vary", "where", "meets", "smallest"),
    [
        ({"w": 300, "h": 300}, ["w % 12 == 0", "h >= w"], lambda w, h: w % 12 == 0 and h >= w, (108, 108)),
        ({"w": 4096, "h": 4096}, ["w % 12 == 0", "h >= w"], lambda w, h: w % 12 == 0 and h >= w, (108, 108)),
        ({"w": 512, "h": 1024}, ["h == 2 * w"], lambda w, h: h == 2 * w, (101, 202)),
    ],
)
def test_only_points_that_meet_where_are_tried(vary, where, meets, smallest):
    reply, launched = search(vary, lambda w, h: w > 100, where=where, max_launches=150)

    assert all(meets(*point) for point in launched)
    assert tuple(reply.failures[0].values.values()) == smallest


@pytest.mark.parametrize(("max_launches", "status"), [(59, "no_fault_found"), (60, "clean")])
def test_clean_takes_every_point(max_launches, status):
    reply, launched = search({"a": 10, "b": 12}, where=["b % 2 == 0"], max_launches=max_launches)

    assert (reply.status, reply.points, len(launched)) == (status, 60, max_launches)


def test_a_search_repeats_exactly():
    vary = {"a": 2**40, "b": {"min": -(2**20), "max": 2**20, "step": 3}}
    first, second = (search(vary, lambda a, b: a % 5 == 2 and b > 0, max_launches=200) for _ in range(2))

    assert first == second
    assert first[0].failures[0].values == {"a": 2, "b": 2}
