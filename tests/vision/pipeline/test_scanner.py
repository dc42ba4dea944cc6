"""Crops and tiles give what a perfect look at the whole frame would."""

import itertools
import json
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from agent.config.sources import MAX_TILES, Source
from agent.vision.inference.tile_merging import merge
from agent.vision.inference.tiles import Window, windows
from agent.vision.pipeline.scanner import Scanner
from agent.vision.sources.frames import BgrPicture, Frame
from agent.vision.tracking.scene import SceneAnalyser
from decoders.masks import resample
from decoders.results import Detections, Mask
from tests.support.models import colour_detector, colour_picture

SIZE = WIDTH, HEIGHT = 640, 360
MODEL = SimpleNamespace(lanes=[SimpleNamespace(input_spec=SimpleNamespace(picture_size=(96, 96)))])


def blobs(picture):
    """A perfect detector of white shapes, in anything but the whole frame.

    Its two keypoints are a shape's corners, and are seen unless the picture's edge is there.
    """
    white = picture.bgr()[..., 0] * np.uint8(picture.width < WIDTH)
    stats = cv2.connectedComponentsWithStats(white)[2][1:]
    corners = np.stack([stats[:, :2], stats[:, :2] + stats[:, 2:4]], 1)
    seen = ((corners > 0) & (corners < (picture.width, picture.height))).all(2)
    masks = [Mask(white[y : y + h, x : x + w] > 0, x, y, white.shape) for x, y, w, h, _ in stats]
    return Detections(
        corners.reshape(-1, 4).astype(float),
        np.full(len(stats), 0.9),
        np.zeros(len(stats), int),
        masks=np.array(masks, object),
        keypoints=np.dstack([corners, seen]).astype(float),
        obb=np.hstack([corners.mean(1), stats[:, 2:4], np.zeros((len(stats), 1))]),
    )


class Camera:
    def __init__(self, **keys):
        source = Source(url="x", **keys)
        self.scanner = Scanner(source, MODEL)
        self.analyser = SceneAnalyser(source, itertools.count(1), tracking=True)
        self.analyser.use(["thing"], 0.25)
        self.time = 0

    def see(self, *boxes, step=0.1, size=SIZE):
        pixels = np.zeros((*size[::-1], 3), np.uint8)
        for left, top, right, bottom in boxes:
            pixels[top:bottom, left:right] = 255
        self.time += step
        frame = Frame("cam", 0, BgrPicture(pixels), 0, self.time)
        self.scan = self.scanner.plan(frame, self.analyser.activity)
        self.scan.run(frame.picture, blobs)
        if (found := self.scanner.result(self.scan)) is not None:
            self.observation = self.analyser.observe(found, self.time, size)
        return found


@pytest.mark.parametrize(
    ("size", "tiles", "count", "side"),
    [
        ((3840, 2160), "auto", 28, (640, 640)),
        ((1920, 1080), "auto", 6, (720, 720)),
        ((1280, 720), "auto", 2, (720, 720)),
        ((700, 400), "auto", 0, (700, 400)),
        ((1920, 1080), "3x2", 6, (720, 590)),
        ((1920, 1080), "1x1", 0, (1920, 1080)),
    ],
)
def test_the_layout_of_common_frames(size, tiles, count, side):
    laid = windows(Source(url="x", tiles=tiles), size, (640, 640))
    assert (len(laid) - 1, (laid[-1].width, laid[-1].height)) == (count, side)


@given(st.integers(1, 8192), st.integers(1, 8192), st.sampled_from(["auto", "3x2", "8x8"]))
def test_tiles_cover_the_crop_and_nothing_else(width, height, tiles):
    source = Source(url="x", tiles=tiles, crop=[0.2, 0, 1, 0.8])
    whole, *rest = windows(source, (width, height), (320, 192))
    assert len(rest) <= MAX_TILES
    for axis in (0, 1):
        spans = sorted({(each[axis], each[axis + 2]) for each in rest or [whole]})
        assert (spans[0][0], spans[-1][1]) == (whole[axis], whole[axis + 2])
        assert all(after[0] <= before[1] for before, after in itertools.pairwise(spans))


@settings(max_examples=40)
@given(st.integers(1, 400), st.integers(1, 180), st.integers(8, 230), st.integers(8, 170))
def test_an_object_on_any_seam_is_one_object(left, top, width, height):
    box = [left, top, left + width, top + height]
    found = Camera(tiles="auto").see(box)
    assert found.boxes.tolist() == [pytest.approx(box, abs=1)]
    assert found.keypoints[0, :, :2].ravel() == pytest.approx(box, abs=1)
    assert found.obb[0, 2:4] == pytest.approx([width, height], abs=1)
    mask = resample(found.masks[0], (HEIGHT, WIDTH))
    assert (mask.left, mask.top, mask.patch.mean()) == pytest.approx((left, top, 1), abs=1)
    assert mask.patch.shape == pytest.approx((height, width), abs=1)


