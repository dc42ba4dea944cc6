"""What every message has, and how it is encoded."""

import json
from collections.abc import Sequence
from datetime import datetime, timezone
from typing import Any

from typing_extensions import NotRequired, TypedDict

SCHEMA = 1
MAX_BYTES = 128_000
MAX_RETAINED_BYTES = 64_000
MAX_BODY_BYTES = MAX_BYTES - 2_000  # leaves room for the envelope, the model and the frame


class Envelope(TypedDict):
    schema: int
    device: str
    boot: str
    ts: NotRequired[str]  # the will alone has no `ts` and no `seq`
    seq: NotRequired[int]
    clock_synced: NotRequired[bool]
    truncated: NotRequired[bool]


def timestamp(seconds: float, precision: str = "milliseconds") -> str:
    moment = datetime.fromtimestamp(seconds, timezone.utc)
    return moment.isoformat(timespec=precision).replace("+00:00", "Z")


def encode(*parts: Any) -> bytes:
    """Join the parts, which are mappings or encoded objects, into one JSON object."""
    objects = [part if isinstance(part, bytes) else _dumps(part).encode() for part in parts]
    return b"{%s}" % b",".join(text[1:-1] for text in objects if len(text) > 2)


def shorten(payload: bytes, limit: int, fields: Sequence[str]) -> bytes | None:
    """Cut these fields in order, until the message fits or they are empty.

    A text is removed whole, and a collection is halved again and again. Returns None if there was
    nothing to cut.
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
