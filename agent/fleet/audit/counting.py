"""Serving the page on which a person counts. It gets no count of the device's until they finish."""

import contextlib
import itertools
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import ValidationError

from agent.errors import AgentError
from agent.fleet.audit.folder import Audit, Clip, Counts, Folder
from agent.fleet.audit.marks import Mark, Progress, read_marks, write_marks
from agent.fleet.audit.report import Report, advice, verdict
from agent.fleet.audit.truth import read_truth, write_truth
from agent.fleet.dashboard import access, server

STATIC = Path(__file__).with_name("static")
SHARED = ("base.css", "dom.js", "icon.svg", "token.js")  # with the dashboard
MAX_MARKS_SHOWN = 5000


@contextlib.asynccontextmanager
async def serve(folder: Folder, host: str = "127.0.0.1", port: int = 0) -> AsyncIterator[str]:
    """Yields the page's address, which has a token unless it is on loopback."""
    if not (audit := folder.read()).clips:
        raise AgentError(f"{folder.path} has no clips yet")
    read_truth(folder.truth, audit)
    guard, page = access.Access(host, None, ()), _Page(folder)
    app = web.Application(middlewares=[guard.check, _explain])
    app.on_response_prepare.append(access.add_headers)
    app.add_routes(
        [
            web.get("/", page.file),
            web.get("/audit", page.audit),
            web.post("/result", page.result),
            web.get("/clips/{clip}", page.video),
            web.put("/clips/{clip}", page.save),
            web.get("/{name}", page.file),
        ]
    )
    async with server.listening(app, host, port) as url:
        yield url + (f"?token={guard.token}" if guard.token else "")


@web.middleware
async def _explain(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except AgentError as error:
        raise web.HTTPConflict(text=str(error)) from None


class _Page:
    """The files are read for each request, as clips may arrive and `truth.csv` may be edited."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        files = [*STATIC.glob("count.*"), *(access.STATIC / name for name in SHARED)]
        self._files = {file.name: file for file in files}

    async def file(self, request: web.Request) -> web.StreamResponse:
        if not (file := self._files.get(request.match_info.get("name", "count.html"))):
            raise web.HTTPNotFound
        return web.FileResponse(file, headers={"Content-Type": server.TYPES[file.suffix]})

    async def audit(self, request: web.Request) -> web.StreamResponse:
        audit, marks = self._folder.read(), read_marks(self._folder)
        truth = read_truth(self._folder.truth, audit)
        seen = sorted({label for clip in audit.clips for _, _, label in clip.counted()})
        clips = [
            {
                **clip.model_dump(include={"id", "start", "seconds"}),
                "lead": self._folder.footage(clip)[1],
                "lines": [_line(clip, name, seen) for name in clip.counts],
                **_progress(marks.clips.get(clip.id, Progress()), truth.get(clip.id)).model_dump(),
            }
            for clip in audit.clips
        ]
        return web.json_response({"title": audit.title, "clips": clips})

    async def video(self, request: web.Request) -> web.StreamResponse:
        file, _ = self._folder.footage(self._clip(self._folder.read(), request))
        return web.FileResponse(file, headers={"Content-Type": "video/mp4"})

    async def save(self, request: web.Request) -> web.StreamResponse:
        try:
            progress = Progress.model_validate_json(await request.read())
        except ValidationError:
            raise web.HTTPBadRequest(text="These are not a clip's marks.") from None
        audit, marks = self._folder.read(), read_marks(self._folder)
        clip, truth = self._clip(audit, request), read_truth(self._folder.truth, audit)
        if any(mark.line not in clip.counts for mark in progress.marks):
            raise web.HTTPBadRequest(text="The clip has no such line.")
        is_changed = progress.done and truth.get(clip.id) != progress.counts()
        if is_changed and clip.id in marks.revealed:
            marks.revised = sorted({*marks.revised, clip.id})
        marks.clips[clip.id] = progress
        write_marks(self._folder, marks)
        if is_changed:
            write_truth(self._folder.truth, truth | {clip.id: progress.counts()})
        return web.json_response({})

    async def result(self, request: web.Request) -> web.StreamResponse:
        report, marks = Report.read(self._folder), read_marks(self._folder)
        if len(report.clips) < len(report.audit.clips):
            raise AgentError("Count every clip first.")
        marks.revealed = [clip.id for clip in report.clips]
        write_marks(self._folder, marks)
        counts = {clip.id: clip.counts for clip in report.clips}
        texts = {"verdict": verdict(report.overall), "advice": advice(report.overall)}
        return web.json_response(report.as_json() | texts | {"counts": counts})

    def _clip(self, audit: Audit, request: web.Request) -> Clip:
        if not (clip := next((c for c in audit.clips if c.id == request.match_info["clip"]), None)):
            raise web.HTTPNotFound
        return clip


def _progress(saved: Progress, counts: Counts | None) -> Progress:
    """`truth.csv` overrides the saved key presses, since a person may have edited it."""
    if counts is None or counts == saved.counts():
        return saved.model_copy(update={"done": counts is not None})
    keys = itertools.islice(counts.elements(), MAX_MARKS_SHOWN)
    marks = [Mark(line=line, direction=way, label=label) for line, way, label in keys]
    return Progress(marks=marks, done=True)


def _line(clip: Clip, name: str, seen: list[str]) -> dict[str, Any]:
    """A line with no `classes` offers the labels that crossed anywhere in the audit."""
    line = clip.settings.get("lines", {}).get(name, {})
    labels = line.get("classes") or clip.settings.get("detect", {}).get("classes")
    return {
        "name": name,
        "points": line.get("points"),
        "anchor": line.get("anchor", "foot"),
        "when": line.get("when", {}),
        "labels": labels or seen or ["person"],
    }
