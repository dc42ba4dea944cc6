"""The real outbox, sender and client deliver every event, whatever the broker and the link do."""

import asyncio
import contextlib
import json
import math
import os
import random
import shutil

import pytest

from agent.config.settings import Settings
from agent.protocol import messages
from agent.supervisor.broker.connection import BrokerConnection
from agent.supervisor.broker.status import Status
from agent.supervisor.publishing import outbox, outbox_sender
from agent.supervisor.publishing.outbox import QueuedMessage
from agent.system.tasks import first_of
from tests.doubles.broker import UnrulyBroker
from tests.support.virtual_time import InlineExecutor, in_virtual_time, until

SEEDS = int(os.environ.get("SEEDS", "6"))


@pytest.fixture(autouse=True)
def no_threads(monkeypatch):
    monkeypatch.setattr(outbox_sender, "ThreadPoolExecutor", InlineExecutor)


class Device:
    """The publishing half of a daemon. Its events are numbered in one series."""

    def __init__(self, broker, folder, outbox=None, **mqtt):
        given = {"mqtt": {"url": broker.url, **mqtt}, "outbox": outbox or {}}
        self.settings = Settings.model_validate(
            {"device_id": "d1", "state_dir": folder / "state", **given}
        )
        self.broker, self.posted, self.codes = broker, [], set()

    async def __aenter__(self):
        settings = self.settings
        self.link = BrokerConnection(settings.mqtt, "d1", settings.outbox.rate)
        self.status = Status(settings, self.link)
        self.sender = outbox_sender.OutboxSender(settings, self.link, self.status)
        self.sender.keep("totals", lambda source: b"", lambda saved: None)
        await self.sender.open()
        jobs = self.link.run(self.status.offline), self.status.follow_connection()
        self._task = asyncio.create_task(first_of(*jobs, self.sender.run(), self._note_codes()))
        await asyncio.sleep(0.1)
        return self

    async def __aexit__(self, *_):
        self._task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await self._task

    async def restart(self, power_cut=False):
        state = self.settings.state_dir
        await asyncio.sleep(outbox_sender.GATHER_SECONDS + 0.001)  # in which all is written
        if power_cut:
            shutil.copytree(state, card := state.with_name("card"))
        await self.__aexit__()
        if power_cut:
            shutil.rmtree(state)
            card.rename(state)
        await self.__aenter__()

    def post(self, source="a", count=1, **fields):
        for _ in range(count):
            event = {"id": len(self.posted), "text": "x" * 300, **fields}
            self.posted.append((source, asyncio.get_running_loop().time()))
            self.sender.post(QueuedMessage(f"events/{source}", messages.encode(event)))

    def events(self, source):
        return [json.loads(message.payload) for message in self.broker.on(f"events/{source}")]

    def ids(self, source):
        return [event["id"] for event in self.events(source)]

    def longest_delay(self, source="a"):
        arrivals = reversed(self.broker.on(f"events/{source}"))
        first = {json.loads(message.payload)["id"]: message.at for message in arrivals}
        return max(first.get(n, math.inf) - at for n, (_, at) in enumerate(self.posted))

    def problem(self, code):
        """Its message, by the last status that the broker got."""
        last = json.loads(self.broker.on("status")[-1].payload)
        listed = last["problems"] + last["warnings"]
        return next((entry["message"] for entry in listed if entry["code"] == code), None)

    async def drained(self, seconds):
        return await until(lambda: not self.sender.readings()["events"], seconds)

    async def _note_codes(self):
        while True:
            self.codes |= {problem["code"] for problem in self.status.problems}
            await self.status.changed.wait()


def is_subsequence(wanted, found):
    remaining = iter(found)
    return all(item in remaining for item in wanted)


