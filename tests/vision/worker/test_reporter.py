"""Frames that the motion gate skips cost few messages, and are all accounted for."""

from types import SimpleNamespace

from agent.config.sources import Source
from agent.protocol import ipc
from agent.vision.pipeline.outcome import Outcome
from agent.vision.pipeline.per_source import TrackIds
from agent.vision.sources.frames import BgrPicture, Frame
from agent.vision.worker import reporter
from tests.support.models import colour_picture


def test_skipped_frames_are_reported_together(monkeypatch):
    sent, clock, model = [], SimpleNamespace(), SimpleNamespace(request=None)
    monkeypatch.setattr(reporter, "time", clock)
    sink = reporter.Reporter({"cam": Source(url="0")}, TrackIds(), sent.append, lambda _: None)
    for index in range(10):
        clock.monotonic = lambda now=100 + index / 4: now
        sink.frame(Outcome(Frame("cam", index, BgrPicture(colour_picture()), 0, 0, 2), model))
        if index == 7:
            sink.state("cam", ipc.SourceState("down"))
    reports = [(r.index, r.skipped, r.dropped) for r in sent if isinstance(r, ipc.Processed)]
    assert reports == [(0, 1, 2), (3, 3, 6), (6, 3, 6), (7, 1, 2)]
