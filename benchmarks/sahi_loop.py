"""SAHI on the same slices as `tiles: auto`. This runs in SAHI's own venv.

python sahi_loop.py MODEL PICTURE...
"""

import json
import sys
import time

from sahi import AutoDetectionModel
from sahi.predict import get_sliced_prediction
from sahi.slicing import get_slice_bboxes

SLICES = {
    "slice_width": 640,
    "slice_height": 640,
    "overlap_width_ratio": 1 / 6,
    "overlap_height_ratio": 0.208,
}

file, *pictures = sys.argv[1:]
model = AutoDetectionModel.from_pretrained(
    "ultralytics", model_path=file, confidence_threshold=0.25, device="cpu"
)
get_sliced_prediction(pictures[0], model, verbose=0, **SLICES)
started, cpu = time.monotonic(), time.process_time()
for picture in pictures:
    get_sliced_prediction(picture, model, verbose=0, **SLICES)
spent = time.monotonic() - started, time.process_time() - cpu
print(json.dumps([*spent, len(get_slice_bboxes(2160, 3840, **SLICES))]))
