"""`collect` stores what it hears, survives junk, and sends one message for many troubles."""

import asyncio
import contextlib

import pytest
from aiohttp import web

from agent.config.broker import Mqtt
from agent.errors import SettingsError
from agent.fleet.collect import collect, collector, notifier
from agent.fleet.report.database import Changes, Database, Place
from tests.fleet.boards import JUNK

pytest.importorskip("apprise")
SUMMARY = {"id": "1", "source": "door", "observed": 900, "lines": {"exit": {"in": {"cat": "x"}}}}
SUMMARY |= {"start": "2026-01-01T00:00:00Z", "end": "2026-01-01T00:15:00Z"}


async def until(condition):
    for _ in range(3000):
        if condition():
            return
        await asyncio.sleep(0.02)
    raise AssertionError("it never came to be")


@pytest.fixture
async def webhook():
    """It fails once, as a service may."""
    messages = []

    async def take(request):
        messages.append((await request.json())["message"])
        return web.Response(status=500 if len(messages) == 1 else 200)

    app = web.Application()
    app.router.add_post("/", take)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    yield f"json://127.0.0.1:{runner.addresses[0][1]}/", messages
    await runner.cleanup()


@pytest.fixture
def database(tmp_path, monkeypatch):
    for name in ("GATHER_SECONDS", "PAUSE_SECONDS", "RETRY_SECONDS", "TICK_SECONDS"):
        monkeypatch.setattr(notifier, name, 0.05)
    monkeypatch.setattr(collector, "TICK_SECONDS", 0.05)
    return Database(tmp_path / "fleet.db", writes=True)


@contextlib.asynccontextmanager
async def collecting(broker, database, url):
    task = asyncio.create_task(collect(Mqtt(url=broker.url), database.file, None, [url], 0))
    try:
        yield
    finally:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task


async def test_it_stores_and_notifies(broker, boards, webhook, database):
    url, messages = webhook
    boards.add(*(f"d{n}" for n in range(40)), state="offline", site={"name": "<b>Ulm"})
    async with collecting(broker, database, url):
        await until(lambda: len(database.notified()) == 40)
        assert messages[0] == messages[1] and len(messages) == 2
        assert "(<b>Ulm) is offline" in messages[0] and messages[0].endswith("and 10 more")
        for payload in [*JUNK, SUMMARY | {"end": "never"}, SUMMARY, SUMMARY]:
            boards.say("d1", "summaries/door", payload)
        boards.say("d1", "status", b"", retain=True)
        await until(lambda: database.stays()["d1"][-1].until == 1_767_226_500 and messages[2:])
        assert messages[2:] == ["Over: d1 (<b>Ulm) is offline"]


async def test_a_restart_repeats_nothing_that_was_told_and_loses_nothing_that_waited(
    broker, boards, webhook, database, monkeypatch
):
    url, messages = webhook
    monkeypatch.setattr(notifier, "PAUSE_SECONDS", 600)
    boards.add("told", state="offline")
    async with collecting(broker, database, url):
        await until(lambda: messages[1:])
        boards.add("waits", state="offline")
        await until(lambda: "waits" in database.stays() and database.notified())
    async with collecting(broker, database, url):
        await until(lambda: messages[2:])
    assert messages[1:] == ["told is offline", "waits is offline"]


async def test_a_dead_device_is_told_of_although_the_broker_has_forgotten_it(
    broker, webhook, database
):
    url, messages = webhook
    places = dict.fromkeys(["dead", "retired"], Place(None, None, 0))
    database.write(Changes(places, retired={"retired"}))
    async with collecting(broker, database, url):
        await until(lambda: messages)
    assert messages[0] == "dead is offline"


def test_a_wrong_address_is_refused_and_not_repeated():
    with pytest.raises(SettingsError, match="address 1") as raised:
        notifier.Recipient("nothing://secret", 1)
    assert "secret" not in str(raised.value)
