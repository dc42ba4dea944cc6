"""Settings of a source: where its frames come from, and what to look for in them."""

import contextlib
import re
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, SecretStr, field_validator, model_validator

from agent.config.fields import (
    OFF,
    ON,
    Analysis,
    Fraction,
    Labels,
    LocalFile,
    Name,
    PerDevice,
    Seconds,
    Section,
    Trait,
    locate,
    read_secret,
    unknown,
)
from agent.config.hours import HoursText, TimeZoneName
from agent.config.urls import AmbiguousUrlError, Url, is_sealed, is_url
from agent.protocol.topics import DEFAULT_MODEL

STREAM_SCHEMES = ("rtsp", "rtsps", "http", "https", "rtmp", "srt")
# These are real protocols, so they are refused as unsupported and not as misspelt.
OTHER_SCHEMES = ("rtmps", "rtmpt", "rtp", "srtp", "rist", "tcp", "udp", "ftp", "mms", "ws", "wss")
MAX_TILES = 64
MAX_ATTRIBUTES = 8

Point = tuple[Fraction, Fraction]  # of the frame's width and height, after rotation
Box = tuple[Fraction, Fraction, Fraction, Fraction]  # left, top, right, bottom
Polygon = Annotated[list[Point], Field(min_length=3, max_length=200, fail_fast=True)]
Side = Annotated[int, Field(gt=0, le=16_384)]
Control = bool | int | float | str  # text is read as the type that the camera asks for


def _as_int(value: Any) -> Any:
    return int(value) if isinstance(value, str) and value.isdecimal() else value


def _as_size(value: Any) -> Any:
    return value.lower().split("x") if isinstance(value, str) else value


def _as_fingerprint(value: Any) -> Any:
    text = str(value).replace(":", "").lower()
    if not re.fullmatch("[0-9a-f]{64}", text):
        raise ValueError("give the certificate's SHA-256 fingerprint, as 64 hexadecimal digits")
    return text


Grid = tuple[int, int]  # The columns come first, and then the rows.
Size = Annotated[
    tuple[Side, Side], BeforeValidator(_as_size, json_schema_input_type=tuple[Side, Side] | str)
]


class Detect(Section):
    conf: Fraction | None = None  # None: the model's own `conf`, else 0.25
    iou: Fraction = 0.7
    classes: Labels | None = None
    class_conf: dict[str, Fraction] = Field(default_factory=dict)  # by label, in place of `conf`


class Rule(Section):
    classes: Labels | None = None
    anchor: Literal["foot", "center"] = "foot"
    active: HoursText | None = None  # None: all day


class Area(Rule):
    polygon: Polygon


class Mask(Section):
    polygon: Polygon


class Conditional(Rule):
    """A rule that sees only objects that have one of its labels for each attribute in `when`."""

    when: dict[Name, Labels] = Field(default_factory=dict, max_length=MAX_ATTRIBUTES)


class Zone(Area, Conditional):
    alert_after: Seconds | None = None
    alert_count: Annotated[int, Field(ge=1, le=500)] | None = None
    moving_only: bool = False  # leave out whatever has never been seen to move

    def alerts(self) -> list[str]:
        """Return the types of the alerts that it can raise."""
        limits = {"zone_dwell": self.alert_after, "zone_crowded": self.alert_count}
        return [kind for kind, limit in limits.items() if limit]


class Line(Conditional):
    points: tuple[Point, Point]
    entrance: Literal["in", "out"] | None = None  # the direction that leads into the site

    @model_validator(mode="after")
    def _has_length(self) -> "Line":
        if self.points[0] == self.points[1]:
            raise ValueError("a line needs two different points")
        return self


class Route(Section):
    """A route from one line to another. It counts whatever both lines count."""

    from_: Name = Field(alias="from")
    to: Name
    within: Seconds = 30
    metres: Annotated[float, Field(gt=0, le=10_000)] | None = None  # along the way; it gives speeds


RULE_KINDS: dict[str, type[Section]] = {  # by their key in a source
    "lines": Line,
    "zones": Zone,
    "routes": Route,
    "ignore": Area,
    "privacy": Mask,
}


