"""The outbox keeps what it is given, in every format that was released, and as room allows."""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import pytest

from agent.supervisor.publishing.outbox import Outbox, QueuedMessage
from agent.supervisor.publishing.unsaved import Unsaved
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


@pytest.mark.parametrize("fixture", ["state-1/outbox.db", "outbox-2.db", "outbox-3.db"])
def test_every_format_gives_its_totals_while_it_is_locked(fixture, tmp_path, monkeypatch):
    monkeypatch.setattr("agent.supervisor.publishing.outbox.LOCK_SECONDS", 0)
    shutil.copy(FIXTURES / fixture, file := tmp_path / "outbox.db")
    with contextlib.closing(sqlite3.connect(file)) as backup:
        backup.execute("BEGIN EXCLUSIVE")
        totals = json.loads(Outbox(file, 10**6).states()["totals"])
    assert totals["totals"] == {"cam": {"gate": {"out": {"red": 1}}}}


def test_a_state_replaces_its_parts(tmp_path):
    with contextlib.closing(Outbox(tmp_path / "outbox.db", 10**6)) as outbox:
        outbox.add([], {"a": b"1", "totals": b"1"})
        outbox.add([], {"a/door": b"2", "totals/door": b"2"})
        outbox.add([], {"a": b"3"})
        assert outbox.states() == {"a": b"3", "totals": b"1", "totals/door": b"2"}


def message(topic, number, **fields):
    return QueuedMessage(topic, json.dumps({"id": number, "x": "y" * 300, **fields}).encode())


def kept_on_disk(posted, size, folder):
    with contextlib.closing(Outbox(folder / "outbox.db", size)) as outbox:
        for at in range(0, len(posted), 20):
            outbox.add(posted[at : at + 20], {})
        assert outbox.backlog.bytes <= size
        return everything(outbox), outbox.backlog.dropped


def kept_in_memory(posted, size, folder):
    unsaved = Unsaved()
    for each in posted:
        unsaved.add(each, hold=False)
    unsaved.shrink_to(size)
    assert unsaved.bytes == sum(len(each.payload) for each in unsaved.messages.values()) <= size
    return list(unsaved.messages.values()), unsaved.dropped


@pytest.mark.parametrize("keep", [kept_on_disk, kept_in_memory])
@pytest.mark.parametrize(
    ("size", "losing"), [(900_000, "pictures"), (220_000, "events"), (80_000, "summaries")]
)
def test_pictures_go_first_then_events_and_summaries_last(keep, size, losing, tmp_path):
    posted = [message("summaries/cam", n) for n in range(300)]
    posted += [message("events/cam", n) for n in range(300, 700)]
    posted += [message("events/cam", n, snapshot="p" * 20_000) for n in range(700, 800)]
    kept, dropped = keep(posted, size, tmp_path)
    fields = [json.loads(each.payload) for each in kept]
    summaries = [each["id"] for each in fields if each["id"] < 300]
    events = [each["id"] for each in fields if each["id"] >= 300]
    pictures = [each["id"] for each in fields if "snapshot" in each]
    assert dropped == len(posted) - len(kept)
    for numbers, end in ((summaries, 300), (events, 800), (pictures, 800)):
        assert numbers == list(range(end - len(numbers), end)), "the oldest go first"
    assert all(each.get("truncated") for each in fields if 700 <= each["id"] < 800 - len(pictures))
    assert (len(summaries) < 300) == (losing == "summaries")
    assert (len(events) < 500) == (losing != "pictures")
    assert (0 < len(pictures) < 100) == (losing == "pictures")


def test_an_outbox_that_is_full_of_summaries_still_takes_new_events(tmp_path):
    posted = [message("summaries/cam", n) for n in range(400)] + [message("events/cam", 400)] * 20
    assert kept_on_disk(posted, 100_000, tmp_path)[0][-20:] == posted[-20:]


def test_large_events_leave_a_few_at_a_time(tmp_path):
    with contextlib.closing(Outbox(tmp_path / "outbox.db", 10**7)) as outbox:
        outbox.add([QueuedMessage("events/cam", bytes(80_000))] * 20, {})
        assert [list(outbox.take("events/cam")) for _ in range(2)] == [[1], [2]]
