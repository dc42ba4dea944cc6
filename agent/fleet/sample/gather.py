"""Choosing which of a camera's frames to keep: spread over time, and none like another."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from agent.config.broker import Mqtt
from agent.errors import AgentError, SourceError
from agent.fleet import watcher
from agent.fleet.requests import RequestError
from agent.fleet.sample.camera import Camera, Example, Preview
from agent.fleet.sample.folder import SampleFolder
from agent.vision.sources.inputs.images import read_picture
from agent.vision.worker.samples import thumbnail
from backends.contract import Array

LOOKS = 8  # in each picture's share of the time, if the first will not do
LONGEST_PAUSE = 5  # seconds between two looks
GRACE_SECONDS = 5  # once the time is up, it ends after so long with nothing new
# Two thumbnails are alike unless so many cells differ by so many levels. A printed clock does not.
CHANGED_CELLS, CHANGED_LEVELS = 6, 16


@dataclass(frozen=True)
class Plan:
    count: int
    seconds: float
    uncertain: bool


class SeenFrames:
    def __init__(self) -> None:
        self._thumbnails: dict[int, list[Array]] = {}  # by the number of objects found

    def add(self, small: Array, objects: int) -> None:
        self._thumbnails.setdefault(objects, []).append(small)

    def repeats(self, small: Array, objects: int) -> bool:
        """An object too small to show in a thumbnail still makes a frame new."""
        if objects not in self._thumbnails:
            return False
        changes = np.array(self._thumbnails[objects], np.int16) - small
        changes = changes - changes.mean(axis=(1, 2), keepdims=True)  # exposure drifts
        return bool(((abs(changes) > CHANGED_LEVELS).sum(axis=(1, 2)) < CHANGED_CELLS).any())


async def gather(
    settings: Mqtt,
    device: str,
    source: str | None,
    plan: Plan,
    output: Path,
    say: Callable[[str], None],
) -> tuple[int, str]:
    """How many of this camera's pictures the folder then holds, and why not more."""
    folder = SampleFolder(output)
    async with watcher.follow(settings, [device]) as fleet:
        camera = Camera(fleet.requests, device, source)
        try:
            first = await camera.preview()
        except RequestError as error:
            raise AgentError(f"{device}: {error}") from None
        if first and not first.whole_size:
            say(f"Pictures are reduced; for whole ones set sources.{camera.source}.snapshots_full.")
        sampler = Sampler(camera, folder, plan, say)
        return await sampler.run(), sampler.obstacle


class Sampler:
    def __init__(
        self, camera: Camera, folder: SampleFolder, plan: Plan, say: Callable[[str], None]
    ) -> None:
        self.obstacle = ""  # why the latest look gave nothing
        self._camera, self._folder, self._plan, self._say = camera, folder, plan, say
        self._seen = SeenFrames()

    async def run(self) -> int:
        plan, names = self._plan, (self._camera.device, str(self._camera.source))
        earlier = self._folder.pictures(*names)
        self._folder.write_list()
        if count := len(earlier):
            self._say(f"The folder has {count} of this camera's pictures already.")
            await asyncio.to_thread(self._recall, earlier)
        latest = time.monotonic()
        end = latest + plan.seconds * (1 - count / plan.count)
        while count < plan.count and (now := time.monotonic()) < max(end, latest + GRACE_SECONDS):
            # Time in which nothing changed is made up by shorter turns later.
            share = max(0, end - now) / (plan.count - count)
            if chosen := await self._choose(now + share, min(share / LOOKS, LONGEST_PAUSE)):
                preview, example = chosen
                file = self._folder.add(*names, example)
                self._seen.add(preview.thumbnail, preview.objects)
                count, latest = count + 1, time.monotonic()
                self._say(f"{count}/{plan.count} {file}")
                await asyncio.sleep(now + share - latest if count < plan.count else 0)
        return count

    def _recall(self, pictures: Iterable[Path]) -> None:
        for file in pictures:
            with contextlib.suppress(SourceError):
                self._seen.add(thumbnail(read_picture(file).bgr()), self._folder.objects_in(file))

    async def _choose(self, until: float, pause: float) -> tuple[Preview, Example] | None:
        """The first new frame or, if asked, the most uncertain until then."""
        best: tuple[Preview, Example] | None = None
        while True:
            try:
                preview = await self._look()
                if preview and (not best or preview.uncertainty > best[0].uncertainty):
                    best = preview, await self._camera.download(preview)
            except RequestError as error:
                self._note(str(error))
                await asyncio.sleep(1)
            if (best and not self._plan.uncertain) or time.monotonic() + pause >= until:
                return best
            await asyncio.sleep(pause)

    async def _look(self) -> Preview | None:
        preview = await self._camera.preview()
        if not preview:
            self._note("its camera or its model is down")
        elif self._seen.repeats(preview.thumbnail, preview.objects):
            self.obstacle = "the other frames were near repeats"
            return None
        return preview

    def _note(self, obstacle: str) -> None:
        if obstacle != self.obstacle:
            self._say(f"Waiting for {self._camera.device}: {obstacle}.")
        self.obstacle = obstacle
