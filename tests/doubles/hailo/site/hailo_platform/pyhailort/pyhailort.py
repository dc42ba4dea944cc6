"""The part of HailoRT's API that InferModel needs, with the real one's traps left in."""

import enum
import json
import math
import os
import queue
import struct
import threading
import time
import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from hailo_platform import _chip
from hailo_platform._chip import BOARD, LINE, RELEASE, live
from hailo_platform._network import Network

FormatType = enum.Enum("FormatType", "AUTO UINT8 UINT16 FLOAT32")
FormatOrder = enum.Enum(
    "FormatOrder", "NHWC FCR NHW NC NV12 HAILO_NMS_WITH_BYTE_MASK HAILO_NMS_BY_CLASS"
)
HailoSchedulingAlgorithm = enum.Enum("HailoSchedulingAlgorithm", "NONE ROUND_ROBIN")


class DeviceArchitectureTypes(enum.IntEnum):
    HAILO8, HAILO8L, HAILO10H = 1, 2, 6

    def __str__(self):
        return self.name


class HailoRTException(Exception): ...


class HailoRTTimeout(HailoRTException): ...


class HailoRTInvalidArgumentException(HailoRTException): ...


class HailoRTInvalidOperationException(HailoRTException): ...


class HailoRTInvalidHEFException(HailoRTException): ...


class HailoRTNotFoundException(HailoRTException): ...


class HailoRTStreamAborted(HailoRTException): ...


class HailoRTNetworkGroupNotActivatedException(HailoRTException): ...


class HailoRTHEFNotCompatibleWithDevice(HailoRTException): ...


class _HailoRTStatusException(HailoRTException if LINE == 5 else Exception):
    """From calls that are not wrapped. Its text is the bare number."""


_CLASSES = {
    2: (HailoRTInvalidArgumentException, "Invalid argument. See hailort.log for more"),
    4: (HailoRTTimeout, "Received a timeout"),
    6: (HailoRTInvalidOperationException, "Invalid operation. See hailort.log for more"),
    26: (HailoRTInvalidHEFException, "Invalid HEF. See hailort.log for more"),
    61: (HailoRTNotFoundException, "Item not found. See hailort.log for more"),
    63: (HailoRTStreamAborted, "Stream was aborted"),
    69: (HailoRTNetworkGroupNotActivatedException, "Network group is not activated"),
    93: (HailoRTHEFNotCompatibleWithDevice, "HEF file is not compatible with device"),
}
_NAMES = {
    8: "INTERNAL_FAILURE",
    13: "OPEN_FILE_FAILURE",
    64: "DRIVER_NOT_INSTALLED",
    73: "DEVICE_IN_USE",
    74: "OUT_OF_PHYSICAL_DEVICES",
    76: "INVALID_DRIVER_VERSION",
    77: "RPC_FAILED",
    81: "OUT_OF_HOST_CMA_MEMORY",
    82: "QUEUE_IS_FULL",
}


def _error(status):
    if status in _CLASSES:
        kind, text = _CLASSES[status]
        return kind(text)
    return HailoRTException(f"libhailort failed with error: {status} (HAILO_{_NAMES[status]})")


def _remote_call(name):
    if not _chip.remote_call(name):
        raise _error(4)  # after 45 s, on a real chip


def _driver_status():
    if BOARD["driver"] is None:
        return 64
    if (BOARD["chip"] == "hailo10h") != (LINE == 5):
        return 74
    return 76 if BOARD["driver"] != BOARD["version"] else 0


