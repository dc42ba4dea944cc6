"""Topics and payloads: the one definition, for devices and fleet tools alike."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any, Literal

from typing_extensions import NotRequired, TypedDict  # pydantic needs these before Python 3.12

SCHEMA = 1
MAX_BYTES = 128_000
MAX_RETAINED_BYTES = 64_000
MAX_BODY_BYTES = MAX_BYTES - 2_000  # leaves room for the envelope, the model and the frame
MAX_COMMAND_BYTES = 4_096
COMMANDS_PER_SECOND = 5
MAX_PERIODS = 10_000  # in one request for summaries
CHUNK_BYTES = 60_000
MAX_SAMPLE_BYTES = 3_000_000  # of one JPEG
THUMBNAIL_SIZE = (64, 36)
DEFAULT_MODEL = "default"  # the name of the one that the setting `model` gives


@dataclass(frozen=True)
class Topics:
    """The topics of one device or, with `+` as its name, of all."""

    prefix: str
    device: str

    def __call__(self, *levels: str) -> str:
        return "/".join([self.prefix, self.device, *levels])


def model_levels(name: str) -> str:
    """What comes before `/desired` and `/state` in a model's topics."""
    return "model" if name == DEFAULT_MODEL else f"models/{name}"


def chunk_topic(prefix: str, sha256: str, number: int | Literal["+"], named: bool = False) -> str:
    """Outside `<prefix>/#`, so that dashboards are not sent models.

    Named models' bundles lie apart, or a `deploy` that knows nothing of them would clear them.
    """
    return f"{prefix}-models/{'named/' * named}{sha256}/{number}"


def timestamp(seconds: float, precision: str = "milliseconds") -> str:
    moment = datetime.fromtimestamp(seconds, timezone.utc)
    return moment.isoformat(timespec=precision).replace("+00:00", "Z")


def heading(source: str, index: int, width: int, height: int, model: Any) -> dict[str, Any]:
    """The fields that a result has whatever its task."""
    frame = {"index": index, "width": width, "height": height}
    return {"source": source, "frame": frame, "model": model}


def encode(*parts: Any) -> bytes:
    """One JSON object with the fields of all parts: mappings, or objects already encoded."""
    objects = [part if isinstance(part, bytes) else _dumps(part).encode() for part in parts]
    return b"{%s}" % b",".join(text[1:-1] for text in objects if len(text) > 2)