@pytest.mark.parametrize("seed", range(SEEDS))
@in_virtual_time
async def test_every_event_arrives_in_order_or_is_counted_and_reported(seed, tmp_path):
    chance = random.Random(seed)
    pick = chance.choice
    broker = UnrulyBroker(chance, pick([1, 10, 100]), pick([8_000, 200_000]))
    broker.too_large = pick(["advertised", "hang up", "answer"])
    cap, protocol = pick([64, 64, 0.15]), pick(["5", "5", "3.1.1"])
    faults = {
        "drops": [0, 0.02, 0.3],
        "lost_acks": [0, 0.1],
        "hangups": [0, 0.02],
        "latency": [0.0005, 0.05, 2],
        "per_second": [math.inf, 20],
        "uplink": [math.inf, 6_000],
        "refused": [(), ("events/b",), ("events/a", "status")],
        "is_deaf": [False, False, True],
    }
    oversize = set()
    async with broker, Device(broker, tmp_path, {"max_mb": cap}, protocol=protocol) as device:
        for _ in range(40):
            name = pick(list(faults))
            setattr(broker, name, pick(faults[name]))
            device.post(pick("abc"), pick([1, 1, 3, 25]))
            if chance.random() < 0.15:
                device.post(pick("abc"), snapshot="p" * 12_000)
            if chance.random() < 0.04:
                oversize.add(len(device.posted))
                device.post(pick("abc"), label="x" * 12_000)
            device.link.send_result("edge/d1/detections/a", {"x": "y" * 2000}, at=0)
            if chance.random() < 0.08:
                await device.restart(power_cut=pick([True, False]))
            await asyncio.sleep(chance.expovariate(1))
        for name, (healthy, *_) in faults.items():
            setattr(broker, name, healthy)
        await device.drained(600)
        dropped = device.sender.readings()["dropped"]

    missing = set()
    for source in "abc":
        arrived = device.ids(source)
        missing |= {n for n, (its, _) in enumerate(device.posted) if its == source} - {*arrived}
        if "outbox_full" not in device.codes:  # which may take a row before its second copy goes
            assert is_subsequence(sorted(set(arrived)), arrived)
    assert len(missing) <= dropped and not broker.violations
    assert missing <= oversize or "outbox_full" in device.codes
    assert not missing or device.codes & {"outbox_full", "event_undeliverable"}


@in_virtual_time
async def test_a_lost_event_is_sent_again_on_a_new_connection_with_those_behind_it(tmp_path):
    async with UnrulyBroker() as broker, Device(broker, tmp_path) as device:
        broker.drops = 1
        device.post()
        await until(lambda: broker.discarded, 1)
        broker.drops = 0
        device.post(count=4)
        await device.drained(14)
    assert device.ids("a")[-5:] == [0, 1, 2, 3, 4] and broker.connections == 2


@in_virtual_time
async def test_a_broker_that_answers_pings_before_it_acknowledges_gets_each_event_once(tmp_path):
    broker = UnrulyBroker(receive_maximum=10, ack_delay=6)
    async with broker, Device(broker, tmp_path) as device:
        device.post(count=30)
        await device.drained(30)
    assert device.ids("a") == list(range(30))
    assert broker.connections == 1 and not broker.violations


@in_virtual_time
async def test_a_message_that_takes_a_minute_to_cross_the_link_goes_once(tmp_path):
    async with UnrulyBroker(uplink=1500) as broker, Device(broker, tmp_path) as device:
        device.post(count=2, snapshot="p" * 90_000)
        await device.drained(130)
    assert device.ids("a") == [0, 1] and broker.connections == 1


@in_virtual_time
async def test_a_link_that_swallows_everything_is_given_up_and_the_status_says_why(tmp_path):
    async with UnrulyBroker() as broker, Device(broker, tmp_path) as device:
        broker.is_deaf = True
        device.post()
        await until(lambda: device.link.failure, 13)
        broker.is_deaf = False
        await device.drained(15)
        status = json.loads(broker.on("status")[-1].payload)
    assert status["last_disconnect"]["reason"].endswith("the broker stopped answering")


@pytest.mark.parametrize("latency", [pytest.param(0.0005, marks=pytest.mark.faults), 0.05])
@in_virtual_time
async def test_it_slows_down_for_a_broker_that_discards_past_100_a_second(tmp_path, latency):
    broker = UnrulyBroker(receive_maximum=100, per_second=100, latency=latency)
    async with broker, Device(broker, tmp_path) as device:
        device.post(count=2500)
        await device.drained(45)
    assert broker.discarded < 250 and broker.connections == 2
    assert is_subsequence(range(2500), device.ids("a"))


