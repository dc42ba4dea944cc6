"""A HEF on HailoRT's InferModel API, the only one that serves both the Hailo-8 and the 10H."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from backends.contract import Array, BackendError, NoRoomError, Options, Spec
from backends.hailo import device, hef, library, nms
from backends.shapes import CHANNEL_COUNTS, only_input

SLOTS = 3  # one frame being prepared, one on the chip and one being decoded
TIMEOUT_MS = 10_000
COCO_CLASSES = 80
COCO_POSE_DEPTHS = {64, 1, 51}  # box, one class, and 17 keypoints
YUV_ORDERS = ("YUY2", "NV12", "NV21", "I420")
BY_CLASS_ORDERS = ("HAILO_NMS_BY_CLASS", "HAILO_NMS")


class Output(NamedTuple):
    buffer: Spec  # as HailoRT fills it
    nms_classes: int = 0

    @property
    def spec(self) -> Spec:
        return self.buffer._replace(shape=(nms.MAX_ROWS, 6)) if self.nms_classes else self.buffer


class Session:
    def __init__(self, file: Path, options: Options) -> None:
        hef.check(file)
        self.slots: list[Slot] = []
        self._file, self._version, self._options = file, _version(file), options
        self._thresholds: Options | None = options
        self._model: Any = None
        settings = options.settings
        with device.lock.exclusive():
            self._claim = device.acquire(
                self, settings.get("device_id"), bool(settings.get("shared"))
            )
            failure = self._load()
            if isinstance(failure, NoRoomError) and self._free_closed_models():
                failure = self._load()
            if failure:
                self._leave()
                raise failure

    def close(self) -> None:
        with device.lock.exclusive():
            self._leave()

    def _leave(self) -> None:
        if self in self._claim.sessions:
            self._unload()
            self.slots = []
            device.release(self, self._claim)

    def _free_closed_models(self) -> bool:
        """Free closed models by emptying the chip, and then load the open ones again."""
        others: list[Session] = [each for each in self._claim.sessions if each is not self]
        if self._claim.loads == len(others) or any(_version(s._file) != s._version for s in others):
            return False
        for session in self._claim.sessions:
            session._unload()
        self._claim.release()
        for session in others:
            if failure := session._load():
                session._unload(f"the model could not be loaded again: {failure}")
        return True

    def _load(self) -> BackendError | None:
        """Load the model. It returns a failure, as a traceback would keep HailoRT's objects."""
        try:
            outputs = self._configure()
            if not self.slots:
                self._allocate(outputs)
            turn = threading.Lock()
            for slot in self.slots:
                slot.bind(self._model, turn)
            return None
        except BackendError as error:
            return type(error)(str(error))
        except Exception as error:  # its raw errors share no base class with the others
            if not self._thresholds or library.status(error) != library.INVALID_ARGUMENT:
                return _explain(error, self._claim, self._options)
        # An NMS that runs on the chip takes no thresholds, and nothing else tells it apart.
        self._thresholds = None
        return self._load()

    def _configure(self) -> list[Output]:
        hailo, model = self._claim.hailo, self._claim.create_model(str(self._file))
        model.set_batch_size(1)  # the burst that it runs before another model's turn
        self.input = _input(hailo, model.input(only_input(model.input_names)))
        # The HEF lists its outputs in the compiler's order, as `output_names` has not always.
        outputs = [
            _output(hailo, model.output(info.name), info, self._thresholds)
            for info in model.hef.get_output_vstream_infos()
        ]
        self._model = self._claim.configure(model)
        return outputs

    def _allocate(self, outputs: Sequence[Output]) -> None:
        self.outputs = [output.spec for output in outputs]
        self.metadata = _metadata(outputs)
        wanted = self._options.settings.get("slots") or SLOTS
        count = max(1, min(wanted, self._model.get_async_queue_size()))
        self.slots = [Slot(self.input, outputs) for _ in range(count)]

    def _unload(self, reason: str = "the model is closed") -> None:
        # HailoRT crashes if these are released in another order.
        if self._model is not None:
            self._model.__exit__(None, None, None)
        for slot in self.slots:
            slot.unbind(reason)
        self._model = None


