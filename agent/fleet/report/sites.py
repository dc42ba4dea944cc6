"""Finding the sites from their boards' statuses, and asking for their visitors and occupancy."""

import time
from collections.abc import Callable, Sequence
from datetime import tzinfo

from agent.config.hours import time_zone
from agent.errors import AgentError
from agent.fleet.devices import WHOLE_FLEET, Scope
from agent.fleet.report.archive import Archive
from agent.fleet.report.database import Stay
from agent.fleet.report.periods import DAY, Periods, bounds_of, daily
from agent.fleet.report.site_rows import NO_DOORS, Board, Door, Site, SiteDays, SiteReport


async def find_sites(archive: Archive, scope: Scope = WHOLE_FLEET) -> list[Site]:
    """Return each site that has a board in the scope, with all its boards. They come by name."""
    stays: dict[str, list[Stay]] = {}
    for stay in await archive.stays(whole_sites=True):
        if name := stay.device.site_name:
            stays.setdefault(name, []).append(stay)
    chosen = [name for name in stays if any(scope.holds(stay.device) for stay in stays[name])]
    return [_site(name, stays[name]) for name in sorted(chosen)]


async def chosen_sites(archive: Archive, scope: Scope) -> list[Site]:
    """Like `find_sites`, but raises AgentError if there is none."""
    if sites := await find_sites(archive, scope):
        return sites
    devices = [stay.device for stay in await archive.stays()]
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
    asked = [(site, own) for site, own in asked if _had_boards(site, own)]
    boards = [
        (board.stay, bounds_of(own.parts))
        for site, own in asked
        if not site.mistake
        for board in site.boards
    ]
    histories = await archive.histories(boards)
    return SiteReport(asked, {(each.device, each.span): each for each in histories})


def _had_boards(site: Site, days: SiteDays) -> bool:
    arrived_at = min(board.stay.span[0] for board in site.boards)
    return arrived_at < days.parts[-1].end and site.retired_at > days.parts[0].start


def _site(name: str, stays: Sequence[Stay]) -> Site:
    retired_at = max(stay.until for stay in stays)
    present = {
        s.device.name: s.device.site for s in stays if s.device.site and s.until == retired_at
    }
    boards = [Board(stay, _doors(stay, _since(stay, stays))) for stay in stays]
    zones = {board: site["timezone"] for board, site in present.items()}
    zones = {board: "UTC" if zone == "Etc/UTC" else zone for board, zone in zones.items()}
    try:
        timezone = _agreed("timezone", zones)
        empty_at = _agreed("site.empty_at", {board: s["empty_at"] for board, s in present.items()})
        daily(empty_at, time_zone(timezone), DAY, DAY)
    except ValueError as error:
        return Site(name, "UTC", "00:00", boards, retired_at, str(error))
    mistake = None if any(board.doors for board in boards) else NO_DOORS
    return Site(name, timezone, empty_at, boards, retired_at, mistake)


def _doors(stay: Stay, since: float) -> list[Door]:
    entrances = stay.device.site["entrances"] if stay.device.site else {}
    return [
        Door(stay.device.name, source, line, way_in, since, stay.until)
        for source, lines in entrances.items()
        for line, way_in in lines.items()
    ]


def _agreed(key: str, values: dict[str, str | None]) -> str:
    if unset := [board for board, value in values.items() if not value]:
        raise ValueError(f"{unset[0]} cannot tell its `{key}`; set it")
    if len(holders := {str(value): board for board, value in values.items()}) > 1:
        sides = ", ".join(f"{board} has {value}" for value, board in holders.items())
        raise ValueError(f"its boards disagree on `{key}`: {sides}")
    return next(iter(holders))


def _since(own: Stay, stays: Sequence[Stay]) -> float:
    """Return from when a board's doors should have been watched.

    That is from the beginning, unless it took over from a retired board, or was elsewhere before.
    """
    first = time.time() if own.first is None else own.first
    earlier = [s.until for s in stays if (s.first or first) < first and s.until <= first + DAY]
    return max(min(max(earlier), first) if earlier else 0, own.span[0])
