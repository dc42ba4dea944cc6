"""What is known of one device, and lists of devices in files."""

import contextlib
import hashlib
import re
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agent.config.textfiles import TextFileError, read_text
from agent.errors import SettingsError
from agent.fleet import parse
from agent.protocol.messages import Envelope, ModelState, SettingsState, Status, Telemetry
from agent.signing.orders import MAX_PAYLOAD_BYTES, Order, OrderError, claimed, claimed_failure

MAX_DEVICES = 20_000
MAX_NAMED_STATES = 64
SETTINGS_ORDERS = ("settings/in_force", "settings/desired")
TIMESTAMP = r"\d{4}-\d\d-\d\dT[\d:.]{8,15}Z"
STATES = ("online", "degraded", "offline")
HEADINGS = ("device", "devices", "device_id", "device id", "id", "name")


@dataclass
class Device:
    """Each message is the last one heard, as `parse.read` leaves it."""

    name: str  # from the topic, so it may be any text
    status: Status | None = None
    model_state: ModelState | None = None
    named_states: dict[str, ModelState] = field(default_factory=dict)  # of its named models
    named_orders: dict[str, bytes] = field(default_factory=dict)  # unverified, where followed
    telemetry: Telemetry | None = None
    order: Order | None = None  # as claimed on `model/desired`: nothing here verifies it
    order_digest: str = ""
    order_failure: str | None = None  # of the rollout that the order takes back
    heard_at: float | None = None  # when it last spoke; what the broker kept does not count
    settings_state: SettingsState | None = None
    settings_orders: dict[str, bytes] = field(default_factory=dict)  # unverified, by topic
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
        return bool(self.status or self.model_state)

    @property
    def group(self) -> str | None:
        return self.status["group"] if self.status else None

    def note_time(self, kind: str, payload: bytes) -> None:
        """Of a message that the broker retains. A will has none."""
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
        elif kind == "model/state":
            state = parse.read(ModelState, payload)
            if payload and not state:
                return False
            self.model_state = state
        elif kind == "model/desired":
            self.order, self.order_digest = None, hashlib.sha256(payload).hexdigest()
            with contextlib.suppress(OrderError):
                self.order, self.order_failure = claimed(payload), claimed_failure(payload)
        elif kind == "settings/state":
            report = parse.read(SettingsState, payload)
            if payload and not report:
                return False
            self.settings_state = report
        elif kind in SETTINGS_ORDERS:
            self.settings_orders[kind] = payload
        elif kind == "telemetry":
            telemetry = parse.read(Telemetry, payload)
            if not (telemetry and any(telemetry.values())):
                return False
            self.telemetry = telemetry
        else:
            return self._take_named(kind, payload)
        return True

    def _take_named(self, kind: str, payload: bytes) -> bool:
        if not (named := re.fullmatch(r"models/([\w-]{1,64})/(state|desired)", kind)):
            return False
        name, is_state = named[1], named[2] == "state"
        held: dict[str, Any] = self.named_states if is_state else self.named_orders
        value = parse.read(ModelState, payload) if is_state else payload[:MAX_PAYLOAD_BYTES]
        if not payload:
            held.pop(name, None)
        elif value and (name in held or len(held) < MAX_NAMED_STATES):
            held[name] = value
        return True

    def named(self, name: str) -> "Device":
        """With the order and state of a named model as its own."""
        view = Device(self.name, model_state=self.named_states.get(name))
        if name in self.named_orders:
            view.take("model/desired", self.named_orders[name])
        return view


def is_device_id(name: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name))


def named_devices(flags: list[str], file: Path | None) -> list[str] | None:
    """Those of `--device` and `--devices`, if any are."""
    names = [name.strip() for flag in flags for name in flag.split(",")]
    for name in names:
        if not is_device_id(name):
            raise SettingsError(f"--device: {name[:80]!r} is no id, of letters, digits, - and _")
    return list(dict.fromkeys([*names, *(read_device_list(file) if file else ())])) or None


def read_device_list(file: Path) -> list[str]:
    """One id a line, or a spreadsheet's first column. `#` starts a comment."""
    try:
        lines = read_text(file).split("\n")
    except TextFileError as error:
        raise SettingsError(str(error)) from None
    names: dict[str, None] = {}
    for number, line in enumerate(lines, 1):
        name = re.split(r"[#,;\t]", line.strip().removeprefix("- "))[0].strip().strip("\"'")
        if not name or (not names and name.lower() in HEADINGS):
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
