"""What is known of one device, and lists of devices in files."""

import re
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from agent.config.textfiles import TextFileError, read_text
from agent.errors import SettingsError
from agent.fleet import parse
from agent.fleet.order_topics import OrderTopics
from agent.protocol.messages import Envelope, Site, Status, Telemetry
from agent.protocol.topics import DEFAULT_MODEL

MAX_DEVICES = 20_000
MAX_ORDER_TOPICS = 70  # of one device: one for each named model, and each other kind
TIMESTAMP = r"\d{4}-\d\d-\d\dT[\d:.]{8,15}Z"
STATES = ("online", "degraded", "offline")
HEADINGS = ("device", "devices", "device_id", "device id", "id", "name")  # The best is first.


@dataclass
class Device:
    """Holds the last message of each kind from one device, as `parse.read` left it."""

    name: str  # from the topic, so it may be any text
    status: Status | None = None
    orders: dict[str, OrderTopics] = field(default_factory=dict)  # by the kind's topic
    telemetry: Telemetry | None = None
    heard_at: float | None = None  # when it last spoke; what the broker kept does not count
    retained_at: dict[str, str] = field(default_factory=dict)  # each such message's `ts`, by topic
    lost: bool = False  # the broker has no status for it any more, as after a restart
    left_at: float | None = None  # by the monotonic clock, if it was seen to go offline
    revision: int = 0  # the watcher's, when this device last changed

    @property
    def state(self) -> str:
        """`online`, `degraded`, `offline`, or `unknown` where the broker has no status."""
        return self.status["state"] if self.status and not self.lost else "unknown"

    @property
    def reachable(self) -> bool:
        return self.state in ("online", "degraded")

    @property
    def known(self) -> bool:
        """Whether the device itself has left anything on the broker."""
        return bool(self.status or self.under("model").state)

    @property
    def group(self) -> str | None:
        return self.status["group"] if self.status else None

    @property
    def site(self) -> Site | None:
        site = self.status.get("site") if self.status else None
        return site if site and site["name"] else None

    @property
    def site_name(self) -> str | None:
        return self.site["name"] if self.site else None

    @property
    def takes_settings(self) -> bool:
        return bool(self.status and self.status.get("remote_settings"))

    def under(self, topic: str) -> OrderTopics:
        return self.orders.get(topic) or OrderTopics()

    def model_orders(self) -> dict[str, OrderTopics]:
        """Return each model's order topics by its name. The default model is always first."""
        levels = sorted(topic.partition("/") for topic in self.orders)
        named = {name: self.orders[f"models/{name}"] for top, _, name in levels if top == "models"}
        return {DEFAULT_MODEL: self.under("model"), **named}

    def note_time(self, kind: str, payload: bytes) -> None:
        """Remember when a retained message was sent. A will carries no time."""
        self.retained_at.pop(kind, None)
        envelope = parse.read(Envelope, payload)
        if envelope and re.fullmatch(TIMESTAMP, stamp := envelope.get("ts", "")):
            self.retained_at[kind] = stamp

    def take(self, kind: str, payload: bytes) -> bool:
        """An empty payload clears a retained topic. Returns False for junk and other topics."""
        if kind == "status":
            status = parse.read(Status, payload)
            if payload and not (status and status["state"] in STATES):
                return False
            was_there = self.status is not None and self.status["state"] != "offline"
            self.status, self.lost = status, False
            if not self.reachable:
                self.telemetry = None
                self.left_at = time.monotonic() if was_there else self.left_at
        elif kind == "telemetry":
            telemetry = parse.read(Telemetry, payload)
            if not (telemetry and any(telemetry.values())):
                return False
            self.telemetry = telemetry
        else:
            topic, _, end = kind.rpartition("/")
            if not (held := self.under(topic)).take(topic, end, payload):
                return False
            if held == OrderTopics():
                self.orders.pop(topic, None)
            elif len(self.orders) < MAX_ORDER_TOPICS:
                self.orders[topic] = held
        return True


class Scope(NamedTuple):
    """The part of the fleet that `--group` and `--site` choose. None stands for any."""

    group: str | None = None
    site: str | None = None

    def holds(self, device: Device) -> bool:
        return self.group in (None, device.group) and self.site in (None, device.site_name)

    def __str__(self) -> str:
        parts = self.group and f"in the group {self.group}", self.site and f"at {self.site!r}"
        return " and ".join(filter(None, parts))

    def alternatives(self, devices: Iterable[Device]) -> str:
        """Say what there is to choose from, after a choice that held nothing."""
        names = {device.site_name if self.site else device.group for device in devices}
        first = sorted(filter(None, names))[:20]
        known = ", ".join(name if is_device_id(name) else repr(name[:200]) for name in first)
        return f"known {'sites' if self.site else 'groups'}: {known or 'none (try --devices FILE)'}"


WHOLE_FLEET = Scope()


def is_device_id(name: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name))


def named_devices(flags: list[str], file: Path | None) -> list[str] | None:
    """Return the ids that `--device` and `--devices` name, or None if they name none."""
    names = [name.strip() for flag in flags for name in flag.split(",")]
    for name in names:
        if not is_device_id(name):
            raise SettingsError(f"--device: {name[:80]!r} is no id, of letters, digits, - and _")
    return list(dict.fromkeys([*names, *(read_device_list(file) if file else ())])) or None


def read_device_list(file: Path) -> list[str]:
    """Read one id a line, or a spreadsheet's column of ids. `#` starts a comment."""
    try:
        lines = read_text(file).split("\n")
    except TextFileError as error:
        raise SettingsError(str(error)) from None
    names: dict[str, None] = {}
    column = 0
    for number, line in enumerate(lines, 1):
        text = line.partition("#")[0].strip(" ").removeprefix("- ")
        row = re.split(r"[,;\t]", text if column else text.lstrip())
        cells = [cell.strip().strip("\"'") for cell in row]
        words = [cell.lower() for cell in cells]
        if heading := next((word for word in HEADINGS if word in words), None):
            if names:
                raise SettingsError(f"{file}, line {number}: remove the rows above this heading")
            column = words.index(heading)
            continue
        if not (name := "".join(cells[column : column + 1])):
            continue
        if not is_device_id(name):
            raise SettingsError(
                f"{file}, line {number}: {name[:80]!r} is not a device id; "
                "write one id a line, of letters, digits, - and _"
            )
        names[name] = None
    if not names:
        raise SettingsError(f"{file} names no device; write one id a line")
    if len(names) > MAX_DEVICES:
        raise SettingsError(f"{file} names over {MAX_DEVICES:,} devices; split it")
    return list(names)
