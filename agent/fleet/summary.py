"""One device as a row, for the table, its JSON and the web page alike."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from typing_extensions import TypedDict

from agent.fleet.devices import Device
from agent.messages import Model, Problem, Telemetry

MAX_PROBLEMS = 100
FAILED = ("rejected", "rolled_back", "refused")
DIFFERS = "release_differs"
WORST_FIRST = ("offline", "degraded", "unknown", "online")


class Update(TypedDict):
    """How the last order went: a state of `model/state`, or else `waiting` or `refused`."""

    state: str
    action: str | None
    release: str | None  # the bundle's name and version
    serial: int | None
    reason: str | None
    progress: float | None
    failure: str | None  # why the rollout failed, if this order takes it back


class Row(TypedDict):
    device: str
    state: str
    problems: list[Problem]
    group: str | None
    version: str | None
    model: Model | None
    models: dict[str, Model | None]  # each one in use, if it has named ones
    sources: dict[str, str]  # each one's state
    update: Update | None
    named_updates: dict[str, Update]  # the last order for each named model that has had one
    fps: float | None  # of all sources together
    memory_bytes: int | None  # PSS of both processes
    temperature: float | None  # of the hottest sensor


def usual_releases(devices: Iterable[Device]) -> dict[str | None, str]:
    """For each group, the name and version of the deployed model that most of it runs."""
    counts = Counter(
        (device.group, f"{model['name']} {model['version']}")
        for device in devices
        if (state := device.model_state) and state["bundle"] and (model := state["active"])
    )
    return {group: release for (group, release), _ in reversed(counts.most_common())}


def summarise(device: Device, usual: Mapping[str | None, str]) -> Row:
    status = device.status
    telemetry = device.telemetry if device.reachable else None
    sources = status["sources"] if status and device.reachable else {}
    problems = status["problems"][:MAX_PROBLEMS] if status and not device.lost else []
    return {
        "device": device.name,
        "state": device.state,
        "problems": problems + _missed_release(device, usual.get(device.group)),
        "group": device.group,
        "version": (status["version"] or None) if status else None,
        "model": status["model"] if status else None,
        "models": status.get("models", {}) if status else {},
        "sources": {name: source["state"] for name, source in sources.items()},
        "update": _update(device),
        "named_updates": {
            name: update
            for name, state in device.named_states.items()
            if (update := _update(Device(device.name, model_state=state)))
        },
        "fps": frame_rate(telemetry) if telemetry else None,
        "memory_bytes": memory_used(telemetry) if telemetry else None,
        "temperature": hottest(telemetry) if telemetry else None,
    }


def frame_rate(telemetry: Telemetry) -> float | None:
    rates = [source["fps"] for source in telemetry["sources"].values() if "fps" in source]
    return round(sum(rates), 2) if rates else None


def memory_used(telemetry: Telemetry) -> int | None:
    return telemetry["memory"].get("pss_bytes") or telemetry["memory"].get("rss_bytes")


def hottest(telemetry: Telemetry) -> float | None:
    return max(telemetry.get("temperature", {}).values(), default=None)


def rank(row: Row) -> int:
    """Lower is more unwell. A failed update is a lesser trouble, as the old model serves on."""
    updates = filter(None, [row["update"], *row["named_updates"].values()])
    failed = any(update["state"] in FAILED for update in updates)
    failed = failed or any(problem["code"] == DIFFERS for problem in row["problems"])
    return 2 * WORST_FIRST.index(row["state"]) + (not failed)


def unwell_first(rows: Iterable[Row]) -> list[Row]:
    def natural(name: str) -> str:  # gate-2 comes before gate-10
        return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name.casefold())

    return sorted(rows, key=lambda row: (rank(row), natural(row["device"])))


def _missed_release(device: Device, usual: str | None) -> list[Problem]:
    """A revert names no release to run, so a board that is replaced after one is left with none."""
    order, state = device.order, device.model_state
    if not (order and state and order.action == "revert" and order.serial == state["serial"]):
        return []
    had_nothing_to_revert = (state["reason"] or "").startswith("nothing to do")
    if state["state"] != "active" or state["bundle"] or not (usual or had_nothing_to_revert):
        return []
    how = f"differs from its group, which runs {usual}" if usual else "may differ from the fleet"
    return [{"code": DIFFERS, "message": f"it has no deployed model, and {how}"}]


def _update(device: Device) -> Update | None:
    order, report = device.order, device.model_state
    bundle = order.bundle if order else None
    update: Update = {
        "state": "waiting",
        "action": order.action if order else None,
        "release": f"{bundle.name} {bundle.version}" if bundle else None,
        "serial": order.serial if order else None,
        "reason": None,
        "progress": None,
        "failure": device.order_failure if order else None,
    }
    if not report:
        return update if order else None
    refusal = report.get("refused")
    if order and refusal and refusal["digest"] == device.order_digest:
        update["state"], update["reason"] = "refused", refusal["reason"]
    elif report["state"] and (not order or order.serial == report["serial"]):
        update["state"], update["reason"] = report["state"], report["reason"]
        update["serial"], update["progress"] = report["serial"], report.get("progress")
    elif not order:
        return None
    return update
