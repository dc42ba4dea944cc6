"""What runs every second leaves nothing for the garbage collector, whose full rounds are rare."""

import gc
import os

import pytest

from agent.system import clock, memory


@pytest.mark.parametrize("chore", [memory.trim_heap, clock.is_synced])
def test_a_chore_makes_no_cycles(chore):
    chore()
    gc.collect()
    chore()
    assert gc.collect() == 0


def test_the_cheap_reading_is_the_rss():
    assert memory.resident(os.getpid()) == pytest.approx(memory.usage(os.getpid()).rss, rel=0.05)
