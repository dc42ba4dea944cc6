"""The pipeline says when a camera is starved, and when that is over."""

import queue
import time
from contextlib import closing
from types import SimpleNamespace

from agent.config.sources import Source
from agent.vision.inference.loading import load_best
from agent.vision.pipeline.per_source import TrackIds
from agent.vision.pipeline.runner import Pipeline
from agent.vision.sources import reader
from agent.vision.sources.frames import BgrPicture
from agent.vision.sources.raw_frame import RawFrame
from tests.support.models import colour_detector, colour_picture
from tests.support.waiting import PATIENCE, wait_for
from tests.support.walks import RULES


def test_a_source_is_starved_from_its_first_long_gap_until_frames_come_again(tmp_path, monkeypatch):
    states, taken, began = [], queue.Queue(), time.monotonic()

    def camera(*_):
        """Two frames are lost before each of the first four."""
        for step, number in enumerate([0, 3, 6, 9, *range(10, 22)]):
            picture = BgrPicture(colour_picture(("red", 3, step % 8)))
            yield RawFrame(picture, lost=2 * (number < 10), captured=number / 2)
            taken.get(timeout=PATIENCE)
            wait_for(lambda: states)

    monkeypatch.setattr(reader, "open_source", camera)
    sink = SimpleNamespace(
        frame=taken.put,
        state=lambda _, state: states.append(state),
        detections_stopped=lambda *_: None,
        failure=lambda error, _=None: states.append(error),
    )
    sources = {"cam": Source(url="rtsp://127.0.0.1/", **RULES)}
    with (
        closing(load_best(colour_detector(tmp_path / "colours.onnx"))) as model,
        closing(Pipeline(sources, sink, TrackIds())) as pipeline,
    ):
        pipeline.serve(model)
        wait_for(lambda: states and states[-1].state == "ended")
        pipeline.pause_all()
    assert [state.fault for state in states] == [None, "source_starved", None, None]
    assert began - 3 < states[1].onset < time.monotonic() - 3
