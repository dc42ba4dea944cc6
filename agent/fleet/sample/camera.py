"""A device's camera, seen through the command `sample`."""

import asyncio
import base64
import math
import time
from typing import Any, NamedTuple

import numpy as np
from pydantic import TypeAdapter

from agent.fleet.requests import Reply, RequestError, Requests
from agent.protocol import messages
from backends.contract import Array

LEAST_GAP = 1.25 / messages.COMMANDS_PER_SECOND  # leaves some of a device's allowance for others
MAX_ITEMS = 100_000

_SAMPLE, _ITEMS = TypeAdapter(messages.Sample), TypeAdapter(list[messages.SampleItem])


class Preview(NamedTuple):
    picture: str  # the device's name for it
    whole_size: bool
    thumbnail: Array
    objects: int
    uncertainty: float


class Example(NamedTuple):
    jpeg: bytes
    names: list[str]  # empty unless the model gives boxes
    labels: list[tuple[str, list[float]]]  # a name, and the rest of its line
    keypoints: int | None
    top_class: str | None


class Camera:
    """Fetches pictures from one source of a device. Its methods raise RequestError."""

    def __init__(self, requests: Requests, device: str, source: str | None) -> None:
        self.device, self.source = device, source
        self._requests = requests
        self._rest_until = 0.0

    async def preview(self) -> Preview | None:
        """Fetch a preview of the latest frame, or None while the camera or model is down."""
        reply = await self._ask()
        self.source = self.source or str(reply.get("source"))
        if "sample" not in reply:
            return None
        try:
            sample = _SAMPLE.validate_python(reply["sample"])
            pixels = np.frombuffer(base64.b64decode(sample["thumbnail"]), np.uint8)
            thumbnail = pixels.reshape(messages.THUMBNAIL_SIZE[::-1])
        except ValueError:
            raise RequestError("its answer is malformed") from None
        facts = sample["objects"], sample["uncertainty"]
        return Preview(sample["picture"], sample["whole_size"], thumbnail, *facts)

    async def download(self, preview: Preview) -> Example:
        items: list[messages.SampleItem] = []
        after: object = -1
        try:
            while len(items) < MAX_ITEMS:
                reply = await self._ask(picture=preview.picture, after=after)
                items += (new := _ITEMS.validate_python(reply.get("items")))
                if not new or (after := reply.get("next")) is None:
                    return _assemble(items)
        except (ValueError, LookupError):
            pass
        raise RequestError("its answer is malformed")

    async def _ask(self, **fields: Any) -> Reply:
        """The link then rests for as long as it worked, so that half of it is always free."""
        await asyncio.sleep(self._rest_until - time.monotonic())
        asked = time.monotonic()
        fields |= {"source": self.source} if self.source else {}
        reply = await self._requests.ask(self.device, "sample", **fields)
        self._rest_until = asked + max(LEAST_GAP, 2 * (time.monotonic() - asked))
        return reply


def _assemble(items: list[messages.SampleItem]) -> Example:
    jpeg = b"".join(base64.b64decode(item["jpeg"]) for item in items if "jpeg" in item)
    names = [item["name"] for item in items if "name" in item]
    rows = [item["label"] for item in items if "label" in item]
    if not (jpeg.startswith(b"\xff\xd8") and all(math.isfinite(n) for row in rows for n in row)):
        raise ValueError
    labels = [(names[int(class_id)], numbers) for class_id, *numbers in rows]
    keypoints = next((item["keypoints"] for item in items if "keypoints" in item), None)
    top_class = next((item["top_class"] for item in items if "top_class" in item), None)
    return Example(jpeg, names, labels, keypoints, top_class)
