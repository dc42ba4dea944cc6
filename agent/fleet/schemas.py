"""JSON Schemas of the messages, the order and the settings, made from their definitions."""

import types
from typing import Annotated, Any, Union, get_args

from pydantic import Field, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema
from typing_extensions import TypedDict

from agent.config.settings import Settings
from agent.protocol import messages
from agent.signing.audit_orders import AuditOrder
from agent.signing.connection_orders import ConnectionOrder
from agent.signing.keys_orders import KeysOrder
from agent.signing.orders import AgentOrder, Order
from agent.signing.settings_orders import SettingsOrder


class Desired(TypedDict):
    """On `model/desired` and `settings/desired`: an order's JSON text, and minisign's signature."""

    order: str
    signature: str


def _from_a_device(shape: type, *more: type) -> type:
    whole = types.new_class(shape.__name__, (messages.Envelope, *more, shape))
    whole.__doc__ = shape.__doc__
    return whole


_EVENTS = tuple(_from_a_device(each, messages.EventHeading) for each in get_args(messages.Event))

SHAPES: dict[str, Any] = {
    "status": _from_a_device(messages.Status),
    "detections": _from_a_device(messages.Result),
    "events": Annotated[Union[_EVENTS], Field(description="On `events/<source>`, at least once.")],  # noqa: UP007
    "counts": _from_a_device(messages.Counts),
    "summaries": _from_a_device(messages.Summary),
    "presence": _from_a_device(messages.Presence),
    "telemetry": _from_a_device(messages.Telemetry),
    "model-state": _from_a_device(messages.ModelState),
    "settings-state": _from_a_device(messages.SettingsState),
    "connection-state": _from_a_device(messages.ConnectionState),
    "keys-state": _from_a_device(messages.KeysState),
    "agent-state": _from_a_device(messages.AgentState),
    "audit-state": _from_a_device(messages.AuditState),
    "reply": _from_a_device(messages.Reply),
    "cmd": messages.Command,
    "model-desired": Desired,
    "rollout": messages.RolloutRecord,
    "order": Order,
    "settings-order": SettingsOrder,
    "keys-order": KeysOrder,
    "agent-order": AgentOrder,
    "connection-order": ConnectionOrder,
    "audit-order": AuditOrder,
    "settings": Settings,
}


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False  # A title would only repeat the key.


def json_schema(name: str) -> dict[str, Any]:
    made = TypeAdapter(SHAPES[name]).json_schema(schema_generator=_Generator)
    return {"$schema": _Generator.schema_dialect, **made}
