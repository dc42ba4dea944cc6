"""Telling systemd how we are. Without systemd, none of this does anything."""

import asyncio
import os
import time

from agent.supervisor.broker.status import Status
from agent.supervisor.worker.watchdog import WorkerWatchdog
from agent.system.notices import notify

STUCK_SECONDS = 20  # The watchdog checks every second, and waits at most 8 between workers.


async def show_status(status: Status) -> None:
    shown = ""
    while await status.changed.until(lambda: _summary(status) != shown):  # noqa: B023
        shown = _summary(status)
        notify(f"STATUS={shown}")


async def feed_watchdog(watchdog: WorkerWatchdog) -> None:
    """Tell systemd that the supervisor is not stuck, even if a camera or the broker is away."""
    microseconds = os.environ.get("WATCHDOG_USEC", "")
    while True:
        if time.monotonic() - watchdog.last_checked < STUCK_SECONDS:
            notify("WATCHDOG=1")
        await asyncio.sleep(int(microseconds) / 3e6 if microseconds.isdigit() else 3600)


def _summary(status: Status) -> str:
    if status.problems:
        return f"degraded: {'; '.join(problem['message'] for problem in status.problems)}"[:300]
    serving = [f"{m['name']} on {m['backend']}" for m in status.models.values() if m]
    return f"online: {', '.join(serving)}"
