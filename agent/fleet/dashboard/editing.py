"""Signing and sending the rules that were edited on the page, and nothing else."""

import asyncio
import contextlib
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from aiohttp import web
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import to_json, to_jsonable_python

from agent.config.fields import Name, unknown
from agent.config.overlay import laid_over
from agent.config.polygons import polygon_fault
from agent.config.sources import RULE_KINDS
from agent.errors import AgentError
from agent.fleet import parse
from agent.fleet.dashboard.access import is_token
from agent.fleet.dashboard.live_view import WATCH_SECONDS, rules_of
from agent.fleet.devices import Scope
from agent.fleet.orders import run
from agent.fleet.orders.kinds.settings import SettingsRequest
from agent.fleet.orders.outcomes import Outcome
from agent.fleet.orders.settings.edit import Edit
from agent.fleet.watcher import FleetWatcher
from agent.protocol import messages
from agent.signing.minisign import PublicKey, SecretKey
from agent.system.logs import log

TOKEN_HEADER = "X-Apply-Token"
MAX_CHANGES = 2 * 64 * len(RULE_KINDS)  # all that a source can have, each removed and replaced


@dataclass(frozen=True)
class Signer:
    key: SecretKey
    trusted: Sequence[PublicKey] = ()  # colleagues' keys, whose settings it may build on


class Change(BaseModel):
    model_config = ConfigDict(extra="forbid")

    kind: Literal["lines", "zones", "routes", "ignore", "privacy"]
    name: Name
    before: dict[str, Any] | None = None  # the rule as the page last saw it; None if it is new
    patch: dict[str, Any] | None  # the keys that change; None removes the rule

    @model_validator(mode="after")
    def _makes_a_rule(self) -> "Change":
        if self.patch is None:
            return self
        kind = RULE_KINDS[self.kind]
        if strange := self.patch.keys() - kind.own_keys():
            raise ValueError(unknown("key", min(strange)[:64], kind.own_keys()))
        try:
            rule = kind.model_validate(laid_over(self.before, self.patch)).model_dump()
        except ValidationError as error:
            raise ValueError(_first_mistake(error, self.name)) from None
        if "polygon" in self.patch and (fault := polygon_fault(rule["polygon"])):
            raise ValueError(f"{self.name} {fault}")
        return self


class Drawing(BaseModel):
    """All that a page can have signed: changes to the rules of one source."""

    model_config = ConfigDict(extra="forbid")

    device: Name
    source: Name
    changes: list[Change] = Field(min_length=1, max_length=MAX_CHANGES)

    def edit(self) -> Edit:
        rules: dict[str, dict[str, Any]] = {}
        for change in self.changes:
            rules.setdefault(change.kind, {})[change.name] = change.patch
        return Edit({"sources": {self.source: rules}})


def _first_mistake(error: ValidationError, *path: str) -> str:
    first = error.errors()[0]
    if first["type"] == "value_error" and first["loc"][:-1] == ("changes",):
        return first["msg"].removeprefix("Value error, ")  # It names its rule.
    where = ".".join(map(str, (*path, *first["loc"])))[:200]
    return f"{where or 'the request'}: {first['msg'].removeprefix('Value error, ')}"


class Editing:
    def __init__(self, watcher: FleetWatcher, signer: Signer, scope: Scope) -> None:
        self.token = secrets.token_urlsafe(24)  # never a cookie, which a browser sends unasked
        self._watcher, self._signer, self._scope = watcher, signer, scope
        self._busy: set[str] = set()

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/shapes", self._apply)]

    async def _apply(self, request: web.Request) -> web.StreamResponse:
        """Answers with a line of JSON for each step. The last has `final`."""
        if not is_token(request.headers.get(TOKEN_HEADER, ""), self.token):
            raise web.HTTPForbidden(
                text="that needs the token which follows #apply= in the dashboard's printed address"
            )
        drawing = self._read(await request.read())
        steps: asyncio.Queue[dict[str, object]] = asyncio.Queue()
        response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
        self._busy.add(drawing.device)
        job = asyncio.create_task(self._carry_out(drawing, steps.put_nowait))
        try:
            with contextlib.suppress(ConnectionError):  # an order that was sent stands
                await response.prepare(request)
                while "final" not in (step := await steps.get()):
                    await response.write(messages.encode(step) + b"\n")
                await response.write(messages.encode(step) + b"\n")
        finally:
            job.cancel()
            self._busy.discard(drawing.device)
        return response

    def _read(self, body: bytes) -> Drawing:
        try:
            drawing = Drawing.model_validate_json(body)
        except ValidationError as error:
            raise web.HTTPBadRequest(text=_first_mistake(error)) from None
        device = self._watcher.devices.get(drawing.device)
        if not (device and device.reachable and device.status):
            raise web.HTTPConflict(text="the device is not online; the command can wait for it")
        if not self._scope.holds(device):
            raise web.HTTPNotFound(text="no such device is known")
        if drawing.source not in device.status["sources"]:
            raise web.HTTPConflict(text=f"the device has no source {drawing.source}")
        if drawing.device in self._busy:
            raise web.HTTPConflict(text="another change to this device awaits its verdict")
        return drawing

    async def _carry_out(self, drawing: Drawing, say: Callable[[dict[str, object]], None]) -> None:
        def progress(devices: int, name: str, outcome: Outcome) -> None:
            say({"state": outcome.state})

        key, edit = self._signer.key, drawing.edit()
        request = SettingsRequest(edit, [key.public, *self._signer.trusted])
        verdict = Outcome("unknown", "no verdict came")
        try:
            edit.check()
            await self._check_unchanged(drawing)
            job = run.Job(request, self._watcher.settings, [drawing.device])
            verdict = (await run.carry_out(job, key, progress)).outcomes[drawing.device]
        except AgentError as error:
            verdict = Outcome("not_applied", str(error))
        finally:
            log.info("rules edited", device=drawing.device, state=verdict.state)
            say({"state": verdict.state, "reason": verdict.reason, "final": True})

    async def _check_unchanged(self, drawing: Drawing) -> None:
        """Raises AgentError if the page has not seen a rule that it would replace."""
        asked: dict[str, Any] = {"source": drawing.source, "seconds": WATCH_SECONDS, "rules": True}
        reply = await self._watcher.requests.ask(drawing.device, "watch", **asked)
        read = parse.read(messages.Reply, to_json(reply))
        if not (shapes := read and read.get("watching", {}).get(drawing.source)):
            raise AgentError("the device does not say which rules it has")
        rules = to_jsonable_python(rules_of(shapes))
        for change in drawing.changes:
            if rules.get(change.kind, {}).get(change.name) != change.before:
                raise AgentError(f"someone else has just changed {change.name}")
