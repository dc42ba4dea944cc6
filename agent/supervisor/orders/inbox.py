"""All of a device's kinds of order, and hearing what the broker holds for them."""

import asyncio
from functools import partial
from typing import Any

from agent.supervisor.broker.connection import BrokerConnection, Fields
from agent.supervisor.broker.status import Status
from agent.supervisor.orders.health import DeviceHealth
from agent.supervisor.orders.kind import Kind, SignedKind
from agent.supervisor.orders.lifecycle import Lifecycle
from agent.supervisor.orders.new_models import NewModels
from agent.supervisor.orders.queue import Queue
from agent.supervisor.orders.record import RETRY, RecordKeeper
from agent.supervisor.orders.topic import OrderTopic
from agent.supervisor.orders.verify import OrderVerifier
from agent.system.tasks import first_of


class Inbox:
    def __init__(
        self,
        verifier: OrderVerifier,
        health: DeviceHealth,
        connection: BrokerConnection,
        status: Status,
    ) -> None:
        self._verifier, self._health = verifier, health
        self._connection, self._status, self._changed = connection, status, status.changed
        self._queue = Queue(status)
        self._topics: list[OrderTopic] = []
        self._new_models: NewModels | None = None
        self._has_news = self._has_retained = False
        # Their senders wait for a state, even an unchanged one.
        self._awaited: set[OrderTopic] = set()

    def add(self, kind: Kind) -> None:
        if not isinstance(kind, SignedKind):
            Lifecycle(kind, self._queue, self._health, self._changed)
            return
        topic = self._add_topic(kind)
        self._connection.listen(topic.named("desired"), partial(self._receive, topic))

    async def join(self, kind: SignedKind) -> None:
        """Run a kind that a live setting has turned on, beside those that `run` began with."""

        async def take_orders() -> None:
            await kind.record.looked_for()
            topic = self._add_topic(kind)
            desired, receive = topic.named("desired"), partial(self._receive, topic)
            async with self._connection.listening([desired], receive):
                await first_of(kind.run(topic.lifecycle), topic.lifecycle.run())

        try:
            await first_of(kind.record.run(), take_orders())
        finally:
            await kind.record.write()

    def _add_topic(self, kind: SignedKind) -> OrderTopic:
        verify = partial(self._verifier.check_again, kind)
        lifecycle = Lifecycle(kind, self._queue, self._health, self._changed, verify)
        self._topics.append(topic := OrderTopic(kind, lifecycle, self._verifier, self._connection))
        return topic

    def admit(self, new_models: NewModels) -> None:
        def receive(topic: str, payload: bytes, retained: bool) -> None:
            if payload:
                new_models.offer(topic, payload)
                self._note_news(retained)

        self._new_models = new_models
        self._connection.listen(new_models.topic, receive)

    @property
    def records(self) -> list[RecordKeeper[Any]]:
        return list(dict.fromkeys(each.kind.record for each in self._queue.members))

    def takes(self, topic: str) -> bool:
        return any(each.kind.topic == topic for each in self._topics)

    async def run(self) -> None:
        lifecycles, records = self._queue.members, self.records
        try:
            await first_of(
                *(record.run() for record in records),
                *(each.kind.run(each) for each in lifecycles),
                *(each.run() for each in lifecycles),
                self._take_orders(),
                self._read_missing_keys(),
                self._changed.until(self._publish),
            )
        finally:
            await asyncio.gather(*(record.write() for record in records))

    def is_pending(self, topic: str) -> bool:
        return any(each.lifecycle.is_pending for each in self._topics if each.kind.topic == topic)

    async def announce(self, request: Fields) -> Fields:
        """Publish the retained states again, for a tool that finds them lost or replaced."""
        self._publish(again=True)
        return {}

    def _receive(self, topic: OrderTopic, name: str, payload: bytes, retained: bool) -> None:
        if payload:  # else the topic was cleared
            topic.offered.append(payload)
            topic.kind.has_heard_order = True
            if not retained:
                self._awaited.add(topic)
            self._note_news(retained)

    def _note_news(self, retained: bool) -> None:
        self._has_news, self._has_retained = True, self._has_retained or retained
        self._changed.fire()

    async def _take_orders(self) -> None:
        for topic in self._topics:
            await topic.kind.record.looked_for()
        await self._inherit()
        while True:
            is_any_left = any(topic.offered for topic in self._topics)
            await self._changed.until(lambda: self._has_news, RETRY if is_any_left else None)
            while self._has_retained:  # All orders must be heard first, to be sorted by age.
                self._has_retained = False
                await self._connection.catch_up()
            self._has_news = False
            await self._consider_all()
            while self._awaited:
                self._awaited.pop().publish(again=True)
            self._changed.fire()

    async def _consider_all(self) -> None:
        await self._consider_keys_and_new_models()
        for topic in self._topics:
            if not topic.kind.changes_keys:
                await self._consider(topic)

    async def _consider_keys_and_new_models(self) -> None:
        """These go first, since any order may be signed by a new key or name a new model."""
        for topic in self._topics:
            if topic.kind.changes_keys:
                await self._consider(topic)
        if self._new_models:
            await self._new_models.consider()

    async def _consider(self, topic: OrderTopic) -> None:
        """Take a topic's orders. A change of keys must end before any other order is verified."""
        await self._changed.until(lambda: not topic.is_changing_keys)
        topic.consider()
        await self._changed.until(lambda: not topic.is_changing_keys)

    async def _inherit(self) -> None:
        """Take over what an earlier board with this id had in force, before any new order."""
        blank = {
            topic.named("in_force"): topic
            for topic in self._topics
            if topic.kind.record.is_read and topic.lifecycle.job is None and self._verifier.own
        }
        found: dict[str, bytes] = {}
        if blank:
            listening = self._connection.listening(
                list(blank), lambda name, payload, retained: found.update({name: payload})
            )
            async with listening:
                await self._connection.catch_up()
        for name, topic in blank.items():
            if topic.kind.changes_keys:
                topic.inherit(found.get(name))
        await self._consider_keys_and_new_models()
        for name, topic in blank.items():
            if not topic.kind.changes_keys:
                topic.inherit(found.get(name))

        def is_inheriting(lifecycle: Lifecycle) -> bool:
            return lifecycle.is_pending and lifecycle.job is not None and lifecycle.job.inherited

        await self._changed.until(lambda: not any(map(is_inheriting, self._queue.members)))

    async def _read_missing_keys(self) -> None:
        while self._verifier.unreadable:
            self._status.report("keys", "bad_settings", "; ".join(self._verifier.unreadable))
            await asyncio.sleep(RETRY)
            self._verifier.read_keys()
        self._status.clear("keys")
        await asyncio.Future()

    def _publish(self, again: bool = False) -> None:
        for topic in self._topics:
            topic.publish(again)
