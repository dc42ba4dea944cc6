"""Signing and sending the zones and lines that were drawn on the page, and nothing else."""

import asyncio
import contextlib
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from aiohttp import web
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from agent.config.fields import Name
from agent.config.sources import Point, Polygon
from agent.errors import AgentError
from agent.fleet.dashboard.access import is_token
from agent.fleet.orders import run
from agent.fleet.orders.kinds.settings import SettingsRequest
from agent.fleet.orders.outcomes import Outcome
from agent.fleet.orders.settings.edit import Edit
from agent.fleet.watcher import FleetWatcher
from agent.protocol import messages
from agent.signing.minisign import PublicKey, SecretKey
from agent.system.logs import log

TOKEN_HEADER = "X-Apply-Token"
MAX_SHAPES = 128  # of a kind: a source's 64, each removed and replaced


@dataclass(frozen=True)
class Signer:
    key: SecretKey
    trusted: Sequence[PublicKey] = ()  # colleagues' keys, whose settings it may build on


class Drawing(BaseModel):
    """All that a page can have signed: points by name, or None to remove a shape."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    device: Name
    source: Name
    zones: dict[Name, Polygon | None] = Field(default_factory=dict, max_length=MAX_SHAPES)
    lines: dict[Name, tuple[Point, Point] | None] = Field(
        default_factory=dict, max_length=MAX_SHAPES
    )

    def edit(self) -> Edit:
        """Make an edit that sets only points, so that a shape keeps its classes and alerts."""
        drawn = self.model_dump(mode="json")
        shapes = {
            kind: {name: points and {key: points} for name, points in drawn[kind].items()}
            for kind, key in (("zones", "polygon"), ("lines", "points"))
            if drawn[kind]
        }
        return Edit({"sources": {self.source: shapes}})


class Editing:
    def __init__(self, watcher: FleetWatcher, signer: Signer) -> None:
        self.token = secrets.token_urlsafe(24)  # never a cookie, which a browser sends unasked
        self._watcher, self._signer = watcher, signer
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
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))[:200]
            raise web.HTTPBadRequest(text=f"{where or 'the request'}: {first['msg']}") from None
        if not (drawing.zones or drawing.lines):
            raise web.HTTPBadRequest(text="no zone or line is changed")
        device = self._watcher.devices.get(drawing.device)
        if not (device and device.reachable and device.status):
            raise web.HTTPConflict(text="the device is not online; the command can wait for it")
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
            job = run.Job(request, self._watcher.settings, [drawing.device])
            verdict = (await run.carry_out(job, key, progress)).outcomes[drawing.device]
        except AgentError as error:
            verdict = Outcome("not_applied", str(error))
        finally:
            log.info("zones and lines", device=drawing.device, state=verdict.state)
            say({"state": verdict.state, "reason": verdict.reason, "final": True})
