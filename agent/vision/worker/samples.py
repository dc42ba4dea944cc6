"""A frame with what the model found in it, as an example for training and calibration."""

from collections.abc import Iterator

import cv2
import numpy as np

from agent.protocol import ipc
from agent.protocol.messages import MAX_SAMPLE_BYTES, THUMBNAIL_SIZE
from agent.vision.drawing.snapshots import small_jpeg
from agent.vision.pipeline.outcome import Outcome
from backends.contract import Array
from decoders.results import Classes, Detections, Mask, Result

QUALITIES = (92, 75, 50, 20)  # the first that fits is used
VISIBLE = 0.5  # of a keypoint


def take_sample(outcome: Outcome, whole_size: bool) -> ipc.Sample:
    picture, result, names = outcome.frame.picture, outcome.result, outcome.model.labels
    pixels = picture.bgr()
    jpeg = _whole_jpeg(pixels) if whole_size else None
    labels, points = [], None
    if isinstance(result, Detections):
        rows = _label_rows(result, np.array([picture.width, picture.height]))
        labels = [
            [n, *row.round(5).tolist()]
            for n, row in zip(result.class_ids.tolist(), rows, strict=True)
        ]
        points = None if result.keypoints is None else result.keypoints.shape[1]
    return ipc.Sample(
        jpeg=jpeg or small_jpeg(pixels),
        whole_size=jpeg is not None,
        thumbnail=thumbnail(pixels).tobytes(),
        uncertainty=round(uncertainty(result), 3),
        names=list(names) if isinstance(result, Detections) else [],
        labels=labels,
        keypoints=points,
        top_class=names[result.class_ids[0]]
        if isinstance(result, Classes) and len(result.scores)
        else None,
    )


def thumbnail(pixels: Array) -> Array:
    small = cv2.resize(pixels, THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)
    return cv2.cvtColor(small, cv2.COLOR_BGR2GRAY)


def uncertainty(result: Result | None) -> float:
    """Rate from 0 to 1 how near a score is to a half, or the second class to the first."""
    if isinstance(result, Detections):
        return float((1 - np.abs(2 * result.scores - 1)).max(initial=0))
    if isinstance(result, Classes) and len(result.scores):
        return float(np.clip(1 - result.scores[0] + result.scores[1:2].sum(), 0, 1))
    return 0


def _whole_jpeg(pixels: Array) -> bytes | None:
    attempts = (cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, q])[1] for q in QUALITIES)
    return next((jpeg.tobytes() for jpeg in attempts if len(jpeg) <= MAX_SAMPLE_BYTES), None)


def _label_rows(found: Detections, size: Array) -> Iterator[Array]:
    """Yield the numbers that follow the class on each line of a YOLO label file."""
    for row, box in enumerate(found.boxes):
        (left, top), (right, bottom) = corners = (box.reshape(2, 2) / size).clip(0, 1)
        numbers = [corners.mean(axis=0), corners[1] - corners[0]]
        if found.obb is not None:
            x, y, width, height, radians = found.obb[row].tolist()
            numbers = [cv2.boxPoints(((x, y), (width, height), np.degrees(radians))) / size]
        elif found.masks is not None:
            whole_box = np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
            outline = _outline(found.masks[row])
            numbers = [outline if len(outline) > 2 else whole_box]
        numbers = [part.clip(0, 1) for part in numbers]
        if found.keypoints is not None:
            points = found.keypoints[row]
            marked = np.column_stack([(points[:, :2] / size).clip(0, 1), np.full(len(points), 2)])
            numbers.append(marked * (points[:, 2:] >= VISIBLE))
        yield np.concatenate([part.ravel() for part in numbers], dtype=np.float64)


def _outline(mask: Mask) -> Array:
    """Outline the mask's largest part, as the label format holds only one."""
    if not mask.patch.any():
        return np.empty((0, 2))
    parts, _ = cv2.findContours(
        mask.patch.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
    )
    points = cv2.approxPolyDP(max(parts, key=cv2.contourArea), 1, True)[:, 0]
    return np.asarray((points + np.array([mask.left, mask.top]) + 0.5) / mask.grid[::-1])
