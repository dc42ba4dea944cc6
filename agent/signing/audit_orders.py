"""Signed orders to record an audit, to fetch one of its clips, and to delete it."""

import json
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from agent.config.fields import Name
from agent.protocol import clips
from agent.signing import orders, sealing

MAX_SEALED_BYTES = 20_000_000  # of one clip


class Recording(orders.Part):
    source: Name
    clips: int
    length: float  # of each, in seconds
    over: float  # seconds
    recipient: orders.Digest  # the X25519 key that the clips are sealed to
    replace: bool = False  # whether an audit that the source has is deleted for it

    @model_validator(mode="after")
    def _is_within_limits(self) -> "Recording":
        clips.check_size(self.clips, self.length, self.over)
        if self.over > clips.MAX_OVER:
            raise ValueError(f"an audit lasts at most {clips.MAX_OVER // 86_400} days")
        return self


class AuditOrder(orders.Addressed):
    """`fetch_clip` is sent with the command `clip`, and the others on `audit/desired`."""

    action: Literal["record_audit", "fetch_clip", "delete_audit"]
    audit: Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]
    recording: Recording | None = None
    clip: Annotated[int, Field(ge=0)] | None = None  # counted from 0
    expires: orders.Expiry = None

    @model_validator(mode="after")
    def _suits_its_action(self) -> "AuditOrder":
        if (self.recording is not None) != (self.action == "record_audit"):
            raise ValueError("`recording` goes with `record_audit`")
        if (self.clip is not None) != (self.action == "fetch_clip"):
            raise ValueError("`clip` goes with `fetch_clip`")
        return self


def seal_clip(notes: dict[str, Any], video: bytes, recipient: str, audit: str, clip: int) -> bytes:
    content = json.dumps({"format": 1, **notes}).encode() + b"\n" + video
    return sealing.seal(content, bytes.fromhex(recipient), _context(audit, clip))


def unseal_clip(sealed: bytes, secret: str, audit: str, clip: int) -> tuple[dict[str, Any], bytes]:
    """Return the clip's notes and its recording. Raises SealError."""
    content = sealing.unseal(sealed, bytes.fromhex(secret), _context(audit, clip))
    notes, _, video = content.partition(b"\n")
    return json.loads(notes), video


def _context(audit: str, clip: int) -> bytes:
    return f"edge-agent audit {audit} clip {clip}".encode()
