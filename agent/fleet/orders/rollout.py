"""Making a change in stages, and taking it back when too many devices fail."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from agent.fleet.devices import Device
from agent.fleet.orders.outcomes import FAILURES, NEVER_HEARD_OF, Outcome
from agent.fleet.orders.recorder import Recorder
from agent.fleet.orders.request import Request
from agent.fleet.orders.sender import OrderSender, is_busy
from agent.system.logs import log


@dataclass(frozen=True)
class Share:
    """A number of devices, or a percentage of them."""

    amount: float
    percent: bool = False

    @classmethod
    def parse(cls, text: str) -> "Share":
        text = text.strip()
        if re.fullmatch(r"\d{1,9}", text):
            return cls(int(text))
        if re.fullmatch(r"\d{1,3}(\.\d+)? ?%", text) and float(text[:-1]) <= 100:
            return cls(float(text[:-1]), percent=True)
        raise ValueError(f"{text[:40]!r} is no number of devices, such as 5, or share, such as 10%")

    def of(self, devices: int) -> float:
        return round(self.amount * devices / 100, 9) if self.percent else self.amount


EVERYONE = Share(100, percent=True)


def parse_stages(text: str) -> list[Share]:
    stages = [Share.parse(part) for part in text.split(",")]
    for percent in (False, True):
        amounts = [0, *(stage.amount for stage in stages if stage.percent == percent)]
        if amounts != sorted(set(amounts)):
            raise ValueError("each stage is a running total, so they must rise, as in 1,10%,100%")
    return stages


@dataclass(frozen=True)
class Plan:
    queue: list[str]  # the devices that are online, in the order of their turns
    totals: list[int]  # how many of them have the change after each stage
    followed: list[int]  # These totals have a further stage after them.
    offline: list[str]
    unsuited: list[str]  # no file in the bundle is for any of their backends
    current: list[str]  # These devices of the queue run it already.
    everyone: bool  # whether the last stage leaves nobody out
    max_failures: int

    def stages(self) -> list[list[str]]:
        return [self.queue[a:b] for a, b in zip([0, *self.totals], self.totals, strict=False)]

    def left_out(self) -> list[str]:
        return self.queue[max(self.totals, default=0) :]


def make_plan(
    devices: Sequence[Device],
    request: Request,
    stages: Sequence[Share] | None = None,
    max_failures: Share | None = None,
) -> Plan:
    """Devices that an earlier run reached come first, so no record of that run is needed."""
    stages, backends = stages or [EVERYONE], request.backends

    def turn(device: Device) -> tuple[bool, bool, bool, str]:
        met, busy = request.is_met(device), is_busy(request, device)
        return not met, not busy, device.state != "online", device.name

    suited = sorted((device for device in devices if _suits(device, backends)), key=turn)
    queue = [device.name for device in suited if device.reachable]
    totals = [0]
    for stage in stages:
        if (total := min(math.ceil(stage.of(len(queue))), len(queue))) > totals[-1]:
            totals.append(total)
    offline = sorted(device.name for device in suited if not device.reachable)
    everyone = any(stage.of(len(suited)) >= len(suited) for stage in stages)
    # A first stage may hold all that are online, and still prove it for those that are not.
    early = max((math.ceil(stage.of(len(queue))) for stage in stages[:-1]), default=0)
    is_pilot = everyone and offline and early >= len(queue)
    return Plan(
        queue=queue,
        totals=totals[1:],
        followed=totals[1:] if is_pilot else totals[1:-1],
        offline=offline,
        unsuited=sorted(device.name for device in devices if not _suits(device, backends)),
        current=[device.name for device in suited if request.is_met(device)],
        everyone=everyone,
        max_failures=math.floor(max_failures.of(len(queue))) if max_failures else 0,
    )


def _suits(device: Device, backends: Collection[str] | None) -> bool:
    own = device.status.get("backends") if device.status else None
    return not (own and backends) or any(backend in backends for backend in own)


class Rollout:
    def __init__(
        self, sender: OrderSender, request: Request, plan: Plan, recorder: Recorder
    ) -> None:
        self._sender, self._request, self._plan, self._recorder = sender, request, plan, recorder
        self._outcomes = sender.outcomes
        self._had_it_before = {
            name for name in [*plan.queue, *plan.offline] if request.is_held(sender.device(name))
        }
        self.not_taken_back: list[str] = []  # These keep what an earlier run gave them.

    async def run(self) -> str | None:
        """Returns why it stopped short, if it did."""
        plan = self._plan
        # What devices fetch is uploaded even if all have it, since a spare board will need it.
        await self._sender.send(self._request, [])
        for name in plan.unsuited:
            self._sender.note(name, Outcome("skipped", "no file in the bundle suits its backends"))
        for name in plan.current:
            self._sender.note(name, Outcome("active", f"it runs {self._request.noun} already"))
        stopped = await self._advance()
        if stopped is None and plan.everyone:
            await self._order(self._untouched())
            stopped = self._past_the_limit()
        if self._past_the_limit():
            await self._take_back()
        for name in self._untouched():
            known = self._sender.device(name).known
            reason = "the rollout did not reach it" if known else NEVER_HEARD_OF
            self._sender.note(name, Outcome("skipped", reason))
        return stopped

    async def _advance(self) -> str | None:
        for number, total in enumerate(self._plan.totals, 1):
            log.info(f"stage {number} of {len(self._plan.totals)}", devices=total)
            self._recorder.stage, self._recorder.stages = number, len(self._plan.totals)
            # A device that fails within the limit, or has left, makes way for the next in line.
            while batch := self._next_in_line(total - self._passed()):
                await self._order(batch)
                if total in self._plan.followed:
                    await self._await_comparisons(batch)
                if stopped := self._past_the_limit():
                    return stopped
            # Whatever is left would get the change all at once, on its return.
            unreached = set(self._untouched()) & set(self._plan.queue)
            if unreached and self._passed() < total < self._plan.totals[-1]:
                return f"too many devices went offline to fill stage {number}; run again later"
        return None if self._passed() else "no device that is online took it, to prove it on"

    async def _order(self, names: list[str]) -> None:
        sender = self._sender
        await sender.send(self._request, names)
        await sender.follow(names, lambda: bool(self._past_the_limit()) or not sender.awaits(names))
        if not self._past_the_limit():
            for name in names:
                if self._outcomes[name].state == "waiting":
                    sender.note(name, Outcome("timed_out", "it is online, but never answered"))

    async def _await_comparisons(self, names: list[str]) -> None:
        """Wait for devices to compare the new model with the old. A timeout is no failure."""
        sender = self._sender

        def comparing() -> list[str]:
            return [name for name in names if self._outcomes[name].comparing]

        def enough() -> bool:
            return bool(self._past_the_limit()) or not any(map(sender.watcher.expects, comparing()))

        if not enough():
            log.info(
                f"waiting up to {sender.timeout:g} s for frames to compare the models on",
                devices=len(comparing()),
            )
            await sender.follow(comparing(), enough)
        if comparing() and not self._past_the_limit():
            log.warning("the model was not compared; the rollout goes on", devices=len(comparing()))

    async def _take_back(self) -> None:
        """Revert the devices that this run gave the change to.

        One that turned it down is left alone, so that its reason stays in view.
        """
        sender, earlier = self._sender, dict(self._outcomes)
        if not (undoing := self._request.undoing(sender.ordered())):
            return
        self.not_taken_back = sorted(self._had_it_before)
        names = [
            name
            for name in sender.ordered()
            if earlier[name].state not in FAILURES and name not in self._had_it_before
        ]
        log.warning("too many failures; rolling back", devices=len(names))
        self._recorder.revert(names)
        await sender.send(undoing, names)
        await sender.follow(names, lambda: not sender.awaits(names))
        for name in names:
            was, now = earlier[name], self._outcomes[name]
            cause = f"{was.reason}; " if was.failed else ""
            if now.state == "active":
                sender.note(name, Outcome("reverted", f"{cause}it runs what it ran before"))
            else:
                sender.note(name, Outcome(now.state, f"{cause}told to revert: {now.reason}"))

    def _past_the_limit(self) -> str | None:
        failures, limit = sum(o.failed for o in self._outcomes.values()), self._plan.max_failures
        return f"{failures} failed, and --max-failures is {limit}" if failures > limit else None

    def _passed(self) -> int:
        return sum(outcome.state == "active" for outcome in self._outcomes.values())

    def _untouched(self) -> list[str]:
        return [n for n in [*self._plan.queue, *self._plan.offline] if n not in self._outcomes]

    def _next_in_line(self, count: int) -> list[str]:
        return list(filter(self._sender.watcher.expects, self._untouched()))[: max(count, 0)]
