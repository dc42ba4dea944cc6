"""A blocked, blurred or moved camera gets one code, from its onset, and a sound one gets none."""

import base64
from pathlib import Path

import cv2
import numpy as np
import pytest

from agent.config.sources import Source
from agent.supervisor.worker.views import StoredViews
from agent.vision.sources.frames import BgrPicture
from agent.vision.sources.picture_health import PictureHealth, ViewHealth
from agent.vision.sources.raw_frame import RawFrame
from agent.vision.sources.view.memory import ViewMemory
from tests.support import tampering
from tests.support.walks import RULES

ROOM = tampering.room()
KNOCK = tampering.move(ROOM.shape, (0.1, -0.05), turn=5)
KNOCKED = tampering.warp(ROOM, KNOCK)
BLUE = np.full_like(ROOM, (255, 0, 0))
FIXTURE = Path(__file__).parents[2] / "fixtures/views-1.json"


class Camera:
    """Its pictures come every two seconds, and are key frames only if it is `exact`."""

    def __init__(self, folder, exact=False):
        self.store, self.now, self.writes, self.exact = StoredViews(folder), 0, 0, exact
        self.configure()
        self.restart()

    def configure(self, **settings):
        self.source = Source(**{"url": "0", "health": {"after": 8}, **RULES, **settings})

    def restart(self):
        def write(*changed):
            self.writes += 1
            self.store.write(*changed)

        self.picture = PictureHealth(timeout=5)
        self.view = ViewHealth("door", ViewMemory(self.store.read(["door"]), write))

    def show(self, picture, seconds):
        """Returns the problems that it had."""
        problems = set()
        for _ in range(seconds // 2):
            pixels = picture(ROOM, self.now) if callable(picture) else picture
            raw = RawFrame(BgrPicture(pixels), key=self.exact, captured=self.now)
            self.state = self.view.check(raw, self.source, self.picture.check(raw))
            problems.add(self.state.problem)
            self.now += 2
        return problems - {None}


@pytest.fixture
def camera(tmp_path):
    """It knows the room from a file in format 1."""
    (tmp_path / "views").mkdir()
    (tmp_path / "views/door.json").write_bytes(FIXTURE.read_bytes())
    return Camera(tmp_path)


@pytest.mark.parametrize(
    ("picture", "code"),
    [
        (tampering.screen(BLUE), "source_blocked"),
        (tampering.cover(ROOM * 0 + 30, 0.85), "source_blocked"),
        (tampering.blur(1), "source_blurred"),
        (KNOCKED, "source_moved"),
        (tampering.room(1), "source_moved"),
    ],
)
def test_a_fault_is_suspected_then_reported_from_its_onset_and_clears(camera, picture, code):
    assert not camera.show(ROOM, 2) and camera.state.onset is None
    assert not camera.show(picture, 8) and camera.state.onset == 2
    assert camera.show(picture, 4) == {code} and camera.state.onset == 2
    if picture is KNOCKED:
        assert np.allclose(camera.state.transform, KNOCK, atol=0.01)
    else:
        assert camera.state.transform is None
    assert not camera.show(ROOM, 2) and camera.state.onset is None


def test_harmless_changes_raise_nothing(camera):
    random = np.random.default_rng(0)
    for change in (
        tampering.crowd(ROOM.shape, random, 0.7),
        tampering.infrared(ROOM.shape, random),
        tampering.gain(ROOM, 0.1),
    ):
        assert not camera.show(change, 12)


@pytest.mark.parametrize("is_round", [True, False])
def test_the_black_border_of_a_picture_hides_no_cover(tmp_path, is_round):
    y, x = np.ogrid[-120:120, -160:160]
    inside = (np.hypot(x, y) < 120 if is_round else np.abs(x + 0 * y) < 70)[..., None]
    camera, bag = Camera(tmp_path), np.full_like(ROOM, 150) * inside
    assert camera.show(bag, 20) == {"source_blocked"}
    assert not camera.show(ROOM * inside, 40)
    assert camera.show(bag, 10) == {"source_blocked"}
    assert not camera.show(ROOM * inside, 2)
    assert camera.show(KNOCKED * inside, 10) == {"source_moved"}


@pytest.mark.parametrize("ends", [((0, 50), (320, 62)), ((100, 180), (220, 180))])
def test_a_line_on_a_plain_floor_is_not_taken_for_a_caption(tmp_path, ends):
    floor = cv2.line(np.full_like(ROOM, 140), *ends, (90, 90, 90), 2, cv2.LINE_AA)
    assert not Camera(tmp_path).show(floor, 12)


def test_an_infrared_lamp_does_not_drown_faint_edges(tmp_path):
    camera, faint = Camera(tmp_path), tampering.gain(ROOM, 0.15, 130)
    y, x = np.ogrid[-1:1:240j, -1:1:320j]
    lamp = np.exp(-2 * (x * x + y * y))[..., None]
    assert not camera.show(faint, 24) and camera.writes
    assert not camera.show((faint * lamp).astype(np.uint8), 12)


def test_a_slight_sag_of_a_wide_picture_is_no_move(tmp_path, kit):
    photo = cv2.imread(str(kit / "coco/images/000000000785.jpg"))
    camera, scene = Camera(tmp_path), cv2.resize(photo, (768, 432))[108:324]
    assert not camera.show(scene, 24) and camera.writes
    assert not camera.show(tampering.warp(scene, tampering.move(scene.shape, (0, 0.01))), 12)


def test_a_scene_that_still_shows_in_dim_light_is_not_blocked(tmp_path):
    camera, faint = Camera(tmp_path), tampering.gain(ROOM, 0.25, 100)
    assert not camera.show(faint, 24) and camera.writes
    _, dim = cv2.imencode(".jpg", tampering.gain(faint, 0.09, 8), [cv2.IMWRITE_JPEG_QUALITY, 50])
    assert not camera.show(cv2.imdecode(dim, cv2.IMREAD_COLOR), 12)
    assert camera.show(tampering.gain(faint, 0.003, 12), 12) == {"source_blocked"}


def test_a_screen_is_not_also_frozen_and_a_black_picture_not_also_blocked(camera):
    camera.configure(health={"after": 30})
    camera.exact = True
    assert camera.show(BLUE, 36) == {"source_blocked"}
    camera.show(ROOM, 2)
    assert camera.show(ROOM * 0, 36) == {"source_black"}


def test_a_camera_that_starts_covered_learns_its_view_only_afterwards(tmp_path):
    camera = Camera(tmp_path)
    assert camera.show(tampering.screen(BLUE), 20) == {"source_blocked"} and not camera.writes
    assert not camera.show(ROOM, 40) and camera.writes == 1
    camera.restart()
    assert camera.show(KNOCKED, 10) == {"source_moved"}
    camera.restart()
    assert camera.show(KNOCKED, 2) == {"source_moved"}


@pytest.mark.parametrize("change", [{"view_accepted": "now"}, {"zones": {}}])
def test_redrawing_accepts_a_new_view_until_it_is_undone(camera, change):
    assert camera.show(KNOCKED, 10)
    camera.configure(**change)
    assert not camera.show(KNOCKED, 20)
    camera.restart()
    camera.configure()
    assert camera.show(KNOCKED, 10) == {"source_moved"}


def test_redrawing_a_covered_camera_accepts_nothing(camera):
    camera.configure(zones={})
    assert camera.show(BLUE, 10) == {"source_blocked"}
    assert not camera.show(ROOM, 2)
    assert camera.show(KNOCKED, 10) == {"source_moved"}


def test_no_stored_view_shows_what_a_mask_hides(camera):
    camera.configure(privacy={"window": {"polygon": [[0, 0], [0.5, 0], [0.5, 0.5], [0, 0.5]]}})
    camera.restart()
    assert not camera.show(ROOM, 2) and camera.show(KNOCKED, 10) == {"source_moved"}
    png = base64.b64decode(camera.store.read(["door"])["door"].drawings[0].views[0].background)
    pixels = cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_GRAYSCALE)
    assert pixels[:60, :80].std() == 0 < pixels[60:].std()


def test_it_is_on_with_rules_unless_turned_off(camera):
    assert (
        Source(url="0", **RULES).health_after()
        == Source(url="0", health="on").health_after()
        == 120
    )
    assert Source(url="0").health_after() is None
    assert camera.show(BLUE, 10)
    camera.configure(health=False)
    assert not camera.show(BLUE, 2) and camera.state.onset is None
