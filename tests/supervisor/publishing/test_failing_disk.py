"""Totals never fall and nothing is lost in silence, whatever becomes of the card."""

import asyncio
import contextlib
import json
import os
import resource
import shutil
import sqlite3
import statistics
import time
from pathlib import Path

import psutil
import pytest

from agent.config.settings import Settings
from agent.protocol import ipc
from agent.supervisor.broker.connection import BrokerConnection
from agent.supervisor.broker.status import Status
from agent.supervisor.publishing import outbox, outbox_sender
from agent.supervisor.publishing.events import COPY_SECONDS, Events
from agent.supervisor.summaries import publisher
from agent.supervisor.summaries.recorder import Now
from agent.system.tasks import first_of
from tests.doubles.broker import UnrulyBroker
from tests.support.virtual_time import InlineExecutor, in_virtual_time

FIXTURES = Path(__file__).parents[2] / "fixtures"
EVERY = 900
CAMERA = {"url": "0", "lines": {"gate": {"points": [[0, 0], [1, 1]]}}}


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Summaries see a clock that moves only when a test moves it."""
    clock = [2_000_000 * EVERY]
    monkeypatch.setattr(publisher, "_now", lambda: Now(clock[0], clock[0], True))
    monkeypatch.setattr(outbox_sender, "ThreadPoolExecutor", InlineExecutor)
    monkeypatch.setattr(outbox, "LOCK_SECONDS", 0)
    return clock


@contextlib.contextmanager
def unwritable_disk():
    """Every write to a file fails, even for root."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


class Device:
    """The parts of a daemon that count. Each `async with` is one run."""

    def __init__(self, broker, state, unsaved=None, **others):
        given = {"mqtt": {"url": broker.url}, "sources": {"cam": CAMERA, **others}}
        settings = Settings.model_validate(
            {"device_id": "d1", "state_dir": state, "summaries": {"every": EVERY}, **given}
        )
        self.link = BrokerConnection(settings.mqtt, "d1", settings.outbox.rate)
        self.status = Status(settings, self.link)
        self.sender = outbox_sender.OutboxSender(settings, self.link, self.status, unsaved)
        self.events = Events(settings, self.link, self.status, self.sender)
        self.summaries = publisher.SummaryPublisher(
            settings.summaries, state, self.link, self.status, self.sender
        )
        self.summaries.use(settings.summaries, settings.effective_sources())

    async def __aenter__(self):
        await self.events.open()
        jobs = self.sender.run(), self.events.publish_counts(), self.events.copy_totals()
        self._task = asyncio.create_task(first_of(self.link.run(self.status.offline), *jobs))
        await asyncio.sleep(2)
        return self

    async def __aexit__(self, *_):
        self._task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await self._task

    async def cross(self, times=1, source="cam", then_wait=3):
        event = {"type": "line_cross", "name": "gate", "label": "car", "track_id": 1}
        observed = ipc.Observed(source, time.time(), [event | {"direction": "in"}] * times, {}, {})
        self.events.report(observed)
        self.summaries.report(observed)
        await asyncio.sleep(then_wait)

    def codes(self):
        return {problem["code"] for problem in self.status.problems} - {"starting"}


def heard(broker, topic):
    return [json.loads(message.payload) for message in broker.on(topic)]


def cars(message):
    return message["lines"]["gate"]["in"].get("car", 0)


def totals(broker):
    """Each value that the retained total has had, in order."""
    seen = [cars(counts) for counts in heard(broker, "counts/cam") if counts["lines"]]
    return [total for total, before in zip(seen, [None, *seen], strict=False) if total != before]


@in_virtual_time
async def test_a_total_does_not_dip_while_a_backup_holds_the_outbox(tmp_path):
    async with UnrulyBroker() as broker:
        async with Device(broker, tmp_path) as device:
            await device.cross(40)
        with contextlib.closing(sqlite3.connect(tmp_path / "outbox.db")) as backup:
            backup.execute("SELECT * FROM notes").fetchall()
            async with Device(broker, tmp_path) as device:
                await device.cross()
                assert device.codes() == {"state_unwritable"}
                backup.close()
                await device.cross()
                assert not device.codes()
    assert totals(broker) == [0, 40, 41, 42]


@in_virtual_time
async def test_totals_that_cannot_be_read_are_left_out_until_they_can(tmp_path):
    file, aside = tmp_path / "outbox.db", tmp_path / "aside"
    async with UnrulyBroker() as broker:
        async with Device(broker, tmp_path) as device:
            await device.cross(40)
        file.rename(aside)
        file.mkdir()
        async with Device(broker, tmp_path) as device:
            await device.cross()
            assert heard(broker, "counts/cam")[-1]["lines"] == {}
            file.rmdir()
            aside.rename(file)
            await asyncio.sleep(5)
    assert totals(broker) == [0, 40, 41]


