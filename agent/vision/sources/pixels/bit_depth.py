"""Pictures of more than 8 bits, such as a thermal camera's, as the 8 bits that models take."""

import cv2
import numpy as np

from backends.contract import Array

OUTLIERS = 0.1  # percent at each end, such as dead pixels, that do not set the range
SAMPLES = 1 << 16


def to_bgr8(levels: Array, bits: int = 16) -> Array:
    """One that spans most of its range keeps its top bits. Any other is stretched to fill 8."""
    if levels.dtype != np.uint8:
        low, high = _range(levels)
        if levels.dtype == np.uint16 and high - low >= 1 << bits - 1:
            levels = (levels >> bits - 8).astype(np.uint8)
        else:
            above = np.nan_to_num(levels.astype(np.float32), nan=low).clip(low, high) - low
            levels = cv2.convertScaleAbs(above, alpha=255 / (high - low or 1))
    grey = levels.ndim == 2 or levels.shape[2] == 1
    return cv2.cvtColor(levels, cv2.COLOR_GRAY2BGR) if grey else levels


def _range(levels: Array) -> tuple[float, float]:
    step = max(1, int((levels.size / SAMPLES) ** 0.5))
    sample = levels[::step, ::step]
    sample = sample[np.isfinite(sample)]
    low, high = np.percentile(sample, (OUTLIERS, 100 - OUTLIERS)) if sample.size else (0, 0)
    return float(low), float(high)
