"""Keeping a wrong clock out of orders.

An order's serial is its signer's time, and a device takes only serials above its last. So an order
from the future can make it refuse every other until then.
"""

import asyncio
import contextlib
import time
from datetime import datetime, timezone

from agent.errors import AgentError
from agent.fleet import parse
from agent.fleet.devices import Device, is_device_id
from agent.fleet.requests import Reply, RequestError
from agent.fleet.watcher import FleetWatcher
from agent.protocol.messages import timestamp
from agent.system.logs import log

DAY = 86_400
NOTABLE_LEAD_SECONDS = 600
SAMPLE = 20  # devices that are asked for their time
ANSWER_SECONDS = 4
BEFORE_FIRST_RELEASE = datetime(2026, 12, 1, tzinfo=timezone.utc).timestamp()


def new_serial() -> int:
    return time.time_ns() // 1_000_000


def is_far_ahead(serial: int) -> bool:
    """Tell whether a serial is from a wrong clock, and so cannot show which order came later."""
    return serial > new_serial() + DAY * 1000


async def check(watcher: FleetWatcher) -> None:
    """Raises AgentError if every device that may know the time is over a day behind us."""
    leads = await _leads(watcher)
    if not leads:
        return
    name = min(leads, key=leads.__getitem__)
    if (lead := leads[name]) > DAY:
        now = new_serial() / 1000
        raise AgentError(
            f"this machine's clock is {lead / DAY:,.1f} days ahead of the devices': it says "
            f"{timestamp(now)}, and {name} says {timestamp(now - lead)}. Nothing was sent. Set "
            "the clock, or add --ignore-clock if it is the devices that are wrong"
        )
    if lead > NOTABLE_LEAD_SECONDS:
        log.warning(
            "this machine's clock is ahead of the devices'; for that long they will refuse "
            "orders from a machine whose clock agrees with theirs",
            minutes=round(lead / 60),
        )


async def _leads(watcher: FleetWatcher) -> dict[str, float]:
    """Ping the devices, and return how many seconds our clock is ahead of each."""
    online = [d for d in watcher.devices.values() if d.reachable and is_device_id(d.name)]
    leads = {}

    async def measure(device: Device) -> None:
        with contextlib.suppress(RequestError):
            reply = await watcher.requests.ask(device.name, "ping", waits=[ANSWER_SECONDS])
            if clock := _believable_time(device, reply):
                leads[device.name] = new_serial() / 1000 - clock

    asking = [asyncio.create_task(measure(device)) for device in online[:SAMPLE]]
    for answer in asyncio.as_completed(asking):
        await answer
        if any(lead <= NOTABLE_LEAD_SECONDS for lead in leads.values()):
            break
    for task in asking:
        task.cancel()
    return leads


def _believable_time(device: Device, reply: Reply) -> float | None:
    """A clock that no time service has set may still be right, as with a battery.

    It is believed unless it is earlier than this software, or than the device's own last order.
    """
    clock = parse.seconds_of(str(reply.get("ts")))
    last_order = (device.under("model").state or {}).get("serial") or 0
    earliest = max(BEFORE_FIRST_RELEASE, last_order / 1000 - DAY)
    return clock if clock >= (0 if reply.get("clock_synced", True) else earliest) else None
