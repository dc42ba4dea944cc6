"""A model that took over with no frames to try it on is compared once something comes into view."""

import time

import cv2
import pytest

from agent.protocol import ipc
from agent.vision.inference import loading
from agent.vision.worker.late_comparison import SHARE
from backends.contract import NoRoomError
from tests.support.models import colour_picture
from tests.support.waiting import wait_for
from tests.vision.worker.test_model_swap import (
    BLIND,
    EMPTY,
    EVERYWHERE_RED,
    RED,
    ROOM,
    Device,
    classifier,
    line,
)

LIVE = {"loop": True, "pace": True, "max_fps": 30}


class Shop(Device):
    """Its camera shows one picture until it is given another."""

    def __init__(self, folder, monkeypatch, **source):
        super().__init__(folder, [EMPTY], **LIVE, **source)
        self.loaded, self.runs = [], []
        real = loading.load

        def load(*arguments):
            self.loaded.append(real(*arguments))
            return self.loaded[-1]

        monkeypatch.setattr(loading, "load", load)

    def show(self, picture):
        cv2.imwrite(str(self.folder / "next.png"), picture)
        (self.folder / "next.png").replace(self.folder / "pictures/0.png")

    def compare(self, new, previous=None, room=ROOM):
        self.id = self.load(new).id
        self.previous = previous or self.model()
        load = ipc.Load(self.previous, room, id=next(self.ids))
        self.worker.handle(ipc.Compare(load, id=self.id))
        self.settle()

    def settle(self, frames=5):
        """Returns once more frames have passed, and the worker has done all that they led to."""
        enough = len(self.all(ipc.Processed)) + frames
        wait_for(lambda: len(self.all(ipc.Processed)) >= enough)
        self.worker.handle(ipc.Exercise(id=(number := next(self.ids))))
        wait_for(lambda: any(each.id == number for each in self.all(ipc.Exercised)))

    def all(self, kind):
        return [report for report in list(self.reports) if isinstance(report, kind)]

    def answer(self):
        wait_for(lambda: self.all(ipc.Compared))
        self.settle()
        (answer,) = self.all(ipc.Compared)
        assert answer.id == self.id and not self.open_previous() and not self.all(ipc.Failed)
        return answer

    def open_previous(self):
        return [model for model in self.loaded if model.candidate == self.previous and model.lanes]

    def time_previous(self, monkeypatch, seconds):
        lane = self.open_previous()[0].lanes[0]
        real = lane.run

        def run():
            self.runs.append(time.monotonic())
            time.sleep(seconds)
            return real()

        monkeypatch.setattr(lane, "run", run)


@pytest.fixture
def shop(tmp_path, monkeypatch):
    shop = Shop(tmp_path, monkeypatch)
    yield shop
    shop.worker.close()


def test_a_model_is_uncompared_only_where_frames_would_help(shop):
    def uncompared(model, compare=True):
        shop.load(shop.model())
        return shop.load(model, compare=compare).uncompared

    assert uncompared(shop.model())
    assert not uncompared(shop.model(), compare=False)
    assert not uncompared(shop.model(labels=["a", "b", "c"]))
    assert not uncompared(shop.model(classifier))


@pytest.mark.parametrize("keys", [{}, {"tiles": "auto"}, {"crop": [5 / 7, 5 / 7, 1, 1]}])
@pytest.mark.slow
def test_a_blind_model_is_found_out_when_something_comes_into_view(shop, keys):
    shop.compare(shop.model(**BLIND))
    shop.configure(**LIVE, **keys, lines=line("red"))
    shop.settle()
    assert not shop.all(ipc.Compared)
    shop.show(colour_picture(("red", 25, 25), size=224) if keys else RED)
    assert "misses 1 of 1" in shop.answer().blind
    assert not shop.all(ipc.Unloaded)

    shop.show(EMPTY)
    shop.load(shop.previous)
    assert "misses" in shop.update(**BLIND), "the frames outlast the rollback"


def test_a_good_model_passes_and_inherits_the_frames(shop):
    shop.compare(shop.model(conf=0.9), shop.model())
    shop.show(RED)
    assert shop.answer() == ipc.Compared(id=shop.id)
    assert "misses" in shop.update(**BLIND)


def test_what_the_source_ignores_decides_nothing(shop):
    shop.configure(**LIVE, ignore={"coat": {"polygon": [[0, 0], [0.5, 0], [0.5, 0.5], [0, 0.5]]}})
    shop.show(RED)
    shop.compare(shop.model(**BLIND))
    shop.settle(20)
    assert not shop.all(ipc.Compared)
    shop.show(colour_picture(("red", 2, 2), ("green", 6, 6)))
    assert "1 of 1" in (blind := shop.answer().blind) and "expected green" in blind


@pytest.mark.parametrize(
    ("previous", "room", "why"),
    [
        (EVERYWHERE_RED, ROOM, "even in an empty picture"),
        ({"labels": ["a", "b", "c"]}, ROOM, "no label of use in common"),
        ({"mean": [1, 2]}, ROOM, "`mean` is wrong"),
        ({}, 1 << 20, "no room for both"),
    ],
)
def test_a_previous_model_that_is_no_measure_gives_a_note(shop, previous, room, why):
    shop.compare(shop.model(), shop.model(**previous), room)
    note = shop.answer().note
    assert note.startswith("not compared: ") and why in note
    assert not shop.all(ipc.Unloaded)


@pytest.mark.parametrize("ending", ["switch", "unload"])
def test_it_ends_unanswered_with_its_model(shop, ending):
    shop.compare(shop.model(**BLIND))
    assert shop.open_previous()
    if ending == "unload":
        shop.worker.handle(ipc.Unload("default"))
        wait_for(lambda: not shop.open_previous())
    shop.load(shop.model(**BLIND))
    shop.show(RED)
    shop.settle(20)
    assert not shop.all(ipc.Compared) and not shop.open_previous()


def test_it_gives_up_its_room_to_any_load_and_then_goes_on(shop, monkeypatch):
    shop.compare(shop.model(**BLIND))
    real = loading.load

    def load(*arguments):
        if shop.open_previous():
            raise NoRoomError("the chip is full")
        return real(*arguments)

    monkeypatch.setattr(loading, "load", load)
    assert isinstance(shop.load(shop.model(), name="other"), ipc.Loaded)
    wait_for(shop.open_previous)
    assert "`mean` is wrong" in shop.load(shop.model(mean=[1, 2])).reason
    serving = next(model for model in shop.loaded if model.request.id == shop.id)
    shop.worker.handle(serving.request)  # as for new thresholds
    shop.show(RED)
    assert shop.answer().blind and not shop.all(ipc.Unloaded)


def test_the_previous_model_rests_on_a_still_scene_and_mostly_on_a_busy_one(shop, monkeypatch):
    shop.compare(shop.model())
    shop.time_previous(monkeypatch, 0.1)
    shop.settle(20)
    assert not shop.runs

    def flicker():
        picture = EMPTY.copy()
        picture[:16] = len(shop.reports) * 37 % 256
        shop.show(picture)
        return len(shop.runs) >= 2

    wait_for(flicker)
    assert shop.runs[1] - shop.runs[0] > 0.9 * 0.1 / SHARE