class HEF:
    def __init__(self, hef_source):
        if not isinstance(hef_source, str | bytes):
            raise TypeError("incompatible function arguments")
        try:
            data = Path(hef_source).read_bytes() if isinstance(hef_source, str) else hef_source
            (size,) = struct.unpack_from(">I", data, 8)
            self._description = json.loads(data[44 : 44 + size])
        except OSError:
            raise _error(13) from None
        except (ValueError, struct.error):
            raise _error(26) from None
        self._hash, self._payload = data[12:20], data[44 + size :]

    def get_output_vstream_infos(self, name=None):
        infos = [SimpleNamespace(name=output["name"]) for output in self._description["outputs"]]
        if nms := self._description["nms"]:
            infos[0].nms_shape = SimpleNamespace(
                number_of_classes=nms["classes"], max_bboxes_per_class=nms["per_class"]
            )
        return infos


class Control:
    def __init__(self, device):
        self._device = device

    def identify(self):
        self._check()
        architecture = DeviceArchitectureTypes[BOARD["chip"].upper()]
        return SimpleNamespace(device_architecture=architecture, firmware_version=BOARD["version"])

    def get_chip_temperature(self):
        self._check()
        return SimpleNamespace(ts0_temperature=47.04, ts1_temperature=48.51, sample_count=9)

    def _check(self):
        if self._device not in live["devices"]:
            _chip.segfault()
        _remote_call("control")
        if _chip.fault() == "fail":
            raise _error(77)


class Device:
    def __init__(self, device_id=None):
        if status := _driver_status():
            raise _HailoRTStatusException(str(status))
        live["devices"].add(self)

    @property
    def control(self):
        return Control(self)

    def release(self):
        live["devices"].discard(self)


class _VDeviceParams:
    __slots__ = ("device_ids", "group_id", "multi_process_service", "scheduling_algorithm")


class VDevice:
    def __init__(self, params=None, *, device_ids=None):
        params = params or self.create_params()
        if status := _driver_status():
            raise _error(status)
        named = device_ids or params.device_ids
        if named and named != [_chip.DEVICE_ID]:
            raise _error(2)
        shared = params.group_id == "SHARED" and (LINE == 5 or params.multi_process_service)
        if params.multi_process_service and _chip.fault() == "no service":
            raise _error(77)
        self._claim = None if _chip.fault() == "refuse" else _chip.claim(shared)
        if not self._claim:
            raise _error(73 if named else 74)
        algorithm = (self.create_params() if device_ids else params).scheduling_algorithm
        self._scheduled = algorithm is HailoSchedulingAlgorithm.ROUND_ROBIN
        self._ever_configured = {}  # megabytes, which closing a model does not free
        self._pid = os.getpid()
        live["vdevices"].add(self)

    @staticmethod
    def create_params():
        params = _VDeviceParams()
        params.device_ids, params.group_id, params.multi_process_service = [], "UNIQUE", False
        params.scheduling_algorithm = HailoSchedulingAlgorithm[
            "NONE" if LINE == 4 else "ROUND_ROBIN"
        ]
        return params

    def get_physical_devices_ids(self):
        return [_chip.DEVICE_ID]

    def create_infer_model(self, hef_source, name=""):
        if self not in live["vdevices"] or os.getpid() != self._pid:
            raise HailoRTException("this VDevice is not open in this process")
        _remote_call("create_infer_model")
        return InferModel(self, hef_source)

    def release(self):
        if self in live["vdevices"] and (live["models"] or live["configured"]):
            _chip.segfault()
        live["vdevices"].discard(self)
        self._claim.close()


