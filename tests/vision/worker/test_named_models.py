"""In one real worker, a model's coming, going and hanging is not held against another."""

import itertools
import threading
import time
from types import SimpleNamespace

import cv2
import pytest

from agent.config.sources import Source
from agent.models.discovery import find_candidates
from agent.protocol import ipc
from agent.vision.inference import loading
from agent.vision.inference.model import Model
from agent.vision.worker import heartbeat
from agent.vision.worker.main import Worker
from backends.contract import NoRoomError
from tests.support.models import colour_classifier, colour_detector, colour_picture
from tests.support.waiting import wait_for

HALL = {"hall": {"polygon": [[0, 0], [1, 0], [1, 1], [0, 1]]}}


class Device:
    def __init__(self, folder, **keys):
        self.folder, self.reports, self.ids = folder, [], itertools.count(1)
        self.on_report = lambda report: None
        cv2.imwrite(str(folder / "red.png"), colour_picture(("red", 2, 2)))
        setup = ipc.Setup(self.sources(**keys), {}, 1, 600, 60)
        self.worker = Worker(setup, self.hear)

    def hear(self, report):
        self.reports.append(report)
        self.on_report(report)

    def sources(self, **keys):
        return {"cam": Source(url=str(self.folder / "red.png"), loop=True, max_fps=20, **keys)}

    def load(self, name="default", write=colour_detector):
        number = next(self.ids)
        file = write(self.folder / f"model{number}" / "model.onnx")
        candidate = find_candidates(file.parent, "onnxruntime")[0]
        self.worker.handle(ipc.Load(candidate, 1 << 40, name=name, id=number))
        return self.wait(ipc.Loaded | ipc.Refused, lambda answer: answer.id == number)

    def all(self, kind, condition=bool):
        return [each for each in list(self.reports) if isinstance(each, kind) and condition(each)]

    def wait(self, kind, condition=bool):
        return wait_for(lambda: self.all(kind, condition))[0]


@pytest.fixture
def device(tmp_path):
    made = []
    yield lambda **keys: made.append(Device(tmp_path, **keys)) or made[-1]
    made[0].worker.close()


def hurry(monkeypatch):
    """A beat takes a few milliseconds."""
    monkeypatch.setattr(heartbeat, "time", SimpleNamespace(sleep=lambda _: time.sleep(0.01)))


def test_a_classifier_is_not_closed_under_its_last_look(device):
    board = device(classify={"hat": {"model": "hats", "min_size": 1}})
    board.load("hats", colour_classifier)
    closed, unloaded = [], threading.Event()

    def unload_meanwhile(report):
        if isinstance(report, ipc.Unloaded):
            unloaded.set()
        elif isinstance(report, ipc.CropClassified) and not closed:
            board.worker.handle(ipc.Unload("hats"))
            closed.append(unloaded.wait(0.3))

    board.on_report = unload_meanwhile
    board.load()
    board.wait(ipc.Unloaded)
    assert wait_for(lambda: closed) == [False]


def test_a_source_that_moves_to_a_missing_model_stops_reporting_what_it_saw(device):
    board = device(zones=HALL)
    board.load()
    board.wait(ipc.Processed, lambda frame: frame.observed and frame.observed.events)
    board.worker.handle(ipc.Configure(board.sources(zones=HALL, model="missing")))
    last = board.wait(ipc.Observed)
    assert [(event["type"], event.get("reason")) for event in last.events] == [
        ("zone_exit", "settings")
    ]
    assert not last.present


def test_a_model_that_makes_way_for_its_own_new_thresholds_keeps_its_name(device, monkeypatch):
    board, real, refusals = device(track=False), loading.load, [NoRoomError("the chip is full")]

    def load(*arguments):
        if board.all(ipc.Loaded) and refusals:
            raise refusals.pop()
        model = real(*arguments)
        model.metadata.values["head"] = "rows"
        return model

    monkeypatch.setattr(loading, "load", load)
    first = board.load()
    board.worker.handle(ipc.Configure(board.sources(track=False, detect={"conf": 0.6})))
    wait_for(lambda: len(board.all(ipc.Loaded, lambda loaded: loaded.id == first.id)) == 2)
    assert not refusals and not board.all(ipc.Unloaded)


def test_a_model_that_hangs_as_it_is_put_away_is_named(device, monkeypatch):
    board, released = device(), threading.Event()
    board.load("spare")
    monkeypatch.setattr(Model, "close", lambda model: released.wait())
    hurry(monkeypatch)
    board.worker.handle(ipc.Unload("spare"))
    try:
        failed = board.wait(ipc.Failed)
    finally:
        released.set()
    assert failed.reason.startswith("closing ") and failed.suspects == {"spare"}


def test_a_frame_that_waits_behind_another_models_load_is_not_the_only_suspect(monkeypatch):
    reports, released = [], threading.Event()
    hurry(monkeypatch)
    beats, begun = heartbeat.Heartbeat(reports.append, 5), threading.Event()

    def load():
        with beats.within(10**6, "loading", ipc.Load(None, 0, name="new", id=2)):
            begun.set()
            released.wait()

    threading.Thread(target=load, daemon=True).start()
    begun.wait()
    try:
        with beats.within(5, "inference", ipc.Load(None, 0, id=1)):
            failed = wait_for(lambda: [r for r in list(reports) if isinstance(r, ipc.Failed)])[0]
    finally:
        released.set()
    assert failed.suspects == {"default", "new"}
