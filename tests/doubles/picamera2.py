"""A strict double of Picamera2: it raises wherever the real library would fail or hang."""

import concurrent.futures
import enum
import os
import time
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np

RED, GREEN, BLUE = 200, 100, 30  # what every sensor here sees
_IN_MEMORY = {
    "RGB888": (BLUE, GREEN, RED),
    "BGR888": (RED, GREEN, BLUE),
    "XRGB8888": (BLUE, GREEN, RED, 255),
    "XBGR8888": (RED, GREEN, BLUE, 255),
}
# Each mode's size, and the part of the sensor that it sees.
MODULE_2 = {
    (640, 480): (1000, 752, 1280, 960),
    (1640, 1232): (0, 0, 3280, 2464),
    (1920, 1080): (680, 692, 1920, 1080),
    (3280, 2464): (0, 0, 3280, 2464),
}
MODULE_3 = {
    (1536, 864): (768, 432, 3072, 1728),
    (2304, 1296): (0, 0, 4608, 2592),
    (4608, 2592): (0, 0, 4608, 2592),
}
CONTROLS = {
    "AeEnable": (False, True, None),
    "AnalogueGain": (1.0, 16.0, None),
    "FrameDurationLimits": (8333, 220535845, None),
    "NoiseReductionMode": (0, 4, 0),
    "ScalerCrop": ((0, 0, 64, 64), (0, 0, 4608, 2592), (0, 0, 4608, 2592)),
}
FOCUS_CONTROLS = {"AfMode": (0, 2, 0), "LensPosition": (0.0, 32.0, 1.0)}
libcamera = SimpleNamespace(
    controls=SimpleNamespace(
        AfModeEnum=enum.IntEnum("AfModeEnum", "Manual Auto Continuous", start=0),
        draft=SimpleNamespace(
            NoiseReductionModeEnum=enum.IntEnum("Enum", "Off Fast HighQuality", start=0)
        ),
    )
)


@dataclass
class Sensor:
    modes: dict = field(default_factory=MODULE_3.copy)
    mode: tuple | None = None  # in use, as are `controls`
    controls: dict = field(default_factory=dict)
    rate: float = 100
    stalled: bool = False
    acquired: bool = False
    captures: int = 0
    copies: int = 0
    misuses: list = field(default_factory=list)  # kept too, since a reader survives an exception

    def require(self, condition, misuse):
        if not condition:
            self.misuses.append(misuse)
            raise AssertionError(misuse)


sensors = []


class Picamera2:
    @staticmethod
    def global_camera_info():
        return [{"Model": "imx708", "Num": number} for number in range(len(sensors))]

    def __init__(self, camera_num=0):
        self._sensor, self.is_open = sensors[camera_num], False
        self.notifyme_r, self.notifyme_w = os.pipe()
        self.notifymeread = os.fdopen(self.notifyme_r, "rb")
        if self._sensor.acquired:
            raise RuntimeError("Camera __init__ sequence did not complete.")
        self._sensor.acquired = self.is_open = True
        self._config, self._started, self._job_pending, self._held = None, False, False, 0

    @property
    def camera_controls(self):
        return CONTROLS | (FOCUS_CONTROLS if self._sensor.modes == MODULE_3 else {})

    @property
    def sensor_modes(self):
        self._sensor.require(not self._started, "listing the modes configures the camera")
        modes = self._sensor.modes.items()
        raw = [{"size": size, "bit_depth": 10, "crop_limits": crop} for size, crop in modes]
        return raw or [{"format": "MJPEG"}]

    def create_video_configuration(self, main=None, *, buffer_count=6, controls=None, sensor=None):
        main = {"format": "XBGR8888", "size": (1280, 720), **(main or {})}
        self._sensor.require(set(main) == {"format", "size"}, "unknown key in a stream")
        self._sensor.require(type(main["size"]) is tuple, "size must be a tuple")
        self._sensor.require(main["format"] in _IN_MEMORY, "unknown format")
        main["size"] = tuple(side - side % 2 for side in main["size"])
        controls = {"FrameDurationLimits": (33333, 33333)} | (controls or {})
        return {"main": main, "buffer_count": buffer_count, "controls": controls, "sensor": sensor}

    def configure(self, camera_config):
        self._sensor.require(not self._started, "configured while running")
        for name, value in camera_config["controls"].items():
            self._sensor.require(name in self.camera_controls, "a control is not advertised")
            kinds = {type(v) for v in np.ravel(np.array(value, object))}
            least = np.ravel(np.array(self.camera_controls[name][0], object))[0]
            self._sensor.require(kinds == {type(least)}, "a control has the wrong type")
        width, height = (camera_config["sensor"] or {}).get(
            "output_size", camera_config["main"]["size"]
        )
        large_enough = [(w, h) for w, h in self._sensor.modes if w >= width and h >= height]
        self._sensor.mode = min(
            large_enough,
            key=lambda m: (round(abs(m[0] / m[1] - width / height), 1), m),
            default=None,
        )
        self._config, self._sensor.controls = camera_config, camera_config["controls"]

    def start(self):
        self._sensor.require(self._config, "started without a configuration")
        self._started = True

    def capture_request(self, wait=None):
        self._sensor.require(self._started, "capture before start")
        self._sensor.require(type(wait) in (int, float), "a capture could wait for ever")
        self._sensor.require(self._held < self._config["buffer_count"], "no buffer left to fill")
        if self._sensor.stalled:
            time.sleep(wait)
            self._job_pending = True
            raise concurrent.futures.TimeoutError
        time.sleep(1 / self._sensor.rate)
        self._sensor.captures += 1
        self._held += 1
        return CompletedRequest(self)

    def cancel_all_and_flush(self):
        self._job_pending = False

    def close(self):
        if not self.is_open:
            return  # and so its pipe stays open
        self.notifymeread.close()
        os.close(self.notifyme_w)
        self._sensor.require(not self._job_pending, "closing hangs behind a capture that timed out")
        self._sensor.require(not self._held, "closed with a request held")
        self._sensor.acquired = self._started = self.is_open = False


class CompletedRequest:
    def __init__(self, camera):
        self._camera, self._sensor, self._released = camera, camera._sensor, False

    def make_array(self, name):
        self._sensor.require(not self._released, "a request was read after its release")
        self._sensor.copies += 1
        stream = self._camera._config[name]
        (width, height), pixel = stream["size"], _IN_MEMORY[stream["format"]]
        return np.full((height, width + 16, len(pixel)), pixel, np.uint8)[:, :width]  # padded rows

    def release(self):
        self._sensor.require(not self._released, "a request was released twice")
        self._released = True
        self._camera._held -= 1
