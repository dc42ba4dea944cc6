"""A device's row on the page: the row of `fleet`, with ages, and what its readings warn of."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

from agent.fleet import parse, summary
from agent.fleet.dashboard.liveness import Liveness, Record
from agent.fleet.devices import Device
from agent.fleet.orders.clock import BEFORE_FIRST_RELEASE
from agent.protocol.messages import Problem
from agent.protocol.topics import DEFAULT_MODEL

HOT_CELSIUS = 80  # where a Raspberry Pi begins to slow down
FULL_SHARE, FULL_BYTES = 0.05, 1_000_000_000  # a disk is nearly full with less free than both
DAY = 86_400
WORST_FIRST = ("offline", "silent", "degraded", "unknown", "online")


def row(
    device: Device,
    liveness: Liveness,
    usual: Mapping[str | None, str],
    failed_rollouts: Mapping[str, str] | None,
) -> dict[str, Any]:
    listed = summary.summarise(device, usual, failed_rollouts=failed_rollouts)
    record, state = liveness.record(device.name), liveness.state(device)
    readings = list(_from_readings(record))
    reported = device.status.get("warnings", []) if device.status else []
    warnings = [*readings, *reported[: summary.MAX_PROBLEMS]]
    orders = {DEFAULT_MODEL: listed["update"], **listed["named_updates"]}
    updates = [{**update, "model": name} for name, update in orders.items() if update]
    found: dict[str, Any] = {**listed, "state": state, "warnings": warnings, "updates": updates}
    found["failed_orders"] = list(_from_orders(device))
    if not liveness.telemetry(device):
        found |= dict.fromkeys(("fps", "memory_bytes", "temperature"))
    if state not in ("online", "degraded"):
        found |= _last_known(device, record)
    if not device.reachable and record.status:
        found["problems"] = record.status["problems"][: summary.MAX_PROBLEMS] + listed["problems"]
    # A failed order comes after a board's own trouble, since what it ran before serves on.
    troubles = [readings, summary.rank(listed) % 2 == 0, reported]
    worst = next((place for place, has in enumerate(troubles) if has), len(troubles))
    # One that is being checked keeps its place, or the list would jump whenever a page opens.
    settled = device.state if state == "checking" else state
    return found | {
        "heard": device.heard_at,
        "settled": settled,
        "has_warning": any(troubles),
        "rank": (len(troubles) + 1) * WORST_FIRST.index(settled) + worst,
    }


def _last_known(device: Device, record: Record) -> dict[str, Any]:
    """Describe an absent device by its last status, or else by its retained messages."""
    retained, status = summary.last_known(device), record.status
    models = retained["models"]
    reported = parse.seconds_of(retained["newest_retained"])
    has_named = len(device.model_orders()) > 1
    return {
        "model": (status and status["model"]) or models.get(DEFAULT_MODEL),
        "models": (status and status.get("models")) or (models if has_named else {}),
        "sources": dict.fromkeys(device.status["sources"] if device.status else (), "unknown"),
        "reported": reported if BEFORE_FIRST_RELEASE < reported <= time.time() else None,
        "departure": _departure(device),
    }


def _departure(device: Device) -> str | None:
    """Tell how it went offline. A goodbye carries a time, and a will has none."""
    if device.status and device.status["state"] == "offline":
        return "stopped" if "status" in device.retained_at else "vanished"
    return "vanished" if device.lost else None


def _from_orders(device: Device) -> Iterator[Problem]:
    for topic, what in {"settings": "settings", "agent": "upgrade"}.items():
        if (report := device.under(topic).state) and report["state"] in summary.FAILED:
            verdict = str(report["state"]).replace("_", " ")
            yield {"code": f"{what}_failed", "message": f"{what} {verdict}: {report['reason']}"}


def _from_readings(record: Record) -> Iterator[Problem]:
    """Yield the problems in the last telemetry, which may tell why a device went offline."""
    if not (telemetry := record.telemetry):
        return
    cpu, disk = telemetry["cpu"], telemetry.get("disk")
    if (heat := summary.hottest(telemetry) or 0) >= HOT_CELSIUS:
        yield {"code": "hot", "message": f"hot, at {heat:.0f} °C"}
    if cpu.get("under_voltage"):
        yield {"code": "under_voltage", "message": "under-voltage: the power supply is too weak"}
    elif cpu.get("under_voltage_since_boot"):
        yield {"code": "under_voltage", "message": "under-voltage at some time since it booted"}
    if cpu.get("throttled"):
        yield {"code": "throttled", "message": "the CPU is throttled"}
    free = disk.get("free_bytes", FULL_BYTES) if disk else FULL_BYTES
    if disk and free < min(FULL_BYTES, FULL_SHARE * disk.get("total_bytes", 0)):
        yield {"code": "disk_full", "message": f"disk nearly full, {free / 1e6:,.0f} MB free"}
    if restarts := telemetry.get("restarts"):
        yield {"code": "restarts", "message": f"the worker restarted {_times(restarts)}"}
    if starts := sum(time.time() - moment < DAY for moment in record.starts):
        yield {"code": "restarts", "message": f"the daemon restarted {_times(starts)} in a day"}


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"
