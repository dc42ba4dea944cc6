"""One device as a row, for the table, its JSON and the web page alike."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping

from typing_extensions import TypedDict

from agent.fleet.devices import Device
from agent.fleet.order_topics import OrderTopics
from agent.protocol.messages import Model, Problem, RolloutRecord, Telemetry
from agent.protocol.topics import DEFAULT_MODEL
from agent.signing.orders import Order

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
    comparing: bool  # it is `active`, but goes back if the model proves to be blind


class SettingsSummary(TypedDict):
    fingerprint: str  # equal on devices whose settings differ only in addresses and logins
    differs: bool  # from its group's commonest; only `fleet` works that out
    state: str | None  # of the last change from afar
    reason: str | None


class LastKnown(TypedDict):
    """Describes an absent device, which may have run for long after its last message."""

    models: dict[str, Model]
    newest_retained: str | None  # by its own clock


class Row(TypedDict):
    device: str
    state: str
    problems: list[Problem]
    group: str | None
    site: str | None
    version: str | None
    address: str | None
    fixed: list[str] | None  # what cannot be changed from afar; a release before 0.3 does not say
    locked: list[str]  # the settings that cannot
    model: Model | None
    models: dict[str, Model | None]  # each one in use, if it has named ones
    sources: dict[str, str]  # each one's state
    update: Update | None
    named_updates: dict[str, Update]  # the last order for each named model that has had one
    settings: SettingsSummary | None
    upgrade: Update | None  # the last order for the agent's own release
    failed_rollouts: list[str]  # its failures in them that it does not report, such as timeouts
    last_known: LastKnown | None
    fps: float | None  # of all sources together
    memory_bytes: int | None  # PSS of both processes
    temperature: float | None  # of the hottest sensor


def usual_releases(devices: Iterable[Device]) -> dict[str | None, str]:
    """Return the name and version of the deployed model that most of each group runs."""
    counts = Counter(
        (device.group, f"{model['name']} {model['version']}")
        for device in devices
        if (state := device.under("model").state) and state["bundle"] and (model := state["active"])
    )
    return {group: release for (group, release), _ in reversed(counts.most_common())}


def odd_settings(devices: Iterable[Device]) -> set[str]:
    """Name the devices that lack their group's commonest settings. A tie names them all."""
    groups: dict[str, dict[str, str]] = {}
    for device in devices:
        if device.group and (fingerprint := _fingerprint(device)):
            groups.setdefault(device.group, {})[device.name] = fingerprint
    odd = set()
    for members in groups.values():
        (usual, most), *others = Counter(members.values()).most_common(2)
        is_tied = bool(others) and others[0][1] == most
        odd |= {name for name, fingerprint in members.items() if is_tied or fingerprint != usual}
    return odd


def culprits(records: Iterable[RolloutRecord]) -> dict[str, dict[str, str]]:
    """Say, by device and kind, how it failed in the last rollout of that kind that reached it."""
    found: dict[str, dict[str, str]] = {}
    for record in sorted(records, key=lambda record: record["started"]):
        for name in found.keys() & record["devices"].keys():
            if record["devices"][name] not in ("pending", "skipped"):
                found[name].pop(record["kind"], None)
        for name, how in record["failures"].items():
            found.setdefault(name, {})[record["kind"]] = f"{record['title']} {how}"
    return found


