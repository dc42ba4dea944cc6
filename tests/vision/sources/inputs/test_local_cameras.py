"""Pi and V4L2 cameras are driven as their libraries require, and say what is wrong."""

import sys

import cv2
import numpy as np
import psutil
import pytest

from agent.config.sources import Source
from agent.doctor import checks
from agent.errors import SourceError
from agent.vision.sources import reader
from agent.vision.sources.inputs import v4l2
from agent.vision.sources.open import open_source
from tests.doubles import picamera2
from tests.support.cameras import number_of, numbered
from tests.support.waiting import wait_for


@pytest.fixture
def sensor(monkeypatch):
    sensor = picamera2.Sensor()
    monkeypatch.setitem(sys.modules, "picamera2", picamera2)
    monkeypatch.setitem(sys.modules, "libcamera", picamera2.libcamera)
    monkeypatch.setattr(picamera2, "sensors", [sensor])
    monkeypatch.setattr(reader, "FIRST_RETRY", 0.02)
    yield sensor
    assert sensor.misuses == []


@pytest.mark.parametrize("layout", [None, "bgr888", "XRGB8888", "XBGR8888"])
def test_a_pi_camera_gives_bgr_that_outlives_it(watch, sensor, layout):
    watched = watch("picamera:0", size="65x48", format=layout, rotate=90)
    frames = watched.take(5)
    watched.manager.close()
    wait_for(lambda: not sensor.acquired)
    assert frames[-1].picture.bgr().shape == (64, 48, 3)
    assert (frames[-1].picture.bgr() == (picamera2.BLUE, picamera2.GREEN, picamera2.RED)).all()


def test_pi_frames_over_max_fps_are_not_copied(watch, sensor):
    sensor.rate = 500
    watch("picamera", size="64x48", max_fps=1)
    wait_for(lambda: sensor.captures > 60)
    assert sensor.copies < sensor.captures / 3


def test_a_stalled_pi_camera_is_flushed_and_opened_again(watch, sensor):
    watched = watch("picamera", size="64x48", timeout=0.05).keep_taking()
    watched.wait_frames()
    sensor.stalled = True
    assert "check its cable" in watched.wait_down()
    sensor.stalled = False
    watched.wait_frames()


def test_pi_camera_problems_name_their_fix(watch, sensor, monkeypatch):
    assert "libcamera finds 1" in watch("picamera:1", retry=False).wait_down()
    assert "RGB888" in watch("picamera", format="h264", retry=False).wait_down()
    monkeypatch.setitem(sys.modules, "picamera2", None)
    assert "apt install python3-picamera2" in watch("picamera", retry=False).wait_down()


def test_a_picamera2_built_for_another_numpy_names_the_fix(watch, tmp_path, monkeypatch):
    (tmp_path / "picamera2.py").write_text("raise ValueError('numpy.dtype size changed')")
    monkeypatch.syspath_prepend(tmp_path)
    assert 'pip install "numpy==1.24.*"' in watch("picamera", retry=False).wait_down()


def test_retries_on_a_busy_pi_camera_leave_no_descriptor_open(sensor):
    sensor.acquired, before = True, psutil.Process().num_fds()
    for _ in range(50):
        with pytest.raises(SourceError, match="other program"):
            next(open_source(Source(url="picamera"), None))
    assert psutil.Process().num_fds() < before + 25  # other tests' threads may open a few


@pytest.mark.parametrize(
    ("modes", "settings", "mode", "size"),
    [
        (picamera2.MODULE_2, {}, (1920, 1080), (1280, 720)),
        (picamera2.MODULE_3, {}, (1536, 864), (1280, 720)),
        (picamera2.MODULE_2, {"view": "full"}, (1640, 1232), (1280, 960)),
        (picamera2.MODULE_3, {"view": "full"}, (2304, 1296), (1280, 720)),
        (picamera2.MODULE_2, {"view": "full", "size": "1920x1080"}, (3280, 2464), (1920, 1080)),
        ({}, {"view": "full"}, None, (1280, 720)),
    ],
)
def test_the_whole_sensor_is_used_only_when_asked_for(watch, sensor, modes, settings, mode, size):
    sensor.modes = modes
    picture = watch("picamera", retry=False, **settings).manager.take().picture
    assert (sensor.mode, (picture.width, picture.height)) == (mode, size)


def test_doctor_recommends_the_full_view_until_one_is_chosen(sensor):
    def advised(**settings):
        wait_for(lambda: not sensor.acquired)
        findings = list(checks.source("door", Source(url="picamera", size="64x48", **settings)))
        assert all(finding.ok for finding in findings)
        return "`view: full`" in findings[-1].detail

    assert [advised(), advised(view="full"), advised(view="auto")] == [True, False, False]


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ({}, {"AfMode": 2}),
        ({"LensPosition": 0}, {"AfMode": 0, "LensPosition": 0.0}),
        ({"AfMode": "auto", "NoiseReductionMode": "Off"}, {"AfMode": 1, "NoiseReductionMode": 0}),
        ({"AeEnable": "off", "AnalogueGain": "2"}, {"AeEnable": False, "AnalogueGain": 2.0}),
        ({"FrameDurationLimits": ["33333", 1e5]}, {"FrameDurationLimits": (33333, 100_000)}),
        ({"ScalerCrop": [0, 0, 640, 480]}, {"ScalerCrop": (0, 0, 640, 480)}),
    ],
)
def test_controls_reach_the_camera_and_it_focuses_by_itself(watch, sensor, given, sent):
    assert watch("picamera", size="64x48", controls=given, retry=False).manager.take()
    assert sensor.controls.items() >= sent.items()


