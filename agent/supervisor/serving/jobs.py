"""What orders for models and orders for settings have in common, from arrival to verdict."""

import hashlib
import json

from agent.models.record import Job
from agent.protocol import messages
from agent.signing.orders import OrderError

MAX_REASON_LENGTH = 1000


def begun(payload: bytes, serial: int, state: messages.OrderState, attempts: int = 0) -> Job:
    text = json.dumps(json.loads(payload))  # ASCII, however it came
    return Job(payload=text, serial=serial, state=state, attempts=attempts)


def finished(job: Job, state: messages.OrderState, reason: str | None) -> Job:
    reason = reason and reason[:MAX_REASON_LENGTH].encode(errors="replace").decode()
    return job.model_copy(update={"state": state, "reason": reason})


def status(
    job: Job | None, disk_error: str | None, refused: messages.Refusal | None
) -> messages.OrderStatus:
    shown: messages.OrderStatus = {"serial": None, "state": None, "reason": None}
    if job:
        shown = {"serial": job.serial, "state": job.state, "reason": job.reason}
        if disk_error and not job.finished:
            shown["reason"] = f"waiting for the disk: {disk_error}"
    if refused:
        shown["refused"] = refused
    return shown


def refusal(payload: bytes, error: OrderError) -> messages.Refusal:
    digest = hashlib.sha256(payload).hexdigest()
    refused: messages.Refusal = {"reason": str(error), "digest": digest}
    if error.serial is not None:
        refused["serial"] = error.serial
    return refused
