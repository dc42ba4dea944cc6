"""Named models that the device's file does not list. The first signed order for one adds it.

A model's parts are made at the start, so the daemon's parts then start again, as on a reload.
"""

import hashlib
import re
from dataclasses import replace

from agent.config.load import LocalSettings
from agent.config.settings import MAX_MODELS, NAMED, Settings
from agent.protocol.topics import model_levels
from agent.signing.orders import Order, OrderError, verify_as
from agent.supervisor.broker.connection import BrokerConnection
from agent.supervisor.orders.record import on_disk
from agent.supervisor.orders.verify import OrderVerifier
from agent.system import disk

MARK = "added.mark"  # An empty file of this name lies in the folder of each such model.


class ModelAdded(Exception):
    """The daemon must be made anew, and will then hear the order again."""


def with_added_models(local: LocalSettings) -> LocalSettings:
    """Raises SettingsError."""
    settings = local.resolve()
    marked = sorted(mark.parent.name for mark in settings.state_dir.glob(f"{NAMED}/*/{MARK}"))
    added = [name for name in marked if name not in settings.models]
    return replace(local, added_models=added[: MAX_MODELS - len(settings.models)])


class NewModels:
    def __init__(
        self, settings: Settings, verifier: OrderVerifier, connection: BrokerConnection
    ) -> None:
        self.topic = connection.topics("models", "+", "desired")
        self._settings, self._verifier, self._connection = settings, verifier, connection
        self._offered: dict[str, bytes] = {}  # by name; the key may arrive after the order

    def offer(self, topic: str, payload: bytes) -> None:
        name = topic.split("/")[-2]
        is_new = (
            re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) and name not in self._settings.model_paths
        )
        if is_new and (name in self._offered or len(self._offered) < 4 * MAX_MODELS):
            self._offered[name] = payload

    async def consider(self) -> None:
        """Raises ModelAdded."""
        room = before = MAX_MODELS - len(self._settings.models)
        for name, payload in list(self._offered.items()):
            try:
                self._verify(name, payload)
                if not room:
                    raise OrderError(f"it has {MAX_MODELS} named models already; use one of those")
                mark = self._settings.state_dir / NAMED / name / MARK
                await on_disk(disk.write_whole, mark, b"")
                room -= 1
            except OSError as error:
                self._refuse(name, payload, f"cannot store the model: {error.strerror}")
            except OrderError as error:
                self._refuse(name, payload, str(error))
        if room < before:
            raise ModelAdded

    def _verify(self, name: str, payload: bytes) -> None:
        order, _ = verify_as(Order, payload, self._verifier.keys.trusted)
        ours = self._settings.mqtt.prefix, self._settings.device_id, name
        if (order.prefix, order.device, order.model) != ours:
            raise OrderError("the order is for another device or model")
        if name.lower() in map(str.lower, self._settings.model_paths):  # one folder, on FAT
            raise OrderError("the name differs only in case from one that the device has")

    def _refuse(self, name: str, payload: bytes, reason: str) -> None:
        """The answer is not retained, since the device has no such model."""
        refused = {"reason": reason, "digest": hashlib.sha256(payload).hexdigest()}
        state = dict.fromkeys(("serial", "state", "reason", "active", "bundle"))
        topic = self._connection.topics(model_levels(name), "state")
        self._connection.send(topic, state | {"refused": refused})