@pytest.mark.faults
@pytest.mark.parametrize(
    ("rate", "link"), [(500, {}), (200, {"receive_maximum": 100, "latency": 0.1})]
)
@in_virtual_time
async def test_a_backlog_drains_at_the_set_rate(tmp_path, rate, link):
    async with UnrulyBroker(**link) as broker, Device(broker, tmp_path, {"rate": rate}) as device:
        device.post(count=2000)
        await device.drained(12.5)
    second_half = broker.on("events/a")[1000:]  # The first has the burst that follows a pause.
    assert 0.95 < 999 / (second_half[-1].at - second_half[0].at) / rate < 1.05
    assert device.ids("a") == list(range(2000))


@pytest.mark.parametrize("link", [{"receive_maximum": 2, "latency": 0.1}, {"uplink": 6000}])
@in_virtual_time
async def test_a_backlog_does_not_silence_telemetry(tmp_path, link):
    async with UnrulyBroker(**link) as broker, Device(broker, tmp_path) as device:
        device.post(count=400)
        for _ in range(10):
            device.link.send("edge/d1/telemetry", {})
            await asyncio.sleep(1)
        assert len(broker.on("telemetry")) >= 7 and device.sender.readings()["events"]


@in_virtual_time
async def test_results_and_replies_take_only_what_events_leave_of_a_slow_link(tmp_path):
    async with UnrulyBroker(uplink=6000) as broker, Device(broker, tmp_path) as device:
        for tick in range(600):
            device.post(count=tick % 2)
            device.link.send_result("edge/d1/detections/a", {"x": "y" * 2500}, at=0)
            if tick % 20 == 0:
                page = "y" * min(60_000, device.link.sender.page_bytes())
                device.link.reply(f"r{tick}", {"items": page})
            await asyncio.sleep(0.1)
        await device.drained(5)
    assert device.longest_delay() < 5 and broker.connections == 1
    assert sum("/reply/" in message.topic for message in broker.received) > 10
    assert device.link.sender.results_dropped > 400


@pytest.mark.faults
@pytest.mark.parametrize("link", [{"receive_maximum": 5, "uplink": 40_000}, {"per_second": 100}])
@in_virtual_time
async def test_results_do_not_starve_events_under_a_brokers_limit(tmp_path, link):
    async with UnrulyBroker(**link) as broker, Device(broker, tmp_path) as device:
        for tick in range(1500):
            device.post(count=tick % 3 == 0)
            for _ in range(2):
                device.link.send_result("edge/d1/detections/a", {"x": "y" * 500}, at=0)
            await asyncio.sleep(1 / 75)
        await device.drained(5)
    assert device.longest_delay() < 15
    assert len(broker.on("detections/a")) > 50


@in_virtual_time
async def test_results_that_would_block_a_slow_link_are_seldom_tried(tmp_path):
    async with UnrulyBroker(uplink=6000) as broker, Device(broker, tmp_path) as device:
        for _ in range(300):
            device.link.send_result("edge/d1/detections/a", {"x": "y" * 60_000}, at=0)
            await asyncio.sleep(1)
    assert len(broker.on("detections/a")) <= 5  # The link would carry 30.


@in_virtual_time
async def test_results_that_make_the_broker_hang_up_do_not_keep_events_back(tmp_path):
    broker = UnrulyBroker(packet_bytes=8000, too_large="hang up")
    async with broker, Device(broker, tmp_path) as device:
        for _ in range(60):
            device.link.send_result("edge/d1/detections/a", {"x": "y" * 20_000}, at=0)
            device.post()
            await asyncio.sleep(1)
        await device.drained(15)
    assert broker.connections <= 4 and set(device.ids("a")) == set(range(60))


@in_virtual_time
async def test_a_refused_retained_topic_is_named_and_sent_once_it_is_allowed(tmp_path):
    async with UnrulyBroker(refused=("config",)) as broker, Device(broker, tmp_path) as device:
        device.link.retain("homeassistant/config", b"{}")
        await until(lambda: "homeassistant/config" in (device.problem("topics_refused") or ""), 1)
        broker.refused = ()
        await until(lambda: broker.on("config") and not device.problem("topics_refused"), 6)


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
@in_virtual_time
async def test_a_refused_topic_holds_up_no_other(tmp_path, protocol):
    broker = UnrulyBroker(refused=("events/a",))
    async with broker, Device(broker, tmp_path, protocol=protocol) as device:
        device.post("a", 400)
        device.post("b", 400)
        await until(lambda: len(set(device.ids("b"))) == 400, 2 if protocol == "5" else 30)
        assert "edge/d1/events/a" in device.problem("events_refused")
        broker.refused = ()
        await device.drained(15)
        assert not device.problem("events_refused")
    assert device.ids("a") == list(range(400))


