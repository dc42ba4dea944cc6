"""Noticing another board with our device id, as a cloned card has."""

import re
import time

from pydantic_core import from_json

from agent.supervisor.broker.connection import BrokerConnection
from agent.supervisor.broker.status import Status

MEMORY_SECONDS = 60


class DuplicateIdWatch:
    """Reads our own status topic, where another board or a late will may overwrite our status."""

    def __init__(self, connection: BrokerConnection, status: Status) -> None:
        self._connection = connection
        self._status = status
        self._last_foreign_status = float("-inf")
        connection.listen(connection.topics("status"), self._check)

    def _check(self, topic: str, payload: bytes, retained: bool) -> None:
        try:
            heard = from_json(payload)
            boot, state, host = heard["boot"], heard["state"], str(heard.get("host"))[:100]
        except (ValueError, TypeError, KeyError):
            return
        if retained and isinstance(sources := heard.get("sources"), dict):  # of our last run
            self._status.forget_sources(n for n in sources if re.fullmatch(r"[\w-]{1,64}", n))
        if retained and boot not in self._connection.boots:
            self._status.is_replacement = self._status.has_blank_state
        if state == "offline" and not retained:
            self._status.publish(again=True)
        # Our last run's status is left on the broker, but only another board writes one after ours.
        if boot in self._connection.boots or not self._connection.has_sent(topic):
            return
        now = time.monotonic()
        # A single such status may come from a broker's old backup.
        if now - self._last_foreign_status < MEMORY_SECONDS:
            device = self._connection.topics.device
            message = f"{host} also uses the id {device}; give each board its own device_id"
            self._status.report_for_a_while("twin", "duplicate_device_id", message, MEMORY_SECONDS)
        self._last_foreign_status = now
