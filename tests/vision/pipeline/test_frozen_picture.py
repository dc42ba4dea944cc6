"""Someone in a frozen picture raises no alert, and their visit ends."""

import threading
from contextlib import closing

import cv2
import numpy as np
import pytest

from agent.config.sources import Source
from agent.vision.inference.loading import load_best
from agent.vision.sources import reader
from agent.vision.sources.frames import BgrPicture
from agent.vision.sources.raw_frame import RawFrame
from agent.workbench.offline import outcomes
from tests.support.models import colour_detector, colour_picture
from tests.support.waiting import PATIENCE

ROOM = {"polygon": [[0, 0], [1, 0], [1, 1], [0, 1]], "alert_after": 10}


@pytest.mark.parametrize(
    ("frozen", "expected"),
    [
        ((), ["zone_enter", "zone_dwell", "zone_exit"]),
        (range(3, 40), ["zone_enter", "zone_exit"]),
        (range(3, 15), ["zone_enter", "zone_dwell", "zone_exit"]),
        (range(3, 27), ["zone_enter", "zone_exit", "zone_enter", "zone_dwell", "zone_exit"]),
    ],
)
def test_only_a_live_picture_raises_an_alert(tmp_path, monkeypatch, frozen, expected):
    events, seen = [], threading.Semaphore(0)

    def camera(*_):
        """It gives two frames for each second, as fast as they are looked at."""
        for number in range(80):
            if number // 2 not in frozen:
                noise = np.random.default_rng(number).integers(0, 8, (64, 64, 3), np.uint8)
            picture = cv2.add(colour_picture(("red", 3, 3)), noise)
            yield RawFrame(BgrPicture(picture), captured=number / 2)
            assert seen.acquire(timeout=PATIENCE)

    monkeypatch.setattr(reader, "open_source", camera)
    source = Source(url="rtsp://127.0.0.1/", zones={"room": ROOM})
    with closing(load_best(colour_detector(tmp_path / "colours.onnx"))) as model:
        for outcome in outcomes(model, "cam", source, print, on_last_events=events.extend):
            events += outcome.observation.events if outcome.observation else []
            seen.release()
    assert [event["type"] for event in events] == expected
