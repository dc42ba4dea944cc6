"""On `status`."""

from typing import Literal

from typing_extensions import NotRequired, TypedDict


class Model(TypedDict):
    name: str
    version: str
    task: str
    backend: str


class Problem(TypedDict):
    code: str
    message: str
    source: NotRequired[str]
    # Where a moved view has gone, if it was found. Both are in fractions of the frame.
    shift: NotRequired[tuple[float, float]]  # of the centre, to the right and down
    transform: NotRequired[list[list[float]]]  # two rows, which take (x, y, 1) to the new x and y


class SourceStatus(TypedDict):
    state: Literal["up", "down", "ended"]


class Disconnect(TypedDict):
    ts: str
    reason: str


class Site(TypedDict):
    name: str
    empty_at: str  # a time of day, such as 04:00
    timezone: str | None  # None if the board's own zone has no name
    entrances: dict[str, dict[str, Literal["in", "out"]]]  # the way in, by source and line


class Status(TypedDict):
    """This is retained on `status`, and is also the device's will."""

    state: Literal["online", "degraded", "offline"]
    problems: list[Problem]
    warnings: NotRequired[list[Problem]]  # these leave `state` as it is
    group: str | None
    site: NotRequired[Site]
    timezone: NotRequired[str]  # the setting, of a device that has no site
    version: str
    model: Model | None  # the default one
    models: NotRequired[dict[str, Model | None]]  # each one in use, if the device has named ones
    sources: dict[str, SourceStatus]
    host: NotRequired[str]  # tells apart two boards with one device id
    address: NotRequired[str]  # the board's own IP address, on its connection to the broker
    fixed: NotRequired[list[str]]  # what cannot be changed from afar, such as `keys`
    backends: NotRequired[list[str]]  # those that this board has
    last_disconnect: NotRequired[Disconnect]  # from the broker, in this boot
    remote_settings: NotRequired[bool]  # whether it takes settings from afar
    device_key: NotRequired[str]  # the public key to which secrets are sealed, in hexadecimal
    remote_upgrades: NotRequired[bool]  # whether it takes releases of the agent from afar
    settings_fingerprint: NotRequired[str]  # as on `settings/state`