def summarise(
    device: Device,
    usual: Mapping[str | None, str],
    is_odd: bool = False,
    failed_rollouts: Mapping[str, str] | None = None,
) -> Row:
    status = device.status
    telemetry = device.telemetry if device.reachable else None
    sources = status["sources"] if status and device.reachable else {}
    problems = status["problems"][:MAX_PROBLEMS] if status and not device.lost else []
    updates = {name: _update(held) for name, held in device.model_orders().items()}
    return {
        "device": device.name,
        "state": device.state,
        "problems": problems + _missed_release(device, usual.get(device.group)),
        "group": device.group,
        "site": device.site_name,
        "version": (status["version"] or None) if status else None,
        "address": status.get("address") if status else None,
        "fixed": status.get("fixed") if status else None,
        "locked": (device.under("settings").state or {}).get("locked", []),
        "model": status["model"] if status else None,
        "models": status.get("models", {}) if status else {},
        "sources": {name: source["state"] for name, source in sources.items()},
        "update": updates.pop(DEFAULT_MODEL),
        "named_updates": {name: update for name, update in updates.items() if update},
        "settings": _settings(device, is_odd),
        "upgrade": _update(OrderTopics(state=device.under("agent").state)),
        "failed_rollouts": _not_reported(device, failed_rollouts or {}),
        "last_known": None if device.reachable or not device.known else last_known(device),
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
    updates: Iterable[Update | SettingsSummary] = filter(
        None, [row["update"], row["settings"], row["upgrade"], *row["named_updates"].values()]
    )
    failed = bool(row["failed_rollouts"]) or any(update["state"] in FAILED for update in updates)
    failed = failed or any(problem["code"] == DIFFERS for problem in row["problems"])
    return 2 * WORST_FIRST.index(row["state"]) + (not failed)


def unwell_first(rows: Iterable[Row]) -> list[Row]:
    def natural(name: str) -> str:  # gate-2 comes before gate-10
        return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name.casefold())

    return sorted(rows, key=lambda row: (rank(row), natural(row["device"])))


def _fingerprint(device: Device) -> str | None:
    """Return its settings' fingerprint. An offline status has none, so try `settings/state`."""
    status, state = device.status, device.under("settings").state
    if status and "settings_fingerprint" in status:
        return status["settings_fingerprint"]
    return state["fingerprint"] if state and device.takes_settings else None


def _settings(device: Device, is_odd: bool) -> SettingsSummary | None:
    if not (fingerprint := _fingerprint(device)):
        return None
    report = device.under("settings").state
    state, reason = (report["state"], report["reason"]) if report else (None, None)
    return {"fingerprint": fingerprint, "differs": is_odd, "state": state, "reason": reason}


def last_known(device: Device) -> LastKnown:
    states = {name: held.state for name, held in device.model_orders().items()}
    return {
        "models": {name: s["active"] for name, s in states.items() if s and s["active"]},
        "newest_retained": max(device.retained_at.values(), default=None),
    }


def _not_reported(device: Device, failed_rollouts: Mapping[str, str]) -> list[str]:
    """Leave out each failure that the device's own state tells of."""
    states = {kind: _update(device.under(kind)) for kind in failed_rollouts}
    reported = {kind for kind, update in states.items() if update and update["state"] in FAILED}
    return [how for kind, how in failed_rollouts.items() if kind not in reported]


def _missed_release(device: Device, usual: str | None) -> list[Problem]:
    """A revert names no release to run, so a board that is replaced after one is left with none."""
    held = device.under("model")
    order, state = held.standing(Order), held.state
    if not (order and state and order.action == "revert" and order.serial == state["serial"]):
        return []
    had_nothing_to_revert = state.get("code") == "nothing_to_do"
    if state["state"] != "active" or state["bundle"] or not (usual or had_nothing_to_revert):
        return []
    how = f"differs from its group, which runs {usual}" if usual else "may differ from the fleet"
    return [{"code": DIFFERS, "message": f"it has no deployed model, and {how}"}]


def _update(held: OrderTopics) -> Update | None:
    order, report = held.standing(Order), held.state
    bundle = order.bundle if order else None
    update: Update = {
        "state": "waiting",
        "action": order.action if order else None,
        "release": f"{bundle.name} {bundle.version}" if bundle else None,
        "serial": order.serial if order else None,
        "reason": None,
        "progress": None,
        "comparing": False,
    }
    if not report:
        return update if order else None
    refusal = report.get("refused")
    if order and refusal and refusal["digest"] == hashlib.sha256(held.desired).hexdigest():
        update["state"], update["reason"] = "refused", refusal["reason"]
    elif report["state"] and (not order or order.serial == report["serial"]):
        update["state"], update["reason"] = report["state"], report["reason"]
        update["serial"], update["progress"] = report["serial"], report.get("progress")
        update["comparing"] = report.get("comparing", False)
    elif not order:
        return None
    return update