def shorten(payload: bytes, limit: int, fields: Sequence[str]) -> bytes | None:
    """Cut these fields, first to last, until it fits or they are empty. None if it has none.

    A text goes whole, and a collection by halves.
    """
    try:
        message, shorter = {**json.loads(payload), "truncated": True}, None
    except (ValueError, TypeError):
        return None
    for field in fields:
        while value := message.get(field):
            if isinstance(value, dict):
                message[field] = dict(list(value.items())[: len(value) // 2])
            elif isinstance(value, list):
                message[field] = value[: len(value) // 2]
            else:
                del message[field]
            if len(shorter := encode(message)) <= limit:
                return shorter
    return shorter


_dumps = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode

Counted = dict[str, int]  # by label


class Envelope(TypedDict):
    schema: int
    device: str
    boot: str
    ts: NotRequired[str]  # the will alone has no `ts` and no `seq`
    seq: NotRequired[int]
    clock_synced: NotRequired[bool]
    truncated: NotRequired[bool]


class Model(TypedDict):
    name: str
    version: str
    task: str
    backend: str


class Problem(TypedDict):
    code: str
    message: str
    source: NotRequired[str]


class SourceStatus(TypedDict):
    state: Literal["up", "down", "ended"]


class Disconnect(TypedDict):
    ts: str
    reason: str


class Status(TypedDict):
    """On `status`, retained. Also the will."""

    state: Literal["online", "degraded", "offline"]
    problems: list[Problem]
    warnings: NotRequired[list[Problem]]  # these leave `state` as it is
    group: str | None
    version: str
    model: Model | None  # the default one
    models: NotRequired[dict[str, Model | None]]  # each one in use, if the device has named ones
    sources: dict[str, SourceStatus]
    host: NotRequired[str]  # tells apart two boards with one device id
    backends: NotRequired[list[str]]  # those that this board has
    last_disconnect: NotRequired[Disconnect]  # from the broker, in this boot
    remote_settings: NotRequired[bool]  # whether it takes settings from afar
    settings_fingerprint: NotRequired[str]  # as on `settings/state`


class Frame(TypedDict):
    index: int
    width: int
    height: int
    file: NotRequired[str]  # from `predict`, for a still picture


class Mask(TypedDict):
    """COCO's compressed run lengths, on a grid that covers exactly the frame."""

    size: tuple[int, int]
    counts: str


class Class(TypedDict):
    class_id: int
    label: str
    score: float


class Attribute(TypedDict):
    label: str
    score: float


Attributes = dict[str, Attribute]  # by their names in `classify`


class Detection(Class):
    box: tuple[float, float, float, float]
    track_id: NotRequired[int]
    mask: NotRequired[Mask]
    keypoints: NotRequired[list[list[float]]]
    obb: NotRequired[tuple[float, float, float, float, float]]
    attributes: NotRequired[Attributes]


class Region(TypedDict):
    class_id: int
    label: str
    fraction: float
    mask: Mask


class Depth(TypedDict):
    min: float
    median: float
    max: float
    grid: list[list[float]]


class Result(TypedDict):
    """On `detections/<source>`."""

    source: str
    frame: Frame
    model: Model
    detections: NotRequired[list[Detection]]
    classes: NotRequired[list[Class]]
    regions: NotRequired[list[Region]]
    depth: NotRequired[Depth]


EventType = Literal["zone_enter", "zone_exit", "line_cross", "zone_dwell", "zone_crowded"]
ExitReason = Literal["left", "lost", "source_down", "restart", "settings", "inactive", "when"]


class Event(TypedDict):
    """On `events/<source>`, at least once."""

    id: str
    source: str
    type: EventType
    name: str
    label: str
    track_id: int
    model: Model | None
    direction: NotRequired[Literal["in", "out"]]
    dwell: NotRequired[float]  # seconds
    reason: NotRequired[ExitReason]
    count: NotRequired[int]  # of `zone_crowded`
    estimated: NotRequired[bool]  # of `line_cross`: it vanished just before the line
    box: NotRequired[tuple[float, float, float, float]]  # where the track is in sight
    score: NotRequired[float]
    attributes: NotRequired[Attributes]
    time: NotRequired[float]  # from `predict`: seconds into the recording
    snapshot: NotRequired[str]  # a JPEG, in base64


class Counts(TypedDict):
    """On `counts/<source>`, retained."""

    source: str
    present: Counted
    zones: dict[str, Counted]
    lines: dict[str, dict[Literal["in", "out"], Counted]]
    alerts: NotRequired[dict[str, list[str]]]  # the types in force, for each zone that has alerts


class ZoneFigures(TypedDict):
    visits: int  # that began
    timed_visits: int  # that ended, and were not cut short: the dwell figures are of these
    mean_dwell: float | None  # seconds
    max_dwell: float | None
    mean_count: float | None  # of those inside, over the time observed
    max_count: int


class Figures(TypedDict):
    source: str
    observed: float  # seconds for which camera and model both worked
    observed_by: NotRequired[dict[str, float]]  # `zones.pit` or `lines.exit`, where that is less
    lines: dict[str, dict[Literal["in", "out"], Counted]]
    zones: dict[str, dict[str, ZoneFigures]]  # by zone, then by label


class Summary(Figures):
    """On `summaries/<source>`, at least once for each interval in which the daemon ran."""

    id: str
    start: str
    end: str


class PeriodSummary(Figures):
    """An item of the answer to `summaries`: the sum of the intervals that start in one period."""

    period: int  # counted from 0
    clock_synced: NotRequired[bool]
    overruns: NotRequired[bool]  # an interval ends after the period does


class Presence(TypedDict):
    """On `presence/<source>`, retained, with Home Assistant turned on."""

    source: str
    labels: list[str]  # in the frame now, or within the off-delay


class Memory(TypedDict):
    rss_bytes: int
    pss_bytes: int
    supervisor_pss_bytes: int
    available_bytes: int
    buffer_bytes: int
    budget_bytes: int
    trend_bytes_per_hour: NotRequired[int]


class Cpu(TypedDict):
    cores: int
    percent: float  # both processes, where 100 is one core
    system_percent: float  # the whole board, where 100 is every core
    under_voltage: NotRequired[bool]
    throttled: NotRequired[bool]
    under_voltage_since_boot: NotRequired[bool]
    throttled_since_boot: NotRequired[bool]


class Disk(TypedDict):
    free_bytes: int
    total_bytes: int


class SourceRate(TypedDict):
    fps: float
    frames: int
    dropped: int  # because the model was busy
    skipped: int  # by the motion gate
    tiles_run: NotRequired[int]
    tiles_skipped: NotRequired[int]  # as nothing moved in them
    crops_classified: NotRequired[int]
    crops_unfit: NotRequired[int]  # too small, or cut off
    crops_skipped: NotRequired[int]  # over `max_per_frame`, or while the classifier was away


class ModelRate(TypedDict):
    fps: float  # of all its sources together
    buffer_bytes: int
    latency_ms: NotRequired[float]  # the mean time that it works on a frame


class Telemetry(TypedDict):
    """On `telemetry`, and the answer to `ping`. What a board cannot read is left out."""

    uptime: float
    restarts: int  # of the worker
    memory: Memory
    cpu: Cpu
    sources: dict[str, SourceRate]
    latency_ms: dict[str, float]  # the mean, by stage
    results_dropped: int  # because the broker was slow or away
    models: NotRequired[dict[str, ModelRate]]  # if the device has named ones
    temperature: NotRequired[dict[str, float]]  # degrees Celsius, by sensor
    disk: NotRequired[Disk]
    accelerator: NotRequired[dict[str, float]]
    outbox: NotRequired[dict[str, int]]


OrderState = Literal["downloading", "checking", "probation", "active", "rejected", "rolled_back"]


class Refusal(TypedDict):
    reason: str
    digest: str  # SHA-256 of the message on `desired`, for its sender to recognise
    serial: NotRequired[int]  # as claimed: the order was not verified


class OrderStatus(TypedDict):
    """How the last order that was taken fares."""

    serial: int | None
    state: OrderState | None
    reason: str | None
    refused: NotRequired[Refusal]  # a later one, which was not taken


class ModelState(OrderStatus):
    """On `model/state` and `models/<name>/state`, retained."""

    active: Model | None
    bundle: str | None  # SHA-256 of the deployed bundle that the device starts with
    progress: NotRequired[float]  # of a download or of probation, from 0 to 1


class SettingsState(OrderStatus):
    """On `settings/state`, retained, where settings may be changed from afar."""

    in_force: str | None  # SHA-256 of the text of the order that the device starts with
    fingerprint: str  # equal on devices whose settings differ only in addresses and logins


class Setting(TypedDict):
    """An item of the answer to `config`."""

    key: list[str]
    value: Any  # a URL is cut down to its scheme, host and port
    remote: bool


class Command(TypedDict):
    """To `cmd/<name>`."""

    id: str
    tag: NotRequired[int]  # repeated in the reply, to tell apart requests with one id
    after: NotRequired[int | str]  # the `next` of the page before
    source: NotRequired[str]
    seconds: NotRequired[float]  # of `watch`
    annotate: NotRequired[bool]  # of `snapshot`
    picture: NotRequired[str]  # of `sample`: send this one, in pages
    own: NotRequired[bool]  # of `config`: the settings as they would be with none from afar
    since: NotRequired[float]  # seconds since 1970
    periods: NotRequired[list[tuple[int, int]]]  # of `summaries`: seconds, and how many such
    now: NotRequired[float]  # the asker's time, for a device whose clock is wrong


class Shapes(TypedDict):
    """A source's zones and lines, as points in fractions of the frame."""

    zones: dict[str, list[tuple[float, float]]]
    lines: dict[str, list[tuple[float, float]]]
    snapshots: bool


class Sample(TypedDict):
    """Enough of a frame to decide whether to fetch it."""

    picture: str  # to fetch it by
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


class Reply(TypedDict):
    """On `reply/<id>`. The answer to `ping` has the fields of telemetry beside these."""

    id: str
    ok: bool
    error: NotRequired[str]
    tag: NotRequired[int]
    items: NotRequired[list[Any]]  # one page of a long answer
    next: NotRequired[int | str]  # if there are more pages
    undated: NotRequired[int]  # of `summaries`: how many have no true date
    cursor: NotRequired[str]  # of `logs`: send it as `after` to get the lines that come later
    revision: NotRequired[str]  # of `config`: pages of different revisions do not fit together
    seconds: NotRequired[float]  # of `watch`
    watching: NotRequired[dict[str, Shapes]]
    sample: NotRequired[Sample]  # absent while the source has no frame
    source: NotRequired[str]
    snapshot: NotRequired[str]  # a JPEG, in base64