class Motion(Section):
    """Skip inference while the scene is still."""

    threshold: Fraction = 0.002  # the share of the picture that must change
    interval: Seconds = 2  # between looks at a still scene with an object in it


class Health(Section):
    """Notice a camera that is blocked, blurred or moved."""

    after: Annotated[float, Field(ge=1, le=3600)] = 120  # seconds for which a fault must last


class Classify(Section):
    """An attribute of objects, which a classifier reads from their crops."""

    model: Name
    classes: Labels | None = None  # of the objects to look at; None: all
    interval: Seconds = 3  # between looks at a track that has its answer
    min_size: Side = 16  # pixels, each way
    cut_off: bool = False  # look even at an object on the frame's edge
    max_per_frame: Annotated[int, Field(ge=1, le=1000)] = 16


class Source(Section):
    url: PerDevice[str] = Field(repr=False)  # a URL, `picamera:N`, or an absolute path
    password: PerDevice[SecretStr | None] = None
    password_file: LocalFile = None
    ca_file: LocalFile = None  # an authority's certificate, or the camera's own
    tls_verify: bool | None = None  # None: on, but `rtsps://` trusts the first certificate.
    fingerprint: PerDevice[Annotated[str, BeforeValidator(_as_fingerprint)] | None] = None
    transport: Literal["tcp", "udp"] | None = None  # of RTSP. None: TCP, else UDP.
    timeout: Seconds = 5  # for a frame, before connecting again
    max_fps: Annotated[float, Field(gt=0, le=1000)] | None = None
    rotate: Annotated[Literal[0, 90, 180, 270], BeforeValidator(_as_int)] = 0  # clockwise
    flip: Literal["horizontal", "vertical", "both"] | None = None  # after rotating
    size: Size | None = None
    privacy: dict[Name, Mask] = Field(default_factory=dict, max_length=64)
    format: str | None = None
    view: Literal["auto", "full"] = "auto"  # of a Pi camera's sensor
    controls: dict[Name, Control | list[Control]] = Field(default_factory=dict, max_length=64)
    hwaccel: str | None = None
    keyframes_only: bool = False
    loop: bool = False
    pace: bool = True
    publish: Analysis[Literal["detections", "always", "changes", "never"]] = "detections"
    model: Analysis[Name] = DEFAULT_MODEL  # or a name from `models`
    detect: Analysis[Detect] = Field(default_factory=Detect)
    track: Analysis[bool | None] = None  # None: on, except for stills with no zone or line
    zones: Analysis[dict[Name, Zone]] = Field(default_factory=dict, max_length=64)
    lines: Analysis[dict[Name, Line]] = Field(default_factory=dict, max_length=64)
    routes: Analysis[dict[Name, Route]] = Field(default_factory=dict, max_length=64)
    ignore: Analysis[dict[Name, Area]] = Field(default_factory=dict, max_length=64)
    timezone: Analysis[TimeZoneName | None] = None  # for `active`; None: the device's
    health: Analysis[Health | Literal[False] | None] = None  # None: on, with rules or masks
    motion: Analysis[Motion | Literal[False] | None] = None  # None: see `motion_in_force`
    view_accepted: Analysis[PerDevice[Annotated[str, Field(max_length=100)] | None]] = None
    crop: Analysis[Box | None] = None
    tiles: Analysis[Literal["auto"] | Grid | None] = None
    classify: Analysis[dict[Name, Classify]] = Field(
        default_factory=dict, max_length=MAX_ATTRIBUTES
    )
    # With `events`, snapshots can be requested too.
    snapshots: Analysis[Literal["never", "request", "events"]] = "never"
    snapshots_full: Analysis[bool] = False  # `sample` is given whole-size frames
    audit: Analysis[bool] = False  # whether a signed order may have short clips recorded

    @model_validator(mode="before")
    @classmethod
    def _url_alone(cls, given: Any) -> Any:
        return {"url": given} if isinstance(given, str | int) else given

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, describe: Any) -> dict[str, Any]:
        described = describe(schema)
        describe.resolve_ref_schema(described)["type"] = ["object", "string", "integer"]
        return dict(described)

    @field_validator("url", mode="before", json_schema_input_type=str | int)
    @classmethod
    def _normalise_url(cls, given: Any) -> Any:
        if not isinstance(given, str | int):
            return given
        text = str(given).strip()
        if text.isdecimal():
            return f"/dev/video{text}"
        if re.fullmatch(r"picamera(:\d+)?", text):
            return text
        if text.startswith("file://"):
            return text.removeprefix("file://")
        if is_url(text):
            with contextlib.suppress(AmbiguousUrlError):  # It takes only this source down.
                Url.parse(text)
            if (scheme := text.partition(":")[0].lower()) in OTHER_SCHEMES:
                raise ValueError(f"{scheme}:// is not supported; use {', '.join(STREAM_SCHEMES)}")
            if scheme not in STREAM_SCHEMES:
                raise ValueError(unknown("scheme", scheme, STREAM_SCHEMES))
            return text
        if not text or re.match(r"[^/]*:.*@", text):
            raise ValueError("must be a camera number, a path, or a URL such as rtsp://host/path")
        return str(locate(given))

    @field_validator("motion", mode="before", json_schema_input_type=Motion | bool | None)
    @classmethod
    def _motion_on_or_off(cls, given: Any) -> Any:
        return Motion.or_off(given)

    @field_validator("health", mode="before", json_schema_input_type=Health | bool | None)
    @classmethod
    def _health_on_or_off(cls, given: Any) -> Any:
        return Health.or_off(given)

    @field_validator("crop")
    @classmethod
    def _crop_has_area(cls, crop: Any) -> Any:
        if crop and not (crop[0] < crop[2] and crop[1] < crop[3]):
            raise ValueError("give left, top, right and bottom, such as [0.2, 0, 1, 0.8]")
        return crop

    @field_validator("tiles", mode="before", json_schema_input_type=Grid | str | bool | None)
    @classmethod
    def _read_tiles(cls, given: Any) -> Any:
        text = "x".join(map(str, given)) if isinstance(given, list | tuple) else str(given).lower()
        if text in ("auto", *ON, *OFF):
            return None if text in OFF else "auto"
        grid = re.fullmatch(r"(\d{1,2}) ?x ?(\d{1,2})", text)
        if not (grid and 0 < int(grid[1]) * int(grid[2]) <= MAX_TILES):
            raise ValueError(
                f"give `auto`, or columns and rows such as 3x2, up to {MAX_TILES} tiles"
            )
        return int(grid[1]), int(grid[2])

    @model_validator(mode="after")
    def _is_consistent(self) -> "Source":
        if self.track is False and (self.zones or self.lines):
            raise ValueError("zones and lines need tracking; remove `track: false`")
        with contextlib.suppress(AmbiguousUrlError):
            key = "password" if self.password else self.password_file and "password_file"
            if key and not (is_sealed(self.url) or (self.scheme and Url.parse(self.url).username)):
                raise ValueError(f"`{key}` needs a user name in the URL: rtsp://user@host/path")
        if self.ca_file and self.tls_verify is False:
            raise ValueError("`ca_file` has no effect with `tls_verify: false`; remove one")
        if self.fingerprint and not self.trusts_first_sight:
            raise ValueError("`fingerprint` is for rtsps:// with no `ca_file` or `tls_verify`")
        if self.transport == "udp" and self.scheme == "rtsps":
            raise ValueError("rtsps:// runs over TCP alone; remove `transport`")
        return self

    @model_validator(mode="after")
    def _attributes_can_be_had(self) -> "Source":
        for name in (name for rule in self.counters().values() for name in rule.when):
            if name not in self.classify:
                mistake = unknown("attribute", name, self.classify)
                raise ValueError(f"`when` has the {mistake}; name each one in `classify`")
        if self.model in (each.model for each in self.classify.values()):
            raise ValueError(f"`{self.model}` finds the objects, so `classify` needs another model")
        return self

    @model_validator(mode="after")
    def _routes_join_its_lines(self) -> "Source":
        names: dict[tuple[str, str], str] = {}
        for name, route in self.routes.items():
            for line in (ends := (route.from_, route.to)):
                if line not in self.lines:
                    mistake = unknown("line", line, self.lines)
                    raise ValueError(f"the route `{name}` has the {mistake}; draw it in `lines`")
            if (other := names.setdefault(ends, name)) != name:
                raise ValueError(
                    f"the routes `{other}` and `{name}` join the same lines, and an object counts "
                    "on only one route; remove one"
                )
        return self

    @model_validator(mode="after")
    def _keys_suit_its_kind(self) -> "Source":
        # An http:// URL may redirect to https://.
        secure = self.scheme in ("rtsps", "https", "http")
        if not secure and (self.ca_file or self.tls_verify):
            raise ValueError("`ca_file` and `tls_verify` need an rtsps:// or https:// URL")
        if self.transport and self.scheme not in ("rtsp", "rtsps"):
            raise ValueError("`transport` needs an rtsp:// URL")
        if (self.controls or self.view != "auto") and not self.is_picamera:
            raise ValueError("`view` and `controls` are for `picamera` sources")
        return self

    @property
    def scheme(self) -> str | None:
        return self.url.partition(":")[0].lower() if is_url(self.url) else None

    @property
    def is_picamera(self) -> bool:
        return self.url.partition(":")[0] == "picamera"

    @property
    def trusts_first_sight(self) -> bool:
        return self.scheme == "rtsps" and self.ca_file is None and self.tls_verify is None

    @property
    def motion_in_force(self) -> Motion | None:
        """By default, the gate is on for a live or looped source that is there to count."""
        if self.motion is not None:
            return self.motion or None
        is_device = self.url.startswith("/dev/") and not self.url.startswith("/dev/shm/")
        is_endless = self.scheme or self.is_picamera or is_device or self.loop
        wants_every_frame = self.publish == "always" or not self.pace
        return Motion() if is_endless and self.counters() and not wants_every_frame else None

    def captures_like(self, other: "Source") -> bool:
        analysis = set(self.keys_with(Trait.ANALYSIS))
        return self.model_dump(exclude=analysis) == other.model_dump(exclude=analysis)

    def without_pictures(self) -> "Source":
        """Return a copy that lets no snapshot, sample or clip leave the device."""
        return self.model_copy(update={"snapshots": "never", "audit": False})

    def address(self) -> Url:
        """Return the URL of a stream, with its password. Raises ValueError."""
        url, password = Url.parse(self.url), self.password and self.password.get_secret_value()
        for key, text in {"url": self.url, "password": password or ""}.items():
            if is_sealed(text):
                raise ValueError(
                    f"its `{key}` was sealed for another board or another address; "
                    "send it again with `config set --secret`"
                )
        if not password and self.password_file:
            password = read_secret(self.password_file)
        return url if password is None else replace(url, password=str(password))

    def models(self) -> list[str]:
        """Return the names of all the models that it needs, its own first."""
        return list(dict.fromkeys([self.model, *(each.model for each in self.classify.values())]))

    def classifiers_of(self, rule: Conditional) -> list[str]:
        """Return the names of the models without which the rule's `when` matches nothing new."""
        return [self.classify[attribute].model for attribute in rule.when]

    def counters(self) -> dict[str, Conditional]:
        """Return the rules that count, by keys such as `lines.exit`."""
        lines = {f"lines.{name}": line for name, line in self.lines.items()}
        return {**lines, **{f"zones.{name}": zone for name, zone in self.zones.items()}}

    def health_after(self) -> float | None:
        """Return the seconds after which a fault of the view is a problem, or None for never."""
        is_needed = self.counters() or self.privacy
        health = Health() if self.health is None and is_needed else self.health
        return health.after if health else None

    def entrances(self) -> dict[str, Literal["in", "out"]]:
        """For each line that is an entrance, the direction that leads into the site."""
        return {name: line.entrance for name, line in self.lines.items() if line.entrance}

    def routes_from(self) -> dict[str, str]:
        """Return the line at which each route starts, by the route's name."""
        return {name: route.from_ for name, route in self.routes.items()}

    def rules(self) -> list[Rule]:
        return [*self.zones.values(), *self.lines.values(), *self.ignore.values()]

    def labels(self) -> set[str]:
        """Return every label that these settings name, and so that a model must have."""
        rules = self.rules()
        lists = [self.detect.classes, list(self.detect.class_conf), *(r.classes for r in rules)]
        lists += [each.classes for each in self.classify.values()]
        return {label for labels in lists for label in labels or ()}