@pytest.mark.parametrize("power_cut", [False, True])
@in_virtual_time
async def test_a_start_on_an_unwritable_card_keeps_totals_and_backlog(tmp_path, power_cut):
    async with UnrulyBroker(refused=("events/cam",)) as broker:
        async with Device(broker, tmp_path / "stopped") as device:
            await device.cross(40)
            await device.cross(2)
            shutil.copytree(tmp_path / "stopped", tmp_path / "cut")
        broker.refused = ()
        with unwritable_disk():
            async with Device(broker, tmp_path / ("cut" if power_cut else "stopped")) as device:
                await device.cross()
                assert device.codes() == {"state_unwritable"}
    assert totals(broker) == [0, 40, 42, 43]
    assert len({event["id"] for event in heard(broker, "events/cam")}) == 43


@in_virtual_time
async def test_a_reload_on_an_unwritable_card_keeps_what_waits_in_memory(tmp_path):
    async with UnrulyBroker(refused=("events/cam",)) as broker:
        with unwritable_disk():
            async with Device(broker, tmp_path) as device:
                await device.cross(40)
            broker.refused = ()
            async with Device(broker, tmp_path, device.sender.unsaved) as device:
                await device.cross()
                assert device.sender.readings() == {"events": 0, "bytes": 0, "dropped": 0}
    assert totals(broker) == [0, 40, 41]
    assert len({event["id"] for event in heard(broker, "events/cam")}) == 41


@pytest.mark.parametrize(("restarts", "sent"), [(2, 3), (0, 5)])
@in_virtual_time
async def test_a_summary_has_one_set_of_figures_on_a_full_disk(tmp_path, clock, restarts, sent):
    async with UnrulyBroker() as broker:
        async with Device(broker, tmp_path) as device:
            await device.cross(3)
        with unwritable_disk():
            async with Device(broker, tmp_path) as device:
                await device.cross(2)
                clock[0] += EVERY
                await device.cross(0)
            for _ in range(restarts):
                async with Device(broker, tmp_path) as device:
                    await device.cross(0)
        async with Device(broker, tmp_path, device.sender.unsaved) as device:
            await device.cross(0)
    summaries = heard(broker, "summaries/cam")
    assert {(each["id"], cars(each)) for each in summaries} == {(summaries[0]["id"], sent)}


@pytest.mark.parametrize("harm", [os.unlink, lambda file: os.truncate(file, 0)])
@in_virtual_time
async def test_totals_outlive_the_loss_of_the_outbox_and_that_is_reported(tmp_path, harm):
    async with UnrulyBroker() as broker:
        async with Device(broker, tmp_path / "stopped") as device:
            await device.cross(39)
            await device.cross(then_wait=COPY_SECONDS)
            shutil.copytree(tmp_path / "stopped", tmp_path / "cut")
            await device.cross()
        for state, total in ((tmp_path / "cut", 40), (tmp_path / "stopped", 41)):
            harm(state / "outbox.db")
            async with Device(broker, state) as device:
                assert device.codes() == {"outbox_damaged"} and totals(broker)[-1] == total


@pytest.mark.parametrize("content", [b"", b"junk" * 999])
@in_virtual_time
async def test_the_copy_serves_while_a_ruined_outbox_cannot_be_rebuilt(tmp_path, content):
    async with UnrulyBroker() as broker:
        async with Device(broker, tmp_path) as device:
            await device.cross(40)
        (tmp_path / "outbox.db").write_bytes(content)
        with unwritable_disk():
            async with Device(broker, tmp_path) as device:
                await device.cross()
    assert totals(broker) == [0, 40, 41] and len(broker.on("events/cam")) == 41


@in_virtual_time
async def test_totals_that_are_lost_with_no_copy_are_reported(tmp_path):
    (tmp_path / "outbox.db").touch()
    async with UnrulyBroker() as broker, Device(broker, tmp_path) as device:
        assert "lost the running figures of its totals" in str(device.status.problems)


@in_virtual_time
async def test_the_first_format_of_the_copy_is_read(tmp_path):
    shutil.copy(FIXTURES / "totals-1.json", tmp_path / "totals.json")
    async with UnrulyBroker() as broker, Device(broker, tmp_path):
        assert totals(broker) == [1234]


@in_virtual_time
async def test_events_share_writes_and_cost_the_same_beside_idle_cameras(tmp_path):
    async def bytes_written(name, events, **others):
        """In a usual second, which is one in which SQLite does not empty its log."""
        async with UnrulyBroker() as broker, Device(broker, tmp_path / name, **others) as device:
            for source in others:
                await device.cross(source=source, then_wait=0)
            seconds = []
            for _ in range(9):
                before = psutil.Process().io_counters().write_chars
                for _ in range(events):
                    await device.cross(then_wait=1 / events)
                seconds.append(psutil.Process().io_counters().write_chars - before)
            return statistics.median(seconds)

    assert 2_000 < (alone := await bytes_written("alone", 1)) < 16_000
    assert await bytes_written("beside", 1, **{f"{n:060}": CAMERA for n in range(63)}) < 12_000
    assert await bytes_written("burst", 20) < 5 * alone
