"""Drawing a source's zones, lines, ignore-areas and crop, so that users can check their set-up."""

import cv2
import numpy as np

from agent.config.sources import Source
from backends.contract import Array

Colour = tuple[int, int, int]  # BGR
ZONE, LINE, IGNORED = (90, 220, 60), (255, 80, 255), (130, 130, 130)
CROP = (255, 255, 255)
FONT = cv2.FONT_HERSHEY_SIMPLEX
TINT = 0.25


def overlay(canvas: Array, source: Source) -> None:
    """Draw on a BGR picture, in place."""
    height, width = canvas.shape[:2]
    to_pixels = np.array([width - 1, height - 1])
    pen = max(1, round(max(width, height) / 500))
    areas = [(f"ignore: {name}", zone, IGNORED) for name, zone in source.ignore.items()]
    areas += [(name, zone, ZONE) for name, zone in source.zones.items()]
    for name, zone, colour in areas:
        corners = np.rint(zone.polygon * to_pixels).astype(np.int32)
        filled = cv2.fillPoly(canvas.copy(), [corners], colour)
        cv2.addWeighted(filled, TINT, canvas, 1 - TINT, 0, canvas)
        cv2.polylines(canvas, [corners], True, colour, pen, cv2.LINE_AA)
        _write(canvas, name, complex(*corners.mean(axis=0)), colour, pen)
    if source.crop:
        first, last = np.rint(np.reshape(source.crop, (2, 2)) * to_pixels).astype(int).tolist()
        cv2.rectangle(canvas, first, last, CROP, pen)
    for name, line in source.lines.items():
        start, end = (complex(*point * to_pixels) for point in line.points)
        cv2.line(canvas, _pixel(start), _pixel(end), LINE, pen, cv2.LINE_AA)
        middle = (start + end) / 2
        inward = 1j * (end - start) / (abs(end - start) or 1) * 20 * pen
        tail, tip = _pixel(middle), _pixel(middle + inward)
        cv2.arrowedLine(canvas, tail, tip, LINE, pen, cv2.LINE_AA, tipLength=0.35)
        _write(canvas, "in", middle + 1.5 * inward, LINE, pen)
        _write(canvas, name, (3 * start + end) / 4, LINE, pen)


def _write(canvas: Array, text: str, centre: complex, colour: Colour, pen: int) -> None:
    """Write on a dark plate, moved as far as it takes to stay in the picture."""
    scale, weight = 0.2 + 0.2 * pen, (pen + 1) // 2
    (width, height), below = cv2.getTextSize(text, FONT, scale, weight)
    x = max(0, min(round(centre.real - width / 2), canvas.shape[1] - width))
    y = max(height, min(round(centre.imag + height / 2), canvas.shape[0] - below))
    cv2.rectangle(canvas, (x - pen, y - height - pen), (x + width + pen, y + below), (30,) * 3, -1)
    cv2.putText(canvas, text, (x, y), FONT, scale, colour, weight, cv2.LINE_AA)


def _pixel(point: complex) -> tuple[int, int]:
    return round(point.real), round(point.imag)
