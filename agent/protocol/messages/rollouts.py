"""On `<prefix>/rollouts/<n>`, from the desk."""

from typing import Literal

from typing_extensions import NotRequired, TypedDict

ROLLOUTS = "rollouts"  # This level stands where a device's id would.
ROLLOUT_SLOTS = [str(number) for number in range(20)]


class RolloutRecord(TypedDict):
    """This is retained on `<prefix>/rollouts/<n>`, where n is from 0 to 19. It is not signed."""

    schema: int
    kind: str  # the level before `desired` in its orders' topics, such as `model` or `settings`
    title: str
    started: str
    ts: str  # It is renewed every 30 s until the rollout ends.
    state: Literal["running", "reverting", "succeeded", "failed", "interrupted"]
    reason: str | None  # why it failed
    stage: int  # the last that began, from 1; 0 if none did
    stages: int  # 0 if it goes to all devices at once
    counts: dict[str, int]  # how many of the chosen devices have each verdict
    failures: dict[str, str]  # the first devices that failed, and how
    devices: dict[str, str]  # each one's verdict; `pending` until its turn comes
    truncated: NotRequired[bool]  # `devices` was cut short, as the message was too large
