"""Asking devices for their history."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from pydantic_core import to_json

from agent.config.broker import Mqtt
from agent.errors import AgentError
from agent.fleet import parse
from agent.fleet.report.periods import Periods
from agent.fleet.report.rows import Row, RowMaker
from agent.fleet.requests import RequestError, Requests, from_each
from agent.fleet.watcher import follow
from agent.protocol.messages import PeriodSummary

AT_ONCE = 50  # devices; answers are large, and those that queue for long would be asked for again


class Report(NamedTuple):
    rows: list[Row]
    notes: list[str]  # on what the rows leave out
    unanswered: dict[str, str]  # why, by device


async def read(
    mqtt: Mqtt, names: Sequence[str] | None, group: str | None, periods: Periods
) -> Report:
    """Of the devices that are named and in the group. Either may be None, for any."""
    async with follow(mqtt, names) as watcher:
        # A named device of which nothing is known may well be in the group.
        chosen = [n for n, d in watcher.devices.items() if group in (None, d.group) or not d.known]
        if not chosen:
            where = f"in the group {group}" if group else f"under {mqtt.prefix}/"
            raise AgentError(f"no device is {where} on {mqtt.name()}")
        return await gather(watcher.requests, sorted(chosen), periods)


async def gather(requests: Requests, names: Sequence[str], periods: Periods) -> Report:
    maker, report = RowMaker(periods), Report([], [], {})
    query = {"since": periods.bounds[0], "periods": periods.runs()}

    async def fetch(name: str) -> list[Row]:
        summaries, undated = [], None
        async for reply in requests.pages(name, "summaries", **query, now=time.time()):
            summaries += [parse.read(PeriodSummary, to_json(item)) for item in reply["items"]]
            undated = reply.get("undated")
        if type(undated) is int and undated:
            report.notes.append(f"{name}: {undated:,} summaries have no true date")
        return list(maker.rows(name, list(filter(None, summaries))))

    for name, answer in (await from_each(names, fetch, AT_ONCE)).items():
        if isinstance(answer, RequestError):
            report.rows.append(maker.unanswered(name, str(answer)))
            report.unanswered[name] = str(answer)
        else:
            report.rows.extend(answer)
    if report.unanswered:
        report.notes.append(f"{len(report.unanswered):,} of {len(names):,} devices gave no answer")
    return report