class InferModel:
    class InferStream:
        def __init__(self, infer_stream):
            self._state = infer_stream

        @property
        def name(self):
            return self._state["name"]

        @property
        def shape(self):
            return list(self._state["shape"])

        @property
        def format(self):
            kind = FormatType[self._state.get("asked", self._state["type"]).upper()]
            return SimpleNamespace(type=kind, order=FormatOrder[self._state["order"]])

        @property
        def quant_infos(self):
            return [SimpleNamespace(qp_scale=self._state["scale"], qp_zp=self._state["zero"])]

        @property
        def is_nms(self):
            return "NMS" in self._state["order"]

        def set_format_type(self, type):
            self._state["asked"] = type.name.lower()

        def set_nms_score_threshold(self, threshold):
            self._state.setdefault("thresholds", {})["score"] = threshold

        def set_nms_iou_threshold(self, threshold):
            self._state.setdefault("thresholds", {})["iou"] = threshold

    def __init__(self, infer_model, hef_path):
        self._vdevice, self._source, self._hef = infer_model, hef_path, HEF(hef_path)
        self._description, self._batch_size = self._hef._description, 0
        live["models"].add(self)
        weakref.finalize(self, _chip.remote_call, "the destructor of InferModel")

    @property
    def hef(self):
        return HEF(self._source)  # the file is read again

    @property
    def input_names(self):
        return [stream["name"] for stream in self._description["inputs"]]

    @property
    def output_names(self):
        names = [stream["name"] for stream in self._description["outputs"]]
        return names if RELEASE >= (4, 23) else sorted(names, reverse=True)

    def input(self, name=""):
        return self._stream(self._description["inputs"], name)

    def output(self, name=""):
        return self._stream(self._description["outputs"], name)

    def set_batch_size(self, batch_size):
        self._batch_size = batch_size

    def configure(self):
        _remote_call("configure")
        if self._description["arch"] not in _chip.RUNS[BOARD["chip"]]:
            raise _error(93 if RELEASE > (4, 20, 0) else 26)
        if BOARD["configure_status"]:
            raise _error(BOARD["configure_status"])
        for stream in self._description["outputs"]:
            if "thresholds" in stream and "NMS" not in stream["order"]:
                raise _error(6)
        held = self._vdevice._ever_configured
        place = self._hef._hash if LINE == 4 else object()  # only 4.x knows a file again
        wanted = held | {place: self._description.get("megabytes", 1)}
        if len(wanted) > (32 if LINE == 4 else 8):
            raise _error(6)
        if sum(wanted.values()) > BOARD["free_mb"]:
            raise _error(81)
        held.update(wanted)
        if self._description.get("nms_on_chip") and "thresholds" in self.output()._state:
            raise _error(2)  # there is no operation on the host to give them to
        pipeline = _Pipeline(self._hef, self._vdevice._scheduled, self._batch_size)
        return ConfiguredInferModel(pipeline, self)

    def _stream(self, streams, name):
        found = [stream for stream in streams if name in ("", stream["name"])]
        if len(found) != 1:
            raise _error(61 if name else 6)
        return self.InferStream(found[0])


class AsyncInferCompletionInfo:
    def __init__(self, exception):
        self._exception = exception

    @property
    def exception(self):
        return self._exception


class AsyncInferJob:
    def __init__(self, job):
        self._job = job

    def wait(self, timeout_ms):
        if not self._job.done.wait(timeout_ms / 1000):
            raise _error(4)
        if self._job.status and LINE == 5:  # on a Hailo-8, only the callback learns of a failure
            raise _error(self._job.status)


class ConfiguredInferModel:
    class Bindings:
        def __init__(self, bindings, input_names, output_names, nms_infos):
            self._buffers = bindings
            live["bindings"].add(self)

    def __init__(self, configured_infer_model, infer_model):
        self._pipeline, self._model = configured_infer_model, infer_model

    def __exit__(self, exc_type, exc_value, traceback):
        if self._pipeline:
            self._pipeline.stop()
            _chip.remote_call("the destructor of ConfiguredInferModel")
        self._pipeline = None

    def create_bindings(self, input_buffers=None, output_buffers=None):
        buffers = {**(input_buffers or {}), **(output_buffers or {})}
        for name, buffer in buffers.items():
            if name not in self._model.input_names + self._model.output_names:
                raise _error(61)
            if not buffer.flags.c_contiguous:
                raise HailoRTException("Buffer must be C_CONTIGUOUS")
            if not buffer.flags.writeable:
                raise ValueError("array is not writeable")
        return self.Bindings(buffers, None, None, None)

    def get_async_queue_size(self):
        return BOARD["queue"]

    def wait_for_async_ready(self, timeout_ms=1000, frames_count=1):
        self._pipeline.wait_for_room(timeout_ms / 1000, frames_count)

    def run_async(self, bindings, callback=None):
        (frame,) = bindings
        return AsyncInferJob(self._pipeline.submit(frame._buffers, callback))


