"""On `cmd/` and `reply/`."""

from typing import Any, Literal

from typing_extensions import NotRequired, TypedDict

MAX_COMMAND_BYTES = 4_096
COMMANDS_PER_SECOND = 5
MAX_PERIODS = 10_000  # in one request for summaries
MAX_SAMPLE_BYTES = 3_000_000  # of one JPEG
THUMBNAIL_SIZE = (64, 36)


class Setting(TypedDict):
    """An item of the answer to `config`."""

    key: list[str]
    value: Any  # a URL is cut down to its scheme, host and port
    remote: bool


class Command(TypedDict):
    """A tool sends this to `cmd/<name>`."""

    id: str
    tag: NotRequired[int]  # repeated in the reply, to tell apart requests with one id
    after: NotRequired[int | str]  # the `next` of the page before
    source: NotRequired[str]
    seconds: NotRequired[float]  # of `watch`
    rules: NotRequired[bool]  # of `watch`: give each rule with all its keys
    annotate: NotRequired[bool]  # of `snapshot`
    picture: NotRequired[str]  # of `sample`: send this one, in pages
    signed: NotRequired[str]  # of `clip`: a signed order to fetch it
    own: NotRequired[bool]  # of `config`: the settings as they would be with none from afar
    since: NotRequired[float]  # seconds since 1970
    periods: NotRequired[list[tuple[int, int]]]  # of `summaries`: seconds, and how many such
    each: NotRequired[bool]  # of `summaries`: one by one as they were made, in place of periods
    now: NotRequired[float]  # the asker's time, for a device whose clock is wrong


RouteEnds = TypedDict("RouteEnds", {"from": str, "to": str}, total=False)


class RuleKeys(RouteEnds, total=False):
    """A zone, line, route, `ignore` area or privacy mask. Keys at their defaults are left out."""

    points: list[tuple[float, float]]
    polygon: list[tuple[float, float]]
    classes: list[str]
    anchor: str
    active: str
    when: dict[str, list[str]]
    entrance: str
    alert_after: float
    alert_count: int
    moving_only: bool
    within: float
    metres: float


class Shapes(TypedDict):
    """A source's zones and lines, as points in fractions of the frame."""

    zones: dict[str, list[tuple[float, float]]]
    lines: dict[str, list[tuple[float, float]]]
    snapshots: bool
    # These come only if `rules` was asked for.
    rules: NotRequired[dict[str, dict[str, RuleKeys]]]  # by kind, such as `lines`, and by name
    used_names: NotRequired[list[str]]  # those that have totals, or were removed from afar
    locked: NotRequired[list[str]]  # the `updates.locked` of the device's file


class Sample(TypedDict):
    """A description of a frame, which is enough to decide whether to fetch it."""

    picture: str  # This id is sent back to fetch the picture.
    whole_size: bool
    thumbnail: str  # 36 rows of 64 grey bytes, in base64
    objects: int
    uncertainty: float  # from 0 to 1


class SampleItem(TypedDict, total=False):
    """An item of a sample's pages. Each has one of these."""

    top_class: str  # a classifier's answer
    keypoints: int  # how many each object has
    name: str  # of the next class
    label: list[float]  # a line of a YOLO label file
    jpeg: str  # the next piece of the picture, in base64


class HistoryLoss(TypedDict):
    """The device has lost summaries that `keep_days` would have kept."""

    cause: Literal["replaced", "damaged", "card_full"]
    until: int  # when its oldest summary starts, in seconds since 1970


class Reply(TypedDict):
    """This is sent on `reply/<id>`. The answer to `ping` also has the fields of telemetry."""

    id: str
    ok: bool
    error: NotRequired[str]  # for people; programs act on `code`
    code: NotRequired[Literal["unknown_command", "off", "failed"]]  # why it is not `ok`
    tag: NotRequired[int]
    items: NotRequired[list[Any]]  # one page of a long answer
    next: NotRequired[int | str]  # if there are more pages
    withheld: NotRequired[str]  # of `clip`: why it will not be sent
    undated: NotRequired[int]  # of `summaries`: how many have no true date
    lost: NotRequired[HistoryLoss]  # of `summaries`
    cursor: NotRequired[str]  # of `logs`: send it as `after` to get the lines that come later
    revision: NotRequired[str]  # of `config`: pages of different revisions do not fit together
    seconds: NotRequired[float]  # of `watch`
    watching: NotRequired[dict[str, Shapes]]
    sample: NotRequired[Sample]  # absent while the source has no frame
    source: NotRequired[str]
    snapshot: NotRequired[str]  # a JPEG, in base64
