"""The outbox keeps what it is given, in every format that was released."""

import contextlib
import json
import shutil
from pathlib import Path

import pytest

from agent.supervisor.publishing.outbox import Outbox, QueuedMessage
from tests.support.outbox import everything

FIXTURES = Path(__file__).parents[2] / "fixtures"


@pytest.mark.parametrize(
    ("fixture", "more"),
    [
        ("state-1/outbox.db", []),
        ("outbox-2.db", ["summaries/cam"]),
        ("outbox-3.db", ["summaries/cam"]),
    ],
)
def test_every_format_opens_whole_and_takes_any_topic(fixture, more, tmp_path):
    shutil.copy(FIXTURES / fixture, tmp_path / "outbox.db")
    with contextlib.closing(Outbox(tmp_path / "outbox.db", 10**6)) as outbox:
        outbox.add([QueuedMessage("a", b"{}"), QueuedMessage("b/c/d", b"{}")], {"new": b"1"})
        topics = [message.topic for message in everything(outbox)]
        states = outbox.states()
    assert topics == ["events/cam"] * 2 + more + ["a", "b/c/d"]
    assert json.loads(states["totals"])["totals"] == {"cam": {"gate": {"out": {"red": 1}}}}
    assert states["new"] == b"1"
