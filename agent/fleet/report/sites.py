"""Sites, as their boards describe them, and the two questions that are asked about them."""

import time
from collections.abc import Callable, Sequence
from datetime import tzinfo

from agent.config.hours import time_zone
from agent.errors import AgentError
from agent.fleet.devices import WHOLE_FLEET, Device, Scope
from agent.fleet.report.archive import Archive
from agent.fleet.report.database import Service
from agent.fleet.report.periods import DAY, Periods, bounds_of, daily
from agent.fleet.report.site_rows import Door, Site, SiteDays, SiteReport

Board = tuple[Device, Service]


async def find_sites(archive: Archive, scope: Scope = WHOLE_FLEET) -> list[Site]:
    """Return each site that has a board in the scope, with all its boards. They come by name."""
    boards: dict[str, list[Board]] = {}
    for device, service in await archive.devices(whole_sites=True):
        if device.site_name:
            boards.setdefault(device.site_name, []).append((device, service))
    chosen = [name for name in boards if any(scope.holds(device) for device, _ in boards[name])]
    return [_site(name, boards[name]) for name in sorted(chosen)]


async def chosen_sites(archive: Archive, scope: Scope) -> list[Site]:
    """Like `find_sites`, but raises AgentError if there is none."""
    if sites := await find_sites(archive, scope):
        return sites
    devices = [device for device, _ in await archive.devices()]
    if any(map(scope.holds, devices)):
        raise AgentError("none of these devices has a site; give each one the setting `site`")
    raise archive.nothing_in(scope, devices)


async def site_report(
    archive: Archive, sites: Sequence[Site], periods_in: Callable[[tzinfo | None], Periods]
) -> SiteReport:
    """Return visitors and occupancy by period. `periods_in` gives the periods for a time zone."""
    return await _report(archive, sites, lambda zone, _: periods_in(zone))


async def occupancy(archive: Archive, sites: Sequence[Site]) -> SiteReport:
    """Return a row for each site and label, whose period began at the last `empty_at`."""
    now = time.time()

    def today(zone: tzinfo | None, empty_at: str) -> Periods:
        moments = daily(empty_at, zone, now - 2 * DAY, now + 2 * DAY)
        start, end = max(at for at in moments if at <= now), min(at for at in moments if at > now)
        return Periods([start, end], zone, now)

    return await _report(archive, sites, today)


async def _report(
    archive: Archive, sites: Sequence[Site], periods_of: Callable[[tzinfo | None, str], Periods]
) -> SiteReport:
    clocks = {(site.timezone, site.empty_at) for site in sites}
    days = {
        (tz, at): SiteDays(periods_of(time_zone(tz), at), time_zone(tz), at) for tz, at in clocks
    }
    asked = [(site, days[site.timezone, site.empty_at]) for site in sites]
    asked = [(site, own) for site, own in asked if site.retired_at > own.parts[0].start]
    bounds = {
        device: bounds_of(own.parts)
        for site, own in asked
        if not site.mistake
        for device in site.devices
    }
    return SiteReport(asked, {each.device: each for each in await archive.histories(bounds)})


def _site(name: str, boards: Sequence[Board]) -> Site:
    retired_at = max(service.until for _, service in boards)
    present = {d.name: d.site for d, service in boards if d.site and service.until == retired_at}
    doors = [
        Door(device.name, source, line, way, _since(service, boards), service.until)
        for device, service in boards
        for source, lines in (device.site["entrances"] if device.site else {}).items()
        for line, way in lines.items()
    ]
    devices = [device.name for device, _ in boards]
    zones = {board: site["timezone"] for board, site in present.items()}
    zones = {board: "UTC" if zone == "Etc/UTC" else zone for board, zone in zones.items()}
    try:
        timezone = _agreed("timezone", zones)
        empty_at = _agreed("site.empty_at", {board: s["empty_at"] for board, s in present.items()})
        daily(empty_at, time_zone(timezone), DAY, DAY)
    except ValueError as error:
        return Site(name, "UTC", "00:00", devices, doors, retired_at, str(error))
    mistake = None if doors else "none of its lines has `entrance`; set that to `in` or `out`"
    return Site(name, timezone, empty_at, devices, doors, retired_at, mistake)


def _agreed(key: str, values: dict[str, str | None]) -> str:
    if unset := [board for board, value in values.items() if not value]:
        raise ValueError(f"{unset[0]} cannot tell its `{key}`; set it")
    if len(holders := {str(value): board for board, value in values.items()}) > 1:
        sides = ", ".join(f"{board} has {value}" for value, board in holders.items())
        raise ValueError(f"its boards disagree on `{key}`: {sides}")
    return next(iter(holders))


def _since(own: Service, boards: Sequence[Board]) -> float:
    """A board that took over from a retired one does not have to account for the time before."""
    first = time.time() if own.first is None else own.first
    earlier = [s.until for _, s in boards if (s.first or first) < first and s.until <= first + DAY]
    return min(max(earlier), first) if earlier else 0