@pytest.mark.parametrize("way", ["advertised", "hang up", "answer"])
@in_virtual_time
async def test_a_large_event_loses_its_picture_or_is_set_aside(tmp_path, way):
    broker = UnrulyBroker(packet_bytes=8000, too_large=way)
    async with broker, Device(broker, tmp_path) as device:
        device.post(snapshot="p" * 9000)
        device.post(label="x" * 6000)  # which fits
        device.post(label="x" * 20_000)
        device.post()
        await device.drained(30)
        assert "events/a was set aside" in device.problem("event_undeliverable")
        assert device.problem("broker_size_limit") and device.sender.readings()["dropped"] == 1
    first = device.events("a")[-3]
    assert device.ids("a")[-3:] == [0, 1, 3] and first["truncated"] and "snapshot" not in first
    assert (tmp_path / "state/outbox.refused").read_text().startswith('events/a {"id":2,')


@pytest.mark.parametrize(("code", "times"), [(0x8E, 1), (None, 3)])
@in_virtual_time
async def test_a_device_whose_client_id_is_taken_says_so(tmp_path, code, times):
    async with UnrulyBroker() as broker, Device(broker, tmp_path, client_id="gate") as device:
        for _ in range(times):
            assert not device.problem("duplicate_client_id")
            broker.hang_up(code)
            await until(lambda: not device.link.client, 1)
            await until(lambda: device.link.client, 11)
            await asyncio.sleep(1)
        assert "client id gate" in device.problem("duplicate_client_id")
        await until(lambda: not device.problem("duplicate_client_id"), 20)


@pytest.mark.parametrize("harm", ["delete", "delete the folder", "replace", "overwrite"])
@in_virtual_time
async def test_a_file_that_is_changed_under_the_daemon_loses_no_later_event(tmp_path, harm):
    file, other = tmp_path / "state/outbox.db", tmp_path / "other.db"
    with contextlib.closing(outbox.Outbox(other, 10**6)) as empty:
        empty.states()
    async with UnrulyBroker() as broker, Device(broker, tmp_path) as device:
        device.post(count=300)
        await device.drained(5)
        broker.is_deaf = True
        device.post(count=300)
        await asyncio.sleep(1)
        {
            "delete": file.unlink,
            "delete the folder": lambda: shutil.rmtree(file.parent),
            "replace": lambda: other.replace(file),
            "overwrite": lambda: file.write_bytes(other.read_bytes()),
        }[harm]()
        device.post(count=50)
        await device.restart(power_cut=True)
        broker.is_deaf = False
        await device.drained(30)
        missing = set(range(650)) - set(device.ids("a"))
        assert len(missing) == device.sender.readings()["dropped"]
    assert missing <= (set(range(300, 600)) if harm == "overwrite" else set())
    assert "outbox_damaged" in device.codes


@pytest.mark.faults
@in_virtual_time
async def test_a_burst_loses_nothing_while_the_disk_works(tmp_path):
    async with UnrulyBroker(is_deaf=True) as broker, Device(broker, tmp_path) as device:
        device.post(count=19_200)
        device.post(count=60, snapshot="p" * 100_000)
        await device.restart(power_cut=True)
        readings = device.sender.readings()
    assert (readings["events"], readings["dropped"]) == (19_260, 0)


@in_virtual_time
async def test_a_refused_topic_does_not_keep_the_outbox_full(tmp_path):
    broker = UnrulyBroker(refused=("events/b",))
    async with broker, Device(broker, tmp_path, {"max_mb": 0.15}) as device:
        device.post("a", 500)
        device.post("b")
        await until(lambda: "outbox_full" in device.codes, 1)
        await until(lambda: 499 in device.ids("a") and not device.problem("outbox_full"), 15)
        assert device.problem("events_refused")