class Slot:
    def __init__(self, input: Spec, outputs: Sequence[Output]) -> None:
        self.input = np.zeros(input.shape, input.dtype)
        self._results: list[Array] = []
        self._rows: list[nms.Rows] = []
        self._inputs, self._outputs = {input.name: self.input}, {}
        for spec, nms_classes in outputs:
            self._outputs[spec.name] = result = np.zeros(spec.shape, spec.dtype)
            if nms_classes:
                self._rows.append(nms.Rows(result, nms_classes, *input.shape[:2]))
                result = self._rows[-1].array
            self._results.append(result)
        self._failure: BaseException | None = None

    def bind(self, model: Any, turn: threading.Lock) -> None:
        self._model, self._turn = model, turn
        self._bindings = [model.create_bindings(self._inputs, self._outputs)]

    def unbind(self, reason: str) -> None:
        self._model, self._bindings, self._why_unbound = None, [], reason

    def run(self) -> Sequence[Array]:
        with device.lock.shared():
            failure = self._infer()
        if failure:
            raise failure  # with no traceback into HailoRT, whose objects must go at `close`
        for rows in self._rows:
            rows.unpack()
        return self._results

    def _infer(self) -> BackendError | None:
        if self._model is None:
            return BackendError(self._why_unbound)
        try:
            # One at a time: the first submission starts a thread, with no lock and no GIL.
            with self._turn:
                self._model.wait_for_async_ready(TIMEOUT_MS)
                job = self._model.run_async(self._bindings, self._finished)
            job.wait(TIMEOUT_MS)
        except Exception as error:
            return library.explain_submission(error)
        # On a Hailo-8, `wait` returns as if all were well.
        return library.explain("run a frame", self._failure) if self._failure else None

    def _finished(self, completion_info: Any) -> None:  # HailoRT passes it by this name
        self._failure = completion_info.exception


def _version(file: Path) -> tuple[int, int, int] | None:
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _input(hailo: Any, stream: Any) -> Spec:
    shape, order = (*stream.shape, 1)[:3], stream.format.order.name
    if order in YUV_ORDERS or len(shape) != 3 or shape[2] not in CHANNEL_COUNTS:
        raise BackendError(
            f"input {stream.name} is {order} {stream.shape}; compile the model for RGB pictures"
        )
    stream.set_format_type(hailo.FormatType.UINT8)
    return Spec(shape, "uint8", "hwc", name=stream.name)


def _output(hailo: Any, stream: Any, info: Any, thresholds: Options | None) -> Output:
    if stream.is_nms:
        if stream.format.order.name not in BY_CLASS_ORDERS:
            raise BackendError(
                f"output {stream.name} is {stream.format.order.name}, which is not supported; "
                "for masks, use a YOLOv8 or YOLO11 segmentation model"
            )
        stream.set_format_type(hailo.FormatType.FLOAT32)
        if thresholds:
            stream.set_nms_score_threshold(thresholds.conf)
            stream.set_nms_iou_threshold(thresholds.iou)
        buffer = Spec(tuple(stream.shape), "float32", name=stream.name)
        return Output(buffer, info.nms_shape.number_of_classes)
    shape, dtype = tuple(stream.shape), stream.format.type.name.lower()
    spec = Spec(shape, "float32", "hwc" if len(shape) == 3 else None, name=stream.name)
    if len(shape) < 3 and "argmax" in stream.name.rpartition("/")[2]:
        return Output(spec._replace(dtype=dtype))  # class ids; the stated scale is its input's
    scales = stream.quant_infos
    if dtype in ("uint8", "uint16") and len(scales) == 1 and scales[0].qp_scale:
        return Output(spec._replace(dtype=dtype, scale=scales[0].qp_scale, zero=scales[0].qp_zp))
    stream.set_format_type(hailo.FormatType.FLOAT32)  # only HailoRT knows scales by channel
    return Output(spec)


def _metadata(outputs: Sequence[Output]) -> dict[str, Any]:
    metadata: dict[str, Any] = {}
    if classes := max(output.nms_classes for output in outputs):
        metadata.update(head="rows", nc=classes)
    # A HEF holds no class names. In the Model Zoo, 80 classes are COCO's.
    depths = [spec.shape[-1] if spec.axes else nms_classes for spec, nms_classes in outputs]
    if COCO_CLASSES in depths:
        metadata["names"] = "coco"
    elif set(depths) == COCO_POSE_DEPTHS:
        metadata["names"] = ["person"]
    return metadata


def _explain(error: Exception, claim: device.Claim, options: Options) -> BackendError:
    code = library.status(error)
    if code not in (library.OTHER_CHIP, library.INVALID_HEF):
        return library.explain("load it", error)
    chip = claim.architecture() or "this chip"
    cause = f"was compiled for {options.metadata.get('hailo_arch') or 'another chip'}"
    if code == library.INVALID_HEF:  # which is all that 4.20 says of a file for another chip
        cause = "is damaged, too new for this HailoRT, or compiled for another chip"
    return BackendError(f"the file {cause}; use one compiled for {chip}")
