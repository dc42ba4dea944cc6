"""The model's time goes where something moves near a rule, and a starved camera says so.

The real queue, gate and tracker run in virtual time, with a model that is told the truth.
"""

import itertools
from collections import Counter
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from agent.config.sources import Source
from agent.vision.pipeline.per_source import SourceContext
from agent.vision.sources.frame_queue import FrameQueue, Offer, Place
from agent.vision.sources.frames import BgrPicture, Frame
from agent.vision.sources.privacy import as_seen
from decoders.results import Detections

SIZE = WIDTH, HEIGHT = 320, 180
DOOR = {"door": {"points": [[0.8, 0], [0.8, 1]]}}
ALL = [[0, 0], [1, 0], [1, 1], [0, 1]]
ROOM = cv2.resize(np.random.default_rng(0).integers(40, 170, (9, 16, 3), np.uint8), SIZE)
NOISE = np.random.default_rng(1).normal(0, 1, (7, HEIGHT, WIDTH, 3)).astype(np.float32)
LANE = SimpleNamespace(input_spec=SimpleNamespace(picture_size=(96, 96)))
MODEL = SimpleNamespace(lanes=[LANE], labels=["person"], conf=0.25)


class Camera:
    """`walk` gives a person's x at each time, or None. `effect` changes the picture."""

    def __init__(self, walk=lambda _: None, effect=None, **keys):
        keys = {"url": "0", "lines": DOOR} | keys
        self.context = SourceContext(Source(**keys), itertools.count(1))
        self.context.use(MODEL)
        self.walk, self.effect = walk, effect
        self.looks, self.events, self.starved, self.present = [], [], [], None

    def boxes(self, time):
        x = self.walk(time)
        return [] if x is None else [[int(x * WIDTH) - 15, 60, int(x * WIDTH) + 15, 160]]

    def picture(self, time):
        pixels = ROOM.copy()
        for box in self.boxes(time):
            cv2.rectangle(pixels, box[:2], box[2:], (255, 255, 255), cv2.FILLED)
        pixels = self.effect(pixels, time) if self.effect else pixels
        return as_seen(BgrPicture(pixels), self.context.source)

    def take(self, offer):
        picture = self.picture(offer.time)
        frame = Frame("", 0, picture, 0, offer.time, offer.dropped, backlog=offer.backlog)
        analyser, starvation = self.context.analyser, self.context.starvation
        scan = self.context.scanner.plan(frame, analyser.activity)
        if scan.chosen:
            boxes = np.reshape(self.boxes(frame.time), (-1, 4))
            found = Detections(boxes, np.full(len(boxes), 0.9), np.zeros(len(boxes), int))
            seen = analyser.observe(found, frame.time, SIZE)
            self.looks.append(frame.time)
            self.events += [(event["type"], frame.time) for event in seen.events]
            self.present = seen.present
        starvation.observe(frame, scan.urgent)
        self.starved += [frame.time] * bool(starvation.state)
        return scan

    def looks_after(self, time):
        return sum(look >= time for look in self.looks)

    @property
    def raised(self):
        return Counter(kind for kind, _ in self.events)


def run(cameras, seconds, inference=0.0, rate=10):
    """One lane serves them all."""
    clock = SimpleNamespace(now=0.0)
    queue = FrameQueue(lambda: clock.now)
    places, free_at = [Place(queue) for _ in cameras], 0
    for tick in range(seconds * rate):
        clock.now = tick / rate
        for number, place in enumerate(places):
            place.offer(Offer(number, tick, clock.now, None))
        while queue.waiting and free_at < (tick + 1) / rate - 1e-6:
            clock.now = max(clock.now, free_at)
            offer = queue.claim(None, range(len(cameras)))
            scan = cameras[offer.source].take(offer)
            places[offer.source].is_quiet = scan.is_quiet
            free_at = clock.now + inference * len(scan.chosen)
    return cameras[0]


def pacing(left, right):
    return lambda time: left + (right - left) * abs(time / 2 % 2 - 1)


def passing(start, seconds):
    return lambda time: x if 0.5 < (x := 0.5 + (time - start) / seconds / 2) < 1 else None


def noise(pixels, time):
    return np.clip(pixels + 30 * NOISE[round(time * 10) % len(NOISE)], 0, 255).astype(np.uint8)


def exposure(pixels, time):
    return cv2.convertScaleAbs(pixels, alpha=1 + 0.4 * np.sin(5 * time))


def haze(pixels, time):
    return cv2.convertScaleAbs(pixels, beta=40 * np.sin(5 * time))


