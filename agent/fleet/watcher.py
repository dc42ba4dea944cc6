"""A live view of the fleet, from nothing but the broker."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence

from agent.config.broker import Mqtt
from agent.fleet import parse
from agent.fleet.devices import MAX_DEVICES, Device
from agent.fleet.order_topics import ENDS
from agent.fleet.requests import Requests
from agent.protocol import mqtt
from agent.protocol.messages import ROLLOUT_SLOTS, ROLLOUTS, RolloutRecord
from agent.protocol.topics import Topics
from agent.system import compat
from agent.system.logs import log
from agent.system.tasks import backoff

RETAINED = ("status", "model/state")
ORDER = "model/desired"  # retained too, but many devices have none
SETTINGS = "settings/state"  # likewise
UPGRADES = "agent/state"  # likewise
NAMED_STATES = "models/+/state"
MAX_NAME = 128
QUIET_SECONDS = 0.3  # with no retained message, after which the broker has sent them all
MAX_SETTLE_SECONDS = 30
ANSWER_SECONDS = 5
RETURN_SECONDS = 20  # twice a device's longest wait between attempts to connect
# AWS IoT Core allows a client 50 subscriptions.
FEW_DEVICES = 4  # so many are followed by exact topics alone
FILTERS_A_FETCH = 36


Listener = Callable[[str, str, bytes], None]  # a message's device, rest of the topic, and payload


class FleetWatcher:
    """Open it with `follow`."""

    def __init__(
        self, settings: Mqtt, names: Sequence[str] | None, also: Sequence[str], orders: str | None
    ) -> None:
        self.settings = settings
        self.listed = names is not None
        self.devices = {name: Device(name) for name in names or ()}
        self.rollouts: dict[str, RolloutRecord] = {}  # by slot
        self.revision = 0  # rises with every change
        self.connections = 0  # how many have settled so far
        self.client: mqtt.Client | None = None  # the settled connection, if there is one
        self.error: str | None = None  # why there is none
        self.retains = True  # whether the broker keeps retained messages
        self.overflowed = False  # whether devices past MAX_DEVICES were left out
        self.listeners: list[Listener] = []
        self.requests = Requests(self)
        self._awaited = [f"{orders}/state", *RETAINED] if orders else list(RETAINED)
        # Those that a device may lack come first, as only the others can be waited for.
        followed = [f"{orders}/{end}" for end in ENDS] if orders else [UPGRADES]
        self._retained_kinds = list(dict.fromkeys([*followed, ORDER, SETTINGS, *RETAINED]))
        self._kinds = [*self._retained_kinds, "telemetry", self.requests.replies, *also]
        self._kinds += [] if orders else [NAMED_STATES]
        self._heard: set[tuple[str, str]] = set()  # devices' awaited topics, on this connection
        self._unannounced: dict[str, Device] = {}  # whose status has yet to come
        self._retained = 0  # how many such messages came
        self._settled_at = 0.0
        self._change = asyncio.Event()
        self._failure: Exception | None = None

    async def changed(self) -> None:
        """Wait for the next change to a device or to the connection."""
        if not self._failure:
            await self._change.wait()
        if self._failure:
            raise self._failure

    async def until(self, condition: Callable[[], object], seconds: float | None = None) -> bool:
        """Wait until the condition holds, or else that long. Returns whether it holds."""
        with contextlib.suppress(asyncio.TimeoutError):
            async with compat.timeout(seconds):
                while not condition():
                    await self.changed()
        return bool(condition())

    def expects(self, name: str) -> bool:
        """Whether it is online, or went so lately that it is probably on its way back.

        A broker that shuts down sends every will, and one that restarts may forget every status.
        """
        device = self.devices.get(name) or Device(name)
        if device.reachable:
            return True
        was_there = device.lost and device.status and device.status["state"] != "offline"
        if device.left_at is None and not was_there:
            return False
        since = max(device.left_at or 0, self._settled_at)
        return self.client is None or time.monotonic() - since < RETURN_SECONDS

    async def publish(self, topic: str, payload: bytes, retain: bool = False, qos: int = 1) -> None:
        """Raises BrokerError if there is no connection, or the broker refuses the message."""
        if not self.client:
            raise mqtt.BrokerError(self.error or f"not connected to {self.settings.name()}")
        try:
            await self.client.put(topic, payload, qos, retain)
        except mqtt.MqttError as error:
            raise mqtt.BrokerError(f"{self.settings.name()}: {topic}: {error}") from error

    async def round_trip(self, client: mqtt.Client) -> None:
        """Wait for the broker to answer, and so for all that it had sent before."""
        await client.unsubscribe([self.topics(self.requests.id)("status")])

    def topics(self, name: str) -> Topics:
        return Topics(self.settings.prefix, name)

    async def _stay_connected(self, patient: bool) -> None:
        waits = backoff(1, 8)
        while not self._failure:
            try:
                await self._connect()
            except mqtt.BrokerError as error:
                self.error = str(error)
                if patient or self.connections:
                    log.warning("no connection to the broker; trying again", cause=self.error)
                else:
                    self._failure = error
            except Exception as error:  # a bug, which must reach whoever waits
                self._failure = error
            if self.client:
                self.client, waits = None, backoff(1, 8)
            self._announce()
            await asyncio.sleep(next(waits))

    async def _connect(self) -> None:
        async with mqtt.connect(self.settings, queue=3 * MAX_DEVICES) as client:
            self._heard.clear()
            tasks = [asyncio.create_task(job(client)) for job in (self._receive, self._settle)]
            try:
                await asyncio.gather(*tasks)
            finally:
                for task in tasks:
                    task.cancel()

    async def _settle(self, client: mqtt.Client) -> None:
        few = self.listed and len(self.devices) <= FEW_DEVICES
        names = list(self.devices) if few else ["+"]
        # An ACL that refuses this costs only the records.
        await client.subscribe([self.topics(ROLLOUTS)("+")], qos=0)
        await subscribe(client, self._filters(self._kinds, names))
        await self._await_retained(client, self.devices if self.listed else None)
        self.retains = client.limits.retain
        if not self.retains:
            await self._ask_for_states(client)
        elif self.listed and not few:
            await self._fetch_retained(client)
        for device in self.devices.values():
            if device.status and (device.name, "status") not in self._heard:
                device.lost = True
                self._announce(device)
        self.client, self.error, self._settled_at = client, None, time.monotonic()
        self.connections += 1
        self._announce()

    async def _ask_for_states(self, client: mqtt.Client) -> None:
        """Ping the devices for their states, since this broker retains nothing."""
        if not self.listed:
            log.warning("the broker retains nothing, so name the devices with --devices")
        for name in list(self.devices):
            await client.put(*self.requests.message(name, "ping"))
        wanted = {(name, kind) for name in self.devices for kind in self._awaited}
        await self.until(lambda: wanted <= self._heard, ANSWER_SECONDS)

    async def _fetch_retained(self, client: mqtt.Client) -> None:
        """Subscribe to exact topics in passing, as some brokers give wildcards nothing retained."""
        unheard = [name for name in self.devices if (name, "status") not in self._heard]
        at_once = FILTERS_A_FETCH // len(self._retained_kinds)
        for start in range(0, len(unheard), at_once):
            names = unheard[start : start + at_once]
            filters = self._filters(self._retained_kinds, names)
            await subscribe(client, filters)
            await self._await_retained(client, names)
            await client.unsubscribe(filters)

    def _filters(self, kinds: Sequence[str], names: Sequence[str]) -> list[str]:
        return [self.topics(name)(kind) for kind in kinds for name in names]

    async def _await_retained(self, client: mqtt.Client, names: Iterable[str] | None) -> None:
        """MQTT marks no end to them: wait for those of `names`, or else for a lull."""
        wanted = {(name, kind) for name in names or () for kind in self._awaited}
        deadline = time.monotonic() + MAX_SETTLE_SECONDS
        while time.monotonic() < deadline:
            before = self._retained
            if await self.until(lambda: wanted and wanted <= self._heard, QUIET_SECONDS):
                return
            await self.round_trip(client)  # or a stalled link would be taken for a lull
            if self._retained == before and not client.unread:
                return

    async def _receive(self, client: mqtt.Client) -> None:
        prefix = f"{self.settings.prefix}/"
        while True:
            topic, payload, retained = await client.receive()
            self._retained += retained
            name, _, kind = topic.removeprefix(prefix).partition("/")
            if name == ROLLOUTS and kind in ROLLOUT_SLOTS:
                self._take_rollout(kind, payload)
            elif topic.startswith(prefix) and 0 < len(name) <= MAX_NAME:
                self._take(name, kind, payload)
                device = self.devices.get(name)
                if device and device.reachable and not (retained or kind.endswith("desired")):
                    device.heard_at = time.time()
                for listener in self.listeners:
                    listener(name, kind, payload)

    def _take_rollout(self, slot: str, payload: bytes) -> None:
        self.rollouts.pop(slot, None)
        if (record := parse.read(RolloutRecord, payload)) and record["started"]:
            self.rollouts[slot] = record
        self._announce()

    def _take(self, name: str, kind: str, payload: bytes) -> None:
        device = self.devices.get(name)
        if not device and (self.listed or kind not in self._retained_kinds):
            return
        if not device and len(self.devices) >= MAX_DEVICES:
            self.overflowed = True
            return
        device = device or self._unannounced.get(name) or Device(name)
        if not device.take("telemetry" if kind == self.requests.replies else kind, payload):
            return
        if kind in (*RETAINED, SETTINGS):
            device.note_time(kind, payload)
        if self.listed or device.known:
            self.devices[name] = device
            self._unannounced.pop(name, None)
            if kind in self._awaited:
                self._heard.add((name, kind))
        else:
            self.devices.pop(name, None)
            if kind not in RETAINED and len(self._unannounced) < MAX_DEVICES:
                self._unannounced[name] = device
            self._heard -= {(name, kind) for kind in self._awaited}
        self._announce(device)

    def _announce(self, device: Device | None = None) -> None:
        self.revision += 1
        if device:
            device.revision = self.revision
        self._change.set()
        self._change = asyncio.Event()


@contextlib.asynccontextmanager
async def follow(
    settings: Mqtt,
    names: Sequence[str] | None = None,
    *,
    also: Sequence[str] = (),
    orders: str | None = None,
    patient: bool = False,
) -> AsyncIterator[FleetWatcher]:
    """Watch every device, or `names`, from when the retained messages are in. It reconnects.

    `also` names further topics of each device, for its `listeners`, which hear every message.
    `orders` is the topic of a kind of order, of which the devices then hold all that is retained.
    Raises BrokerError if the first connection fails. If `patient`, it waits for nothing.
    """
    watcher = FleetWatcher(settings, names, also, orders)
    task = asyncio.create_task(watcher._stay_connected(patient), name="watcher")
    try:
        await watcher.until(lambda: patient or watcher.connections)
        yield watcher
    finally:
        task.cancel()
        await asyncio.wait([task])


async def subscribe(client: mqtt.Client, filters: Sequence[str]) -> None:
    """Subscribe at QoS 0, since Mosquitto cuts a burst of retained messages short at QoS 1."""
    if refused := await client.subscribe(filters, qos=0):
        raise mqtt.MqttError(f"it refused a subscription to {min(refused)}; check its ACL")