def test_neighbours_on_a_seam_stay_apart():
    row = [[x, 70, x + 18, 130] for x in range(10, 600, 20)]
    assert sorted(Camera(tiles="auto").see(*row).boxes.tolist()) == row


def boxes(*rows):
    return Detections(np.reshape(rows, (-1, 4)), np.full(len(rows), 0.9), np.zeros(len(rows), int))


@pytest.mark.parametrize(
    ("whole", "left", "merged"),
    [
        ([[11, 9, 29, 42]], [[10, 10, 30, 40]], [[10, 10, 30, 40]]),  # a tile sees it better
        ([[50, 10, 170, 90]], [[50, 10, 120, 90]], [[50, 10, 170, 90]]),
        ([[50, 10, 170, 90]], [[50, 10, 112, 90]], [[50, 10, 170, 90]]),  # short of the seam
        ([], [[100, 10, 120, 40]], []),  # the other tile shows all of this, and finds nothing
    ],
)
def test_the_best_view_of_an_object_is_kept(whole, left, merged):
    views = [Window(0, 0, 200, 100), Window(0, 0, 120, 100), Window(80, 0, 200, 100)]
    assert merge(views, [boxes(*whole), boxes(*left), boxes()]).boxes.tolist() == merged


def test_a_crop_hides_the_rest_and_keeps_the_frames_pixels():
    found = Camera(crop=[0.5, 0.5, 1, 1]).see([10, 10, 40, 40], [400, 200, 440, 260])
    assert found.boxes.tolist() == [[400, 200, 440, 260]]


def test_motion_outside_the_crop_wakes_nothing():
    camera = Camera(crop=[0.5, 0.5, 1, 1], motion=True)
    skipped = [camera.see([10 * n, 10, 10 * n + 40, 80]) is None for n in range(5)]
    assert skipped == [False, True, True, True, True]
    assert len(camera.see([400, 200, 440, 260])) == 1


def test_motion_runs_few_tiles_and_what_stands_still_stays_present():
    camera, parked = Camera(tiles="auto", motion=True), [500, 280, 530, 300]
    for step in range(30):
        walker = [20 + 3 * step, 20, 35 + 3 * step, 50]
        assert sorted(camera.see(parked, walker).boxes.tolist()) == [walker, parked]
        if step > 10:
            assert len(camera.scan.chosen) <= 4 < len(camera.scan.windows) / 6
            assert camera.observation.present == {"thing": 2}
    assert camera.see(walker).boxes.tolist() == [walker]


def test_a_moving_track_keeps_its_tile_running_where_too_little_changes():
    camera = Camera(tiles="auto", motion={"threshold": 1})
    for step in range(10):
        walker = [20 + 3 * step, 20, 35 + 3 * step, 50]
        assert camera.see(walker).boxes.tolist() == [walker]


def test_a_slow_board_looks_again_at_one_still_tile_a_frame():
    camera, looked = Camera(tiles="3x2", motion=True), []
    camera.see()
    for _ in range(7):
        camera.see(step=10)
        looked += camera.scan.chosen
    assert looked == list(range(7))


def test_a_new_frame_size_forgets_the_old_tiles():
    camera = Camera(tiles="auto", motion=True)
    camera.see([500, 280, 530, 300])
    assert camera.see([5, 5, 30, 30], size=(90, 60)).boxes.tolist() == [[5, 5, 30, 30]]


@pytest.mark.parametrize(
    "keys", [{"tiles": "3"}, {"tiles": "0x2"}, {"tiles": "9x9"}, {"crop": [0.5, 0, 0.2, 1]}]
)
def test_a_mistaken_layout_is_refused_with_an_example(keys):
    with pytest.raises(ValidationError, match="such as"):
        Source(url="x", **keys)


def test_predict_finds_with_tiles_what_is_too_small_without(edge_agent, tmp_path):
    model, picture = colour_detector(tmp_path / "m.onnx"), tmp_path / "wide.png"
    cv2.imwrite(str(picture), colour_picture(("red", 1, 1), size=224))
    sources = {"plain": str(picture), "tiled": {"url": str(picture), "tiles": "auto"}}
    (tmp_path / "s.yaml").write_text(json.dumps({"sources": sources}))
    done = edge_agent("predict", model, "--config", tmp_path / "s.yaml")
    plain, tiled = (json.loads(line)["detections"] for line in done.stdout.splitlines())
    assert plain == []
    assert [found["box"] for found in tiled] == [[8, 8, 16, 16]]