def clock_face(pixels, time):
    text = f"12:00:{int(time):02}"
    return cv2.putText(pixels, text, (210, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (255,) * 3, 2)


def fidgeting(pixels, time):
    pixels[80:130, 228:252] = 255 * (round(time * 10) % 2)
    return pixels


def test_an_empty_scene_is_looked_at_more_rarely_than_someone_who_stands_and_stays_present():
    assert run([Camera()], 21, rate=2).looks == [0, 10, 20]
    standing = run([Camera(lambda _: 0.5)], 9, rate=2)
    assert (standing.looks, standing.present) == ([0, 0.5, 1, 3, 5, 7], {"person": 1})


def test_an_object_that_no_rule_counts_leaves_the_scene_empty():
    lines = {"door": DOOR["door"] | {"classes": ["car"]}}
    assert run([Camera(lambda _: 0.5, lines=lines)], 11, rate=2).looks == [0, 10]


@pytest.mark.parametrize("effect", [noise, exposure, haze, clock_face])
def test_what_is_no_movement_wakes_nothing_and_hides_nobody(effect):
    camera = run([Camera(passing(9, 1), effect)], 12, rate=5)
    assert not [look for look in camera.looks if 4 < look < 9]
    assert camera.raised == {"line_cross": 1}


@pytest.mark.parametrize(("classes", "wakes"), [(None, False), (["person"], False), (["x"], True)])
def test_movement_is_ignored_where_everything_of_use_is(classes, wakes):
    area = {"polygon": [[0.6, 0.3], [0.9, 0.3], [0.9, 0.9], [0.6, 0.9]], "classes": classes}
    camera = run([Camera(effect=fidgeting, ignore={"screen": area})], 1)
    assert len(camera.looks) == (10 if wakes else 1)


def test_a_large_privacy_mask_hides_movement_and_does_not_mislead_about_the_light():
    privacy = {"flat": {"polygon": [[0.3, 0], [1, 0], [1, 1], [0.3, 1]]}}
    camera = Camera(effect=lambda *given: exposure(fidgeting(*given), given[1]), privacy=privacy)
    assert run([camera], 2).looks == [0]


def test_a_dwell_alert_is_on_time_though_nothing_moves():
    zones = {"hall": {"polygon": ALL, "alert_after": 2}}
    assert ("zone_dwell", 2) in run([Camera(lambda _: 0.5, zones=zones)], 3).events


def test_what_no_rule_can_count_gets_only_time_that_is_left_over():
    def others():
        far = Camera(effect=lambda pixels, time: fidgeting(pixels, time)[:, ::-1].copy())
        return [far, Camera(lambda _: 0.75, fidgeting), Camera(lambda _: 0.3)]

    run(cameras := others(), 5, inference=0.02)
    assert [camera.looks_after(3) for camera in cameras] == [20, 20, 1]
    active = [Camera(pacing(0.5, 0.7)) for _ in range(5)]
    run((cameras := others()) + active, 8, inference=0.1)
    assert [camera.looks_after(3) for camera in cameras] == [0, 0, 0]
    assert [camera.looks_after(3) for camera in active] == pytest.approx([10] * 5, abs=2)
    assert not any(camera.starved for camera in cameras + active)


def test_a_runner_is_counted_among_many_still_cameras():
    cameras = [Camera(passing(6, 1)), *(Camera(lambda _: 0.3) for _ in range(9))]
    assert run(cameras, 9, inference=0.2, rate=5).raised == {"line_cross": 1}


def test_a_newcomer_is_seen_before_the_busy_cameras_have_all_had_their_turn():
    cameras = [Camera(passing(6.5, 4)), *(Camera(pacing(0.5, 0.7)) for _ in range(8))]
    assert min(look for look in run(cameras, 9, inference=0.25).looks if look > 6) <= 7


@pytest.mark.parametrize("motion", [None, False])
def test_cameras_are_starved_only_while_they_move_and_wait(motion):
    def crowd(time):
        return pacing(0.5, 0.7)(time) if time < 8 else None

    active, still = [Camera(crowd, motion=motion) for _ in range(4)], Camera(motion=motion)
    run([*active, still], 28, inference=0.35, rate=3)
    assert all(camera.starved and camera.starved[0] < 6 for camera in active)
    assert max(camera.starved[-1] for camera in active) < 26
    assert not still.starved


def test_a_slow_camera_is_not_starved():
    camera = Camera(pacing(0.5, 0.7))
    for index in range(9):
        camera.take(Offer("", index, 1.5 * index, None))
    assert (len(camera.looks), camera.starved) == (9, [])


@pytest.mark.parametrize(
    ("keys", "is_on"),
    [
        ({"url": "0"}, True),
        ({"url": "rtsp://camera/1"}, True),
        ({"url": "picamera"}, True),
        ({"url": "a.mp4", "loop": True}, True),
        ({"url": "a.mp4"}, False),
        ({"url": "a.mp4", "loop": True, "pace": False}, False),
        ({"url": "0", "publish": "always"}, False),
        ({"url": "0", "lines": {}}, False),
        ({"url": "0", "motion": False}, False),
        ({"url": "a.mp4", "lines": {}, "motion": True}, True),
    ],
)
def test_where_the_gate_is_on(keys, is_on):
    source = Source(**{"lines": DOOR} | keys)
    assert bool(source.motion_in_force) == is_on
    assert Source(**source.model_dump()).motion_in_force == source.motion_in_force
