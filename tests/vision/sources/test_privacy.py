"""No pixel under a privacy mask has any effect on a picture, and none leaves the device."""

import base64
import itertools
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest

from agent.config.sources import Source
from agent.errors import AgentError
from agent.fleet.orders.settings.accept import moved_masks
from agent.protocol.ipc import SourceState
from agent.vision.sources.frames import BgrPicture
from agent.vision.sources.pixels.orientation import orient
from agent.vision.sources.pixels.yuv import as_picture
from agent.vision.sources.privacy import as_seen
from agent.vision.sources.view.check import _drawing_of
from agent.vision.worker.reporter import Reporter
from tests.support.cameras import write_video
from tests.support.models import colour_picture

CORNERS = [[0.13, 0.21], [0.71, 0.1], [0.55, 0.83]]
MASKS = {"a": {"polygon": CORNERS}, "overlapping": {"polygon": [*CORNERS[:2], [0.4, 0.4]]}}


@pytest.mark.parametrize("pixel_format", ["bgr24", "yuv420p", "nv12", "yuyv422", "gray"])
@pytest.mark.parametrize(("rotate", "flip"), [(0, None), (90, "horizontal"), (180, "vertical")])
def test_what_lies_under_a_mask_changes_no_pixel(pixel_format, rotate, flip):
    source = Source(url="a.mp4", rotate=rotate, flip=flip, privacy=MASKS)

    def seen(marker):
        upright = np.full((240, 320, 3), 128, np.uint8)
        cv2.fillPoly(upright, [np.int32(np.multiply(CORNERS, (320, 240)))], marker)
        raw = orient(orient(BgrPicture(upright), 0, flip), -rotate % 360).bgr()
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(raw), format="bgr24")
        return as_seen(as_picture(frame.reformat(format=pixel_format)), source)

    red, white = seen((0, 0, 255)), seen((255, 255, 255))
    assert np.array_equal(red.bgr(), white.bgr()) and red.bgr()[-1, -1].all()
    for width, height in itertools.product((33, 160, 900), (24, 101, 700)):
        scaled = np.empty((2, height, width, 3), np.uint8)
        red.scale_into(scaled[0]), white.scale_into(scaled[1])
        assert np.array_equal(*scaled)


def has_red(jpeg):
    pixels = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR).astype(int)
    return bool(((pixels[..., 2] > 150) & (pixels[..., :2].max(axis=2) < 60)).any())


@pytest.mark.parametrize("is_masked", [True, False])
def test_a_marker_under_a_mask_is_in_nothing_that_leaves(daemon, edge_agent, is_masked):
    picture = colour_picture(("red", 1, 2), ("green", 6, 6))
    video = write_video(daemon.folder / "a.mp4", [picture] * 30, preset="ultrafast")
    whole = {"polygon": [[0, 0], [1, 0], [1, 1], [0, 1]]}
    source = {"url": str(video), "loop": True, "snapshots": "events", "snapshots_full": True}
    source |= {"zones": {"all": whole}, "tiles": "2x1", "crop": [0.1, 0, 1, 1]}
    top_left = {"polygon": [[0, 0], [0.5, 0], [0.5, 0.5], [0, 0.5]]}
    daemon.configure(sources={"cam": source | {"privacy": {"a": top_left} if is_masked else {}}})
    event = daemon.start().wait("events/cam", lambda event: "snapshot" in event)
    labels = {each["label"] for each in daemon.next_result()["detections"]}
    assert labels == ({"green"} if is_masked else {"green", "red"})
    raw = daemon.ask("snapshot", annotate=False)["snapshot"]
    assert has_red(base64.b64decode(raw)) != is_masked
    if not is_masked:
        return
    desk = "--device", "d1", "--broker", daemon.settings["mqtt"]["url"]
    saved = daemon.folder / "saved"
    assert edge_agent("sample", *desk, "--count", 1, "--output", saved / "a").returncode == 0
    cv2.imwrite(str(still := daemon.folder / "still.jpg"), picture)
    predicted = edge_agent(
        "predict", daemon.model, still, "--config", daemon.config, "--save", saved
    )
    assert predicted.returncode == 0, predicted.stderr
    pictures = [file.read_bytes() for file in saved.rglob("*.jpg")]
    assert len(pictures) == 2
    assert not any(map(has_red, [*pictures, base64.b64decode(event["snapshot"])]))


def test_a_masked_camera_that_may_have_moved_gives_no_picture():
    sources = {"masked": Source(url="a.mp4", privacy=MASKS), "plain": Source(url="a.mp4")}
    reporter = Reporter(sources, None, lambda report: None, lambda outcome: None)
    outcome = SimpleNamespace(frame=SimpleNamespace(picture=BgrPicture(colour_picture())))
    for state, is_given in [
        (SourceState("up"), True),
        (SourceState("up", onset=1), False),
        (SourceState("up", "source_moved", onset=1), False),
        (SourceState("up", "source_starved", onset=1), False),
        (SourceState("up", "source_blocked", onset=1), True),
    ]:
        for name in sources:
            reporter.state(name, state)
            reporter._last[name].latest = outcome
        assert [bool(reporter.snapshot(name, False)) for name in sources] == [is_given, True]


def test_accepting_a_moved_view_masks_where_the_area_now_lies():
    key = ["sources", "door", "privacy", "moved1", "polygon"]
    settings = [{"key": key, "value": [[0, 0], [0.2, 0], [0, 0.2]]}]
    moved = {"code": "source_moved", "transform": [[1, 0, 0.1], [0, 1, 0]]}
    added = {"moved2": {"polygon": [[0.1, 0], [0.3, 0], [0.1, 0.2]]}}
    assert moved_masks(settings, "door", moved) == added
    with pytest.raises(AgentError, match="put the camera back"):
        moved_masks(settings, "door", {"code": "source_moved"})


def test_only_new_masks_accept_the_view_of_a_masked_camera():
    def drawing(x, masks):
        return _drawing_of(
            Source(url="a", lines={"a": {"points": [[x, 0], [1, 1]]}}, privacy=masks)
        )

    assert drawing(0, MASKS) == drawing(0.5, MASKS) != drawing(0.5, {"a": MASKS["a"]})
    assert drawing(0, {}) != drawing(0.5, {})
