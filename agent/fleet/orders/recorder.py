"""Keeping a rollout's record on the broker, for the dashboard and for `fleet`."""

import asyncio
import contextlib
import random
import time
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from typing import Any, NoReturn

from agent.errors import AgentError
from agent.fleet.orders.outcomes import Outcome
from agent.fleet.orders.request import Request
from agent.fleet.table import MAX_NOTE, plain
from agent.fleet.watcher import FleetWatcher
from agent.protocol import messages, mqtt
from agent.protocol.messages import ROLLOUT_SLOTS, ROLLOUTS
from agent.system import compat
from agent.system.logs import log

PAUSE_SECONDS = 2  # between two versions of the record
RENEW_SECONDS = 30  # A record that is older tells of a sender that has died.
PUBLISH_SECONDS = 5
MAX_FAILURES = 20


class Recorder:
    """A record that cannot be published never stops a rollout."""

    def __init__(self, watcher: FleetWatcher, request: Request, names: Sequence[str]) -> None:
        self.stage = self.stages = 0
        self._watcher, self._kind, self._title = watcher, request.topic, request.title()
        self._verdicts = dict.fromkeys(names, "pending")
        self._failures: dict[str, str] = {}
        self._reverting: set[str] = set()
        self._state, self._reason = "running", ""
        self._started = messages.timestamp(time.time())
        self._slot: str | None = None

    def note(self, name: str, outcome: Outcome) -> None:
        has_gone_back = outcome.state == "active" and name in self._reverting
        self._verdicts[name] = "reverted" if has_gone_back else outcome.state
        if outcome.comparing:
            self._verdicts[name] = "comparing"
        if outcome.failed and len(self._failures) < MAX_FAILURES:
            how = ": ".join(filter(None, [outcome.state.replace("_", " "), outcome.reason]))
            self._failures.setdefault(name, plain(how, MAX_NOTE))

    def revert(self, names: Sequence[str]) -> None:
        self._state, self._reverting = "reverting", set(names)
        self._verdicts |= dict.fromkeys(names, "waiting")

    def end(self, failure: str | None) -> None:
        self._state, self._reason = "failed" if failure else "succeeded", failure or ""

    @contextlib.asynccontextmanager
    async def publishing(self) -> AsyncIterator[None]:
        """A rollout that leaves this block with no call of `end` was interrupted."""
        if not self._title:
            yield
            return
        task = asyncio.create_task(self._keep_current())
        try:
            yield
        except AgentError as error:
            self.end(str(error))
            raise
        finally:
            task.cancel()
            if self._state in ("running", "reverting"):
                self._state = "interrupted"
            if error_text := await self._publish():
                log.warning("the dashboard will not show how this ended", cause=error_text)

    async def _keep_current(self) -> NoReturn:
        published = None
        while True:
            # A new connection may be to a broker that has restarted, and forgotten the record.
            current = self._fields(), self._watcher.connections, time.monotonic() // RENEW_SECONDS
            if current != published and not await self._publish():
                published = current
            await asyncio.sleep(PAUSE_SECONDS)

    async def _publish(self) -> str | None:
        """Returns why the broker did not take the record, if it did not."""
        self._slot = self._slot or self._choose_slot()
        payload = messages.encode({"ts": messages.timestamp(time.time())}, self._fields())
        if len(payload) > (limit := messages.MAX_RETAINED_BYTES):
            payload = messages.shorten(payload, limit, ["devices"]) or payload
        try:
            async with compat.timeout(PUBLISH_SECONDS):
                await self._watcher.publish(
                    self._watcher.topics(ROLLOUTS)(self._slot), payload, retain=True
                )
        except (mqtt.BrokerError, asyncio.TimeoutError) as error:
            return str(error) or "the broker does not answer"
        return None

    def _choose_slot(self) -> str:
        """Take a free one at random, so that two desks seldom collide, or else the oldest."""
        records = self._watcher.rollouts
        if free := [slot for slot in ROLLOUT_SLOTS if slot not in records]:
            return random.choice(free)
        return min(records, key=lambda slot: records[slot]["ts"])

    def _fields(self) -> dict[str, Any]:
        return {
            "schema": messages.SCHEMA,
            "kind": self._kind,
            "title": plain(self._title, MAX_NOTE),
            "started": self._started,
            "state": self._state,
            "reason": plain(self._reason, MAX_NOTE) or None,
            "stage": self.stage,
            "stages": self.stages,
            "counts": dict(Counter(self._verdicts.values())),
            "failures": dict(self._failures),
            "devices": dict(self._verdicts),
        }
