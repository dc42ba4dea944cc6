"""Answers are gathered whole from many devices, and a device that gives none is explained."""

import asyncio

import pytest

from agent.config.broker import Mqtt
from agent.fleet import requests, watcher
from agent.fleet.requests import RequestError, SilentError, from_each
from agent.protocol import messages
from agent.supervisor.broker.commands import Commands, page
from agent.supervisor.broker.connection import BrokerConnection
from agent.system.tasks import first_of
from tests.fleet.boards import status

LINES = [f"{number} " + "é" * 500 for number in range(60)]


async def lines(request):
    start = request.get("after", -1) + 1
    return page(enumerate(LINES[start:], start))


def test_pages_are_gathered_and_every_failure_is_named(broker, monkeypatch):
    monkeypatch.setattr(requests, "ATTEMPT_SECONDS", (0.5, 1))
    settings, others = Mqtt(url=broker.url), broker.listen("edge/#")
    names = ["new", "off", "lacking", "mute", "gone"]
    for name in names:
        others.publish(
            f"edge/{name}/status", status("offline" if name == "gone" else "online"), True
        )

    found = {}

    async def ask():
        async with watcher.follow(settings) as fleet:

            async def items(name):
                pages = fleet.requests.pages(name, "lines")
                return [item async for reply in pages for item in reply["items"]]

            found.update(await from_each(names, items))

    async def main():
        links = [BrokerConnection(settings, name) for name in ("new", "off", "lacking")]
        new, off, _ = devices = list(map(Commands, links))
        new.register("lines", lines)
        off.decline("lines", "lines are off")
        await first_of(ask(), *(d.run() for d in devices), *(link.run(dict) for link in links))

    asyncio.run(main())
    assert found["new"] == LINES
    assert len({reply["tag"] for reply in others.messages("edge/new/reply/+")}) > 2
    assert str(found["off"]) == "lines are off"
    assert others.messages("edge/off/reply/+")[0]["code"] == "off"
    assert "too old" in str(found["lacking"])
    assert [type(found[name]) for name in names[2:]] == [RequestError, SilentError, SilentError]
    assert "offline" in str(found["gone"])


def test_an_item_that_no_message_holds_is_an_error():
    assert page([(1, "x" * 100_000), (2, "y")])["next"] == 1
    with pytest.raises(ValueError, match="too large"):
        page([(1, "x" * messages.MAX_BYTES)])
