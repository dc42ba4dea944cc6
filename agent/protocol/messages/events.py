"""On `events/`, `counts/`, `summaries/` and `presence/`."""

from typing import Any, Literal

from typing_extensions import NotRequired, TypedDict

from agent.protocol.messages.results import Attributes
from agent.protocol.messages.status import Model

EARLIEST_SUMMARY = 1_735_689_600  # 2025 began then, so an earlier date is that of an unset clock.

Counted = dict[str, int]  # by label
Crossings = dict[str, dict[Literal["in", "out"], Counted]]  # by line
ExitReason = Literal["left", "lost", "source_down", "restart", "settings", "inactive", "when"]


class Subject(TypedDict):
    """The zone, line or route that an event is about, and the object."""

    name: str
    label: str
    track_id: int
    box: NotRequired[tuple[float, float, float, float]]  # where the track is in sight
    score: NotRequired[float]
    attributes: NotRequired[Attributes]


class ZoneEnter(Subject):
    type: Literal["zone_enter"]


class ZoneExit(Subject):
    type: Literal["zone_exit"]
    reason: NotRequired[ExitReason]  # An event that waited in an old outbox may lack it.
    dwell: NotRequired[float]  # seconds; not known for a visit from before the daemon started


class ZoneDwell(Subject):
    type: Literal["zone_dwell"]
    dwell: float


class ZoneCrowded(Subject):
    type: Literal["zone_crowded"]
    count: int


class LineCross(Subject):
    type: Literal["line_cross"]
    direction: Literal["in", "out"]
    estimated: NotRequired[bool]  # it vanished just before the line


class TimedCross(LineCross):
    """A crossing as the worker reports it. Routes and audits use its time; it is not published."""

    passed_at: float  # when it was on the line, by the frames' own times


class RouteFinished(Subject):
    type: Literal["route"]
    seconds: float  # from the first line to the second
    speed: NotRequired[float]  # km/h


class RouteUnpaired(Subject):
    """The object crossed the line `name`, where a route starts, and finished no route."""

    type: Literal["route_unpaired"]


Event = ZoneEnter | ZoneExit | ZoneDwell | ZoneCrowded | LineCross | RouteFinished | RouteUnpaired


class ConnectionTest(TypedDict):
    """On `events/connection`, once, to prove that a new broker or login may send events."""

    type: Literal["connection_test"]
    id: str


class EventHeading(TypedDict):
    """What every event gains when it is published: on `events/<source>`, at least once."""

    id: str
    source: str
    model: Model | None
    time: NotRequired[float]  # from `predict`: seconds into the recording
    snapshot: NotRequired[str]  # a JPEG, in base64


def as_published(event: Event) -> dict[str, Any]:
    fields: dict[str, Any] = dict(event)
    fields.pop("passed_at", None)
    if "dwell" in fields:  # summaries add up the finer figure
        fields["dwell"] = round(fields["dwell"], 2)
    return fields


class RouteFigures(TypedDict):
    """Only summaries have the speeds, which are in km/h, and null for a route with no `metres`."""

    count: int
    mean_speed: NotRequired[float | None]
    p85_speed: NotRequired[float | None]
    speeds: NotRequired[dict[str, int]]  # how many had each rounded speed


class RouteCounts(TypedDict, total=False):
    """The figures that a source has only if it has routes."""

    routes: dict[str, dict[str, RouteFigures]]  # by route, then by label
    routes_from: dict[str, str]  # the line at which each route starts
    unpaired: dict[str, int]  # by such a line
    unpaired_share: dict[str, float | None]  # of all the objects that started there


class Counts(RouteCounts):
    """This is retained on `counts/<source>`."""

    source: str
    present: Counted
    zones: dict[str, Counted]
    lines: Crossings
    alerts: NotRequired[dict[str, list[str]]]  # the types in force, for each zone that has alerts


class ZoneFigures(TypedDict):
    visits: int  # how many began
    # These are the visits that ended normally. The dwell figures come from them alone.
    timed_visits: int
    mean_dwell: float | None  # seconds
    max_dwell: float | None
    mean_count: float | None  # of those inside, over the time observed
    max_count: int


class Figures(RouteCounts):
    source: str
    observed: float  # seconds for which camera and model both worked
    unobserved: NotRequired[dict[str, float]]  # the other seconds that it ran for, by cause
    # This has the seconds of each rule, such as `lines.exit`, that was observed for less time.
    observed_by: NotRequired[dict[str, float]]
    hours_ignored: NotRequired[list[str]]  # rules that ran at all hours, as the clock was not set
    lines: Crossings
    # The crossings of entrances again, under the value that their line's `entrance` then had.
    by_entrance: NotRequired[dict[Literal["in", "out"], Crossings]]
    zones: dict[str, dict[str, ZoneFigures]]  # by zone, then by label


class Summary(Figures):
    """This is sent on `summaries/<source>`, at least once for each interval that was run."""

    id: str
    start: str
    end: str


class PeriodSummary(Figures):
    """An item of the answer to `summaries`: the sum of the intervals that start in one period."""

    period: int  # counted from 0
    clock_synced: NotRequired[bool]
    overruns: NotRequired[bool]  # an interval ends after the period does


class Presence(TypedDict):
    """This is retained on `presence/<source>` if Home Assistant is turned on."""

    source: str
    labels: list[str]  # in the frame now, or within the off-delay
