"""Large blocks are lent again, but never while anything can still see them."""

import time
import weakref

import numpy as np
import pytest

from schemas import recycling
from tests.server import PATIENCE_S

SIZE = 2**12


@pytest.fixture
def take(monkeypatch):
    monkeypatch.setattr(recycling, "LEAST_BYTES", SIZE)
    return recycling.Recycler().take


def block_of(lent):
    return weakref.ref(lent.base.obj)


@pytest.mark.parametrize(
    "view",
    [
        lambda lent: lent[8:].view(np.float32).reshape(2, -1).T,
        lambda lent: lent.data[8:].toreadonly(),
        lambda lent: np.frombuffer(memoryview(lent.data[8:])[4:], np.float32)[1:],
    ],
)
def test_a_block_is_lent_again_only_after_its_last_view_is_gone(take, view):
    lent = take(SIZE)
    block, held = block_of(lent), view(lent)
    del lent
    other = take(SIZE)
    assert not np.shares_memory(other, np.asarray(held))
    del held
    assert np.shares_memory(take(SIZE), block())


def test_a_much_larger_block_goes_only_to_one_who_can_use_it_all(take):
    block = block_of(take(2 * SIZE))
    exact, nearly = take(SIZE), take(2 * SIZE - 9)
    assert [(each.size, np.shares_memory(each, block())) for each in (exact, nearly)] == [
        (SIZE, False),
        (2 * SIZE - 9, True),
    ]
    del nearly
    assert take(SIZE, or_more=True).size == 2 * SIZE


def test_a_slightly_larger_request_gets_the_same_block(take):
    block = block_of(take(SIZE + 10))
    assert np.shares_memory(take(SIZE + 300), block())


def test_only_the_newest_idle_blocks_are_kept(take, monkeypatch):
    monkeypatch.setattr(recycling, "_MOST_IDLE_BYTES", 5 * SIZE)
    blocks = [block_of(take(times * SIZE)) for times in (1, 2, 3, 9)]
    take(20 * SIZE)
    assert [block() is not None for block in blocks] == [False, True, True, False]


def test_an_idle_block_is_freed_though_nothing_more_is_asked(take, monkeypatch):
    monkeypatch.setattr(recycling, "_MOST_IDLE_S", 0.1)
    block, deadline = block_of(take(SIZE)), time.monotonic() + PATIENCE_S
    while block() is not None and time.monotonic() < deadline:
        time.sleep(0.01)
    assert block() is None
