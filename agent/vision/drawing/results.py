"""Drawing a result of any task on its picture."""

import colorsys
import itertools
from collections.abc import Sequence

import cv2
import numpy as np

from backends.contract import Array
from decoders.geometry import rotated_corners
from decoders.masks import resample
from decoders.results import Classes, Depth, Detections, Mask, Regions, Result

Colour = tuple[int, int, int]  # BGR
FONT = cv2.FONT_HERSHEY_SIMPLEX
DARK, LIGHT = (20, 20, 20), (240, 240, 240)
TINT = 0.45
VISIBLE = 0.5
GOLDEN_RATIO = 0.618  # steps of it around the hue circle keep neighbouring classes far apart
# Chains through COCO's 17 points: the head, the arms, the legs and the trunk.
SKELETON = ((3, 1, 0, 2, 4), (9, 7, 5, 6, 8, 10), (15, 13, 11, 12, 14, 16), (5, 11), (6, 12))


def draw(canvas: Array, result: Result, labels: Sequence[str]) -> None:
    """Draw on a BGR picture of the frame's size, in place."""
    if isinstance(result, Detections):
        _draw_detections(canvas, result, labels)
    elif isinstance(result, Classes):
        _draw_legend(canvas, result.class_ids, result.scores, labels)
    elif isinstance(result, Regions):
        for class_id in result.class_ids.tolist():
            _tint(canvas, result.mask(class_id), _colour(class_id))
        _draw_legend(canvas, result.class_ids, result.fractions, labels)
    else:
        _draw_depth(canvas, result)


def caption(canvas: Array, text: str) -> None:
    """Write in the bottom left corner."""
    _write(canvas, text.encode("ascii", "replace").decode(), 0, canvas.shape[0], LIGHT)


def _draw_detections(canvas: Array, found: Detections, labels: Sequence[str]) -> None:
    weakest_first = list(enumerate(found.class_ids.tolist()))[::-1]
    if found.obb is not None:
        outlines = rotated_corners(found.obb)
    else:
        outlines = found.boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
    outlines = np.rint(outlines.clip(-1e5, 1e5)).astype(np.int32, order="C")
    for row, class_id in weakest_first:
        if found.masks is not None:
            _tint(canvas, found.masks[row], _colour(class_id))
        cv2.polylines(canvas, [outlines[row]], True, _colour(class_id), _pen(canvas), cv2.LINE_AA)
        if found.keypoints is not None:
            _draw_keypoints(canvas, found.keypoints[row], _colour(class_id))
    for row, class_id in weakest_first:
        track = found.track_ids[row] if found.track_ids is not None else 0
        text = f"{_name(labels, class_id)}{f' #{track}' if track else ''} {found.scores[row]:.2f}"
        for name, attribute in ({} if found.attributes is None else found.attributes[row]).items():
            said = " ".join(attribute.get("labels", [attribute["label"]])) or "-"
            text += f", {name}: {said if said.isascii() else '?'}"
        x, y = min(outlines[row].tolist(), key=lambda corner: corner[::-1])
        _write(canvas, text, x, y, _colour(class_id))


def _draw_keypoints(canvas: Array, keypoints: Array, colour: Colour) -> None:
    seen = {
        index: (round(x), round(y))
        for index, (x, y, visibility) in enumerate(keypoints.tolist())
        if visibility >= VISIBLE
    }
    pen = _pen(canvas)
    for chain in SKELETON if len(keypoints) == 17 else ():
        for start, end in itertools.pairwise(chain):
            if start in seen and end in seen:
                cv2.line(canvas, seen[start], seen[end], colour, pen, cv2.LINE_AA)
    for point in seen.values():
        cv2.circle(canvas, point, pen + 2, DARK, -1, cv2.LINE_AA)
        cv2.circle(canvas, point, pen + 1, LIGHT, -1, cv2.LINE_AA)


def _draw_legend(canvas: Array, class_ids: Array, shares: Array, labels: Sequence[str]) -> None:
    bottom = 0
    for class_id, share in zip(class_ids.tolist(), shares.tolist(), strict=True):
        text = f"{_name(labels, class_id)} {share:.0%}"
        bottom = _write(canvas, text, 0, bottom, _colour(class_id), below=True)


def _draw_depth(canvas: Array, depth: Depth) -> None:
    near, far = float(depth.metres.min()), float(depth.metres.max())
    nearness = ((far - depth.metres) * (255 / (far - near or 1))).astype(np.uint8)
    colours = cv2.applyColorMap(cv2.resize(nearness, canvas.shape[1::-1]), cv2.COLORMAP_INFERNO)
    canvas[:] = cv2.addWeighted(colours, 0.75, canvas, 0.25, 0)
    _write(canvas, f"{near:.1f} m (bright) to {far:.1f} m (dark)", 0, 0, LIGHT)


def _tint(canvas: Array, mask: Mask, colour: Colour) -> None:
    mask = resample(mask, (canvas.shape[0], canvas.shape[1]))
    window = canvas[mask.top :, mask.left :][: mask.patch.shape[0], : mask.patch.shape[1]]
    if window.size:
        blend = np.column_stack([np.eye(3) * (1 - TINT), np.multiply(colour, TINT)])
        np.copyto(window, cv2.transform(window, blend), where=mask.patch[..., None])


def _write(canvas: Array, text: str, x: int, y: int, colour: Colour, below: bool = False) -> int:
    """Write on a plate above (x, y), moved to stay in the picture. Returns the plate's bottom."""
    pen = _pen(canvas)
    scale, weight = 0.25 + 0.12 * pen, (pen + 1) // 2
    (width, height), descent = cv2.getTextSize(text, FONT, scale, weight)
    width, plate = width + 2 * pen, height + descent + 2 * pen
    left = max(0, min(x, canvas.shape[1] - width))
    top = y if below else max(0, min(y, canvas.shape[0]) - plate)
    cv2.rectangle(canvas, (left, top), (left + width, top + plate), colour, -1)
    origin = left + pen, top + pen + height
    cv2.putText(canvas, text, origin, FONT, scale, DARK, weight, cv2.LINE_AA)
    return top + plate


def _name(labels: Sequence[str], class_id: int) -> str:
    label = labels[class_id]
    return label if label.isascii() else f"class {class_id}"  # all that OpenCV 4's font can draw


def _pen(canvas: Array) -> int:
    return max(1, round(int(max(canvas.shape)) / 400))


def _colour(class_id: int) -> Colour:
    red, green, blue = colorsys.hsv_to_rgb((0.3 + class_id * GOLDEN_RATIO) % 1, 0.7, 255)
    return round(blue), round(green), round(red)
