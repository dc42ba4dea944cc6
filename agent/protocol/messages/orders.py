"""On the `state` topic beside each order's `desired`."""

from typing import Literal

from typing_extensions import NotRequired, TypedDict

from agent.protocol.messages.status import Model

OrderState = Literal["downloading", "checking", "probation", "active", "rejected", "rolled_back"]


class Refusal(TypedDict):
    reason: str
    digest: str  # SHA-256 of the message on `desired`, for its sender to recognise
    serial: NotRequired[int]  # as claimed: the order was not verified


class OrderStatus(TypedDict):
    """The state of the last order that the device accepted."""

    serial: int | None
    state: OrderState | None
    reason: str | None
    code: NotRequired[str]  # the reason, for programs: such as `unsuited` or `nothing_to_do`
    progress: NotRequired[float]  # of a download or of probation, from 0 to 1
    refused: NotRequired[Refusal]  # a later one, which was not taken


class ModelState(OrderStatus):
    """This is retained on `model/state` and `models/<name>/state`."""

    active: Model | None
    bundle: str | None  # SHA-256 of the deployed bundle that the device starts with
    previous: NotRequired[str]  # SHA-256 of the deployed bundle that it would go back to
    comparing: NotRequired[bool]  # it is `active`, but goes back if it proves to be blind


class Software(TypedDict):
    name: str
    version: str


class AgentState(OrderStatus):
    """On `agent/state`, retained, where the agent may be upgraded from afar."""

    active: Software  # the release that runs
    installed: str  # the version that was installed on the board
    bundle: str | None  # SHA-256 of the upgrade that the device starts with
    previous: NotRequired[str]  # SHA-256 of the upgrade that it would go back to


class SettingsState(OrderStatus):
    """This is retained on `settings/state` if settings may be changed from afar."""

    in_force: str | None  # SHA-256 of the text of the order that the device starts with
    fingerprint: str  # equal on devices whose settings differ only in addresses and logins
    locked: NotRequired[list[str]]  # the locks of its file, and those that were added from afar
    unopened: NotRequired[list[str]]  # the keys whose secrets must be sealed again for this board


class KeysState(OrderStatus):
    """This is retained on `keys/state`. The lists are `trusted`, `upgrade` and `recovery`."""

    keys: dict[str, list[str]]  # those in force, as in their .pub files
    own_keys: dict[str, list[str]]  # those of the device's own file, where the chain starts
    access: bool  # whether they may be changed from afar


class ConnectionState(OrderStatus):
    """On `connection/state`, retained, where the broker may be changed from afar."""

    broker: str  # the one that the device starts with, as scheme, host and port
    username: str | None
    unopened: NotRequired[list[str]]  # as on `settings/state`


class AuditProgress(TypedDict):
    source: str
    clips: int
    recorded: int
    waiting: str | None  # why the next clip is late


class AuditState(OrderStatus):
    """On `audit/state`, retained, where a source has `audit: true`."""

    sources: list[str]  # those that have it
    audits: dict[str, AuditProgress]  # by id
