"""Pictures of what a source sees."""

import cv2
import numpy as np

from agent.config.sources import Source
from agent.vision.drawing.results import draw
from agent.vision.drawing.zones import overlay
from agent.vision.pipeline.outcome import Outcome
from backends.contract import Array

MAX_JPEG_BYTES = 90_000  # a third more in base64, which still fits one message
MAX_SIDE = 960


def annotate(outcome: Outcome, source: Source) -> Array:
    canvas = outcome.frame.picture.bgr().copy()
    overlay(canvas, source)
    if outcome.result is not None:
        draw(canvas, outcome.result, outcome.model.labels)
    return canvas


def small_jpeg(pixels: Array) -> bytes:
    side = min(MAX_SIDE, max(pixels.shape[:2]))
    while True:
        scale = side / max(pixels.shape[:2])
        size = [max(1, round(length * scale)) for length in pixels.shape[1::-1]]
        small = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
        jpeg = np.asarray(cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 75])[1])
        if jpeg.size <= MAX_JPEG_BYTES:
            return jpeg.tobytes()
        side = side * 3 // 4
