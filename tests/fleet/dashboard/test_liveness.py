"""Quiet devices are pinged again and again, but only while somebody can see a page."""

import aiohttp

from agent.config.broker import Mqtt
from agent.fleet import dashboard
from agent.fleet.dashboard import liveness, session


async def test_a_device_that_stops_answering_is_found_out_by_a_visible_page(
    boards, broker, monkeypatch
):
    for name in ("QUIET_SECONDS", "ANSWER_SECONDS", "RETRY_SECONDS", "TICK_SECONDS"):
        monkeypatch.setattr(liveness, name, 0.1)
    monkeypatch.setattr(session, "HEARTBEAT_SECONDS", 0)
    boards.add("a")
    async with (
        dashboard.serve(Mqtt(url=broker.url)) as url,
        aiohttp.ClientSession() as client,
        client.ws_connect(f"{url}live") as page,
    ):

        async def pings_at_next_update():
            await page.receive_json()
            return len(boards.commands)

        async def until(state, fps):
            while not any(
                (row["state"], row["fps"]) == (state, fps)
                for row in (await page.receive_json())["fleet"]["rows"]
            ):
                pass

        await until("online", 12.5)
        await page.send_json({"hidden": True})
        while await pings_at_next_update() != await pings_at_next_update():
            pass
        boards.running.clear()
        await page.send_json({})
        await until("silent", None)
        boards.running.add("a")
        await until("online", 12.5)
