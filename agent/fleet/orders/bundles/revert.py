"""Which devices a `--revert` is for: those on one release, and no others."""

import contextlib
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from agent.errors import AgentError
from agent.fleet.order_topics import OrderTopics, Report
from agent.fleet.orders.clock import is_far_ahead
from agent.fleet.orders.outcomes import UNDER_WAY, has_verdict
from agent.signing.orders import BundleOrder, BundleRef

MAX_LISTED = 10


@dataclass(frozen=True)
class _DeviceRelease:
    """A release that a device has, is getting, or was last told to leave."""

    bundle: BundleRef
    serial: float  # The release was first ordered no later than this.
    dated: bool  # If so, `serial` is that of an order which names the release.


def choose(
    devices: Mapping[str, OrderTopics], version: str | None, kind: type[BundleOrder]
) -> dict[str, BundleRef]:
    """Return the bundle to leave for each device on `version`, or else on the newest release."""
    releases = {name: _releases(topics, kind) for name, topics in devices.items()}
    if version is not None:
        return _on_version(releases, version)
    latest = {name: found[0] for name, found in releases.items() if found}
    if not latest:
        return {}
    newest = _newest(list(latest.values()))
    chosen = {n: r.bundle for n, r in latest.items() if _key(r.bundle) == _key(newest.bundle)}
    # After a pilot has rolled back by itself, all are on the release that should stay.
    if len(chosen) == len(latest) > 1:
        for order in filter(None, (topics.standing(kind) for topics in devices.values())):
            later = order.serial > newest.serial and not is_far_ahead(order.serial)
            if later and order.bundle and order.bundle.sha256 != newest.bundle.sha256:
                raise AgentError(
                    f"no device runs {title(order.bundle)}, which was sent last; to take back "
                    f"{title(newest.bundle)} as well, name it with --from"
                )
    return chosen


def title(bundle: BundleRef) -> str:
    return f"{bundle.name} {bundle.version}"


def _releases(topics: OrderTopics, kind: type[BundleOrder]) -> list[_DeviceRelease]:
    """List a device's releases, starting with the one that a plain revert would leave.

    A revert thus withdraws an unfinished install, and running it twice goes no further back.
    """
    order, state, held = topics.standing(kind), topics.state, _held(topics.state)
    found = [held] if held else []
    if order and order.bundle:
        holds_it = state is not None and state["bundle"] == order.bundle.sha256
        if order.action == "revert" or holds_it or not has_verdict(state, order, topics.desired):
            bundle = order.bundle.model_copy(update={"url": None})
            found.insert(0, _release(bundle, order.serial, dated=True))
    return found


def _held(state: Report | None) -> _DeviceRelease | None:
    if not (state and state["bundle"]):
        return None
    # While an order is under way, `active` may be the candidate.
    model = None if state["state"] in UNDER_WAY else state["active"]
    name, version = (model["name"], model["version"]) if model else ("unknown", "unknown")
    with contextlib.suppress(ValidationError):
        bundle = BundleRef(name=name, version=version, size=0, sha256=state["bundle"])
        # An order that failed came after the one that brought this release.
        serial = state["serial"] and state["serial"] - (state["state"] != "active")
        return _release(bundle, serial, dated=False)
    return None


def _release(bundle: BundleRef, serial: int | None, dated: bool) -> _DeviceRelease:
    if serial is None or is_far_ahead(serial):
        return _DeviceRelease(bundle, math.inf, dated=False)
    return _DeviceRelease(bundle, serial, dated)


def _newest(releases: Sequence[_DeviceRelease]) -> _DeviceRelease:
    """A release is as old as its first order, so giving it to a new board does not renew it."""
    firsts: dict[tuple[str, str], _DeviceRelease] = {}
    for release in sorted(releases, key=lambda release: (release.serial, not release.dated)):
        firsts.setdefault(_key(release.bundle), release)
    *older, last = firsts.values()
    if last.dated or not older:
        return last
    numbered = {_number(release.bundle.version): release for release in firsts.values()}
    if () not in numbered and len(numbered) == len(firsts):
        return numbered[max(numbered)]
    raise AgentError(
        f"the broker does not show which is the newest of {_listed(list(firsts.values()))}; "
        "name the version to leave, with --from"
    )


def _on_version(
    releases: Mapping[str, Sequence[_DeviceRelease]], version: str
) -> dict[str, BundleRef]:
    chosen = {
        name: release.bundle
        for name, found in releases.items()
        for release in reversed(found)
        if release.bundle.version == version
    }
    if not chosen:
        known = _listed([release for found in releases.values() for release in found])
        raise AgentError(f"--from: no chosen device is on version {version}; they have {known}")
    return chosen


def _number(version: str) -> tuple[int, ...]:
    """Return the numbers in a version such as 11 or v2.0.1, and none for any other text."""
    is_number = re.fullmatch(r"v?[0-9]{1,8}([.-][0-9]{1,8})*", version)
    return tuple(map(int, re.findall("[0-9]+", version))) if is_number else ()


def _listed(releases: Sequence[_DeviceRelease]) -> str:
    titles = sorted({title(release.bundle) for release in releases})
    return ", ".join(titles[:MAX_LISTED]) or "nothing that was deployed"


def _key(bundle: BundleRef) -> tuple[str, str]:
    return bundle.sha256, bundle.version
