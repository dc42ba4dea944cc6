"""Asking devices for their history."""

import time
from collections.abc import Sequence

from pydantic_core import to_json

from agent.config.broker import Mqtt
from agent.errors import AgentError
from agent.fleet import parse
from agent.fleet.report.history import DeviceHistory
from agent.fleet.report.periods import Periods
from agent.fleet.requests import RequestError, Requests, from_each
from agent.fleet.watcher import follow
from agent.protocol.messages import HistoryLoss

AT_ONCE = 50  # devices; answers are large, and those that queue for long would be asked for again


async def read(
    mqtt: Mqtt, names: Sequence[str] | None, group: str | None, periods: Periods
) -> list[DeviceHistory]:
    """Ask the devices that are named and in the group. Either may be None, for any."""
    async with follow(mqtt, names) as watcher:
        # A named device of which nothing is known may well be in the group.
        chosen = [n for n, d in watcher.devices.items() if group in (None, d.group) or not d.known]
        if not chosen:
            where = f"in the group {group}" if group else f"under {mqtt.prefix}/"
            raise AgentError(f"no device is {where} on {mqtt.name()}")
        return await gather(watcher.requests, sorted(chosen), periods)


async def gather(requests: Requests, names: Sequence[str], periods: Periods) -> list[DeviceHistory]:
    query = {"since": periods.bounds[0], "periods": periods.runs()}

    async def fetch(name: str) -> DeviceHistory:
        history = DeviceHistory(name)
        async for reply in requests.pages(name, "summaries", **query, now=time.time()):
            for summary in reply["items"]:
                history.add(summary)
            if type(undated := reply.get("undated")) is int:
                history.undated = undated
            history.lost = parse.read(HistoryLoss, to_json(reply.get("lost")))
        return history

    return [
        DeviceHistory(name, unanswered=str(answer)) if isinstance(answer, RequestError) else answer
        for name, answer in (await from_each(names, fetch, AT_ONCE)).items()
    ]
