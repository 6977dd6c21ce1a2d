"""A request's sub-buffers, which are bounded each by itself and share the shadow of their buffer."""

import pytest

from schemas.errors import Refusal

COPY = "kernel void k(global const int *{0} x, global int *{0} y) {{ y[get_global_id(0)] = x[get_global_id(0)]; }}"
# No tested device asks for more than 512 bytes of alignment.
STEP = 128


def copy(run_kernel, source, target, items=4, checks="full", qualifier="", **whole):
    x = {"name": "x", "role": "input", "dtype": "int32", "shape": [3 * STEP], "fill": {"kind": "arange"}} | whole
    x["sub_buffer"] = dict(zip(("offset", "size"), source, strict=True))
    y = {
        "name": "y",
        "same_as": "x",
        "role": "output",
        "sub_buffer": dict(zip(("offset", "size"), target, strict=True)),
    }
    return run_kernel(COPY.format(qualifier), x, y, global_size=[items], checks=checks)


def found(outcome):
    return [(each.kind, each.buffer, each.first_index, each.last_index) for each in outcome.diagnostics.findings]


@pytest.mark.parametrize("checks", ["bounds", "full"])
def test_a_sub_buffer_is_bounded_by_itself(run_kernel, checks):
    inside, beyond = (copy(run_kernel, (2 * STEP, 5), (STEP, 4), items, checks) for items in (4, 5))
    assert (inside.diagnostics.status, found(inside)) == ("clean", [])
    assert found(beyond) == [("out_of_bounds_write", "y", 4, 4)]
    for outcome in (inside, beyond):
        assert outcome.outputs["y"][STEP - 1 : STEP + 5].tolist() == [127, 256, 257, 258, 259, 132]


def test_full_follows_the_buffer_through_its_parts(run_kernel):
    assert found(copy(run_kernel, (0, 4), (STEP, 6))) == [("unwritten_output", "y", STEP + 4, STEP + 5)]
    unset = copy(run_kernel, (STEP, 4), (0, 4), unwritten=[[STEP + 1, STEP + 2]])
    assert found(unset) == [("uninitialized_read", "x", 1, 2)]
    (race,) = copy(run_kernel, (0, STEP + 1), (STEP, STEP + 1), STEP + 1).diagnostics.findings
    assert (race.kind, race.count) == ("data_race", 1)


def test_restrict_is_listed_only_between_parts_that_overlap(run_kernel):
    apart, meeting = (copy(run_kernel, (0, size), (STEP, 4), 4, "bounds", "restrict") for size in (STEP, STEP + 1))
    assert (apart.diagnostics.status, meeting.diagnostics.status) == ("clean", "incomplete")


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ((3, 4), r"at element 3, but on this device one starts at a multiple of \d+ bytes"),
        ((2 * STEP, STEP + 1), "has elements 256 to 384, but the buffer has 384"),
    ],
)
def test_a_sub_buffer_that_cannot_be_made_is_refused(run_kernel, target, words):
    with pytest.raises(Refusal, match=words):
        copy(run_kernel, (0, 4), target)