@pytest.mark.parametrize(
    ("controls", "reason"),
    [
        ({"AnalogGain": 2}, "did you mean `AnalogueGain`"),
        ({"AfMode": "sharp"}, "takes Manual, Auto, Continuous"),
        ({"AnalogueGain": "high"}, "takes values from 1.0 to 16.0"),
    ],
)
def test_a_wrong_control_is_named(watch, sensor, controls, reason):
    assert reason in watch("picamera", controls=controls, retry=False).wait_down()


class Webcam:
    """cv2.VideoCapture on a camera with YUYV and MJPG, unplugged after five frames."""

    def __init__(self, device, api, formats=("YUYV", "MJPG")):
        assert api == cv2.CAP_V4L2
        self.formats = {cv2.VideoWriter.fourcc(*name): name for name in formats}
        self.sent = 0
        self.properties = {
            cv2.CAP_PROP_FOURCC: next(iter(self.formats)),
            cv2.CAP_PROP_FRAME_WIDTH: 640,
            cv2.CAP_PROP_FRAME_HEIGHT: 480,
            cv2.CAP_PROP_CONVERT_RGB: 1,
        }

    def isOpened(self):
        return True

    def get(self, key):
        return float(self.properties[key])

    def set(self, key, value):
        if key != cv2.CAP_PROP_FOURCC or value in self.formats:
            self.properties[key] = value

    def read(self):
        self.sent += 1
        if self.sent > 5:
            return False, None
        fourcc, width, height, converting = self.properties.values()
        assert not converting
        pixels = numbered(self.sent, (width, height))
        if self.formats[fourcc] == "MJPG":
            return True, cv2.imencode(".jpg", pixels)[1].reshape(1, -1)
        if self.formats[fourcc] == "Y16 ":
            return True, 29_000 + pixels[..., 0].astype(np.uint16)
        return True, np.dstack([pixels[..., 0], np.full((height, width), 128, np.uint8)])

    def release(self):
        pass


@pytest.fixture
def webcam(monkeypatch):
    monkeypatch.setattr(v4l2.cv2, "VideoCapture", Webcam)
    return "/dev/null"


@pytest.mark.parametrize("layout", [None, "yuyv", "mjpeg", "MJPG"])
def test_a_webcam_takes_a_size_and_a_format(watch, webcam, layout):
    watched = watch(webcam, size="192x96", format=layout, retry=False)
    last = watched.drain()[-1]
    assert (last.picture.width, last.picture.height, number_of(last.picture)) == (192, 96, 5)
    assert "check its cable" in watched.wait_down()


@pytest.mark.parametrize(
    ("settings", "offered", "taken"),
    [
        ({}, ["YUYV", "MJPG"], "YUYV"),
        ({"size": "1280x720"}, ["YUYV", "MJPG"], "MJPG"),
        ({"size": "1280x720"}, ["YUYV"], "YUYV"),
        ({"format": "y16"}, ["YUYV", "Y16 "], "Y16 "),
        ({"size": "1280x720", "format": "yuyv"}, ["YUYV", "MJPG"], "YUYV"),
    ],
)
def test_the_format_is_the_users_or_else_one_that_fits_usb_2(monkeypatch, settings, offered, taken):
    camera = Webcam("", cv2.CAP_V4L2, offered)
    monkeypatch.setattr(v4l2.cv2, "VideoCapture", lambda *_: camera)
    assert number_of(next(open_source(Source(url="/dev/null", **settings), None)).decode()) == 1
    assert camera.formats[camera.properties[cv2.CAP_PROP_FOURCC]] == taken


def test_a_format_that_the_webcam_lacks_is_refused(watch, webcam):
    assert "has no format `h264`" in watch(webcam, format="h264", retry=False).wait_down()


def test_what_is_no_camera_is_refused_quietly(watch, capfd):
    assert "there is no such camera" in watch("9999", retry=False).wait_down()
    assert "it is not a camera" in watch("/dev/null", retry=False).wait_down()
    assert capfd.readouterr().err == ""


def test_a_raw_sensor_is_refused_with_what_to_do(watch, monkeypatch):
    monkeypatch.setattr(v4l2.cv2, "VideoCapture", lambda *given: Webcam(*given, ["RG10"]))
    assert "nvarguscamerasrc" in watch("/dev/null", retry=False).wait_down()
