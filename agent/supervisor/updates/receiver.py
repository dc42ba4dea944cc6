"""Passing a model's `desired` topic to its serving machine, and the answer to its `state`."""

from collections.abc import Mapping
from typing import Any

from agent.protocol import messages
from agent.protocol.topics import DEFAULT_MODEL, model_levels
from agent.supervisor.broker.connection import BrokerConnection
from agent.supervisor.serving import events
from agent.supervisor.serving.driver import ServingDriver
from agent.system.logs import log


class OrderReceiver:
    def __init__(self, connection: BrokerConnection, serving: ServingDriver) -> None:
        self._connection, self._serving = connection, serving
        self._published: messages.ModelState | None = None
        self._levels = model_levels(serving.name)
        serving.on_show.append(self._publish)
        connection.listen(connection.topics(self._levels, "desired"), self._receive)

    def _receive(self, topic: str, payload: bytes, retained: bool) -> None:
        if not payload:  # the topic was cleared
            return
        before = self._published
        self._serving.tell(events.OrderOffered(payload))
        if self._published == before and not retained:  # its sender waits for an answer
            self._publish(again=True)

    def _publish(self, again: bool = False) -> None:
        if (state := self._serving.shown.state) is None:
            return
        name = self._serving.name
        log_changes(
            "update" if name == DEFAULT_MODEL else f"update of {name}",
            self._published,
            state,
        )
        self._published = state
        self._connection.retain(self._connection.topics(self._levels, "state"), state, again)


def log_changes(subject: str, before: Mapping[str, Any] | None, state: Mapping[str, Any]) -> None:
    refused = state.get("refused")
    if refused and refused != (before.get("refused") if before else None):
        log.warning("refused an order", cause=refused["reason"])
    if before and (state["serial"], state["state"]) != (before["serial"], before["state"]):
        log.info(subject, serial=state["serial"], state=state["state"], reason=state["reason"])