class _Pipeline:
    """The native side of a configured model. Any error stops it for good."""

    def __init__(self, hef, scheduled, batch_size):
        self.name = hef._description["inputs"][0]["name"].partition("/")[0]
        self.batch_size = batch_size
        self._description, self._scheduled = hef._description, scheduled
        self._network = Network(hef._description, hef._payload)
        self._jobs, self._room = queue.SimpleQueue(), threading.Condition()
        self.in_flight, self._dead = 0, False
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()
        live["configured"].add(self)

    def stop(self):
        self._dead = True
        self._jobs.put(None)
        self._thread.join()
        live["configured"].discard(self)

    def wait_for_room(self, seconds, frames):
        with self._room:
            if not self._room.wait_for(lambda: self.in_flight + frames <= BOARD["queue"], seconds):
                raise _error(4)

    def submit(self, buffers, callback):
        with self._room:
            if status := self._refusal(buffers):
                self._dead = True
                raise _error(status)
            self.in_flight += 1
            job = SimpleNamespace(buffers=buffers, callback=callback, done=threading.Event())
            replay_ms = self._description["replay_ms"]
            job.end = _chip.timeline.book(replay_ms / 1000) if replay_ms else 0
            self._jobs.put(job)
            return job

    def _refusal(self, buffers):
        if self._dead:
            return 63
        if not self._scheduled:
            return 69
        if self.in_flight >= BOARD["queue"]:
            return 82
        for stream in self._description["inputs"] + self._description["outputs"]:
            size = math.prod(stream["shape"]) * _dtype(stream).itemsize
            given = buffers[stream["name"]].nbytes if stream["name"] in buffers else 0
            if size != given or (BOARD["needs_numpy_1"] and np.__version__ >= "2"):
                return 6
        return 0

    def _work(self):
        while job := self._jobs.get():
            job.status = self._execute(job)
            with self._room:
                self.in_flight -= 1
                self._room.notify_all()
            try:
                if job.callback:
                    error = _error(job.status) if job.status else None
                    job.callback(completion_info=AsyncInferCompletionInfo(error))
            except BaseException:
                os.abort()
            job.buffers = job.callback = None
            job.done.set()

    def _execute(self, job):
        while (fault := _chip.fault(self.name)) == "hang" and not self._dead:
            _chip.scheduler.leave(self)
            time.sleep(0.05)
        if fault == "crash":
            _chip.segfault()
        if self._dead or fault == "fail":
            _chip.scheduler.leave(self)
            status, self._dead = 63 if self._dead else 77, True
            return status
        source, outputs = self._description["inputs"][0], self._description["outputs"]
        with _chip.scheduler.turn(self):
            picture = _view(job.buffers, source).reshape(source["shape"])
            results = self._network.run(picture, outputs[0].get("thresholds", {}))
        time.sleep(max(0, job.end - time.monotonic()))
        for stream, result in zip(outputs, results, strict=True):
            if stream.get("argmax"):  # whose scale is its input's, and means nothing
                result = result.argmax(-1)
            elif _dtype(stream) == np.float32 and stream["scale"]:
                result = (result.astype(np.float32) - stream["zero"]) * stream["scale"]
            np.copyto(_view(job.buffers, stream), result.reshape(-1), "unsafe")
        return 0


def _dtype(stream):
    return np.dtype(stream.get("asked", stream["type"]))


def _view(buffers, stream):
    """Only the bytes of a buffer count, whatever its shape and type."""
    return buffers[stream["name"]].reshape(-1).view(_dtype(stream))
