"""Drawing the pictures on which two models differ most."""

from pathlib import Path

import cv2
import numpy as np

from agent.errors import AgentError
from agent.vision.checks.comparison import distance
from agent.vision.drawing.results import caption, draw
from agent.vision.sources.inputs.images import read_picture
from agent.workbench.accuracy.predictions import SURE, Predictions

MOST = 12
NOTICEABLE = 0.001  # as when one score moves by 0.03


def save_differences(result: Predictions, reference: Predictions, folder: Path) -> list[Path]:
    """Save the most different pictures first, with the reference's results on the left."""
    distances = {
        file: distance(seen.answer, reference.pictures[file].answer)
        for file, seen in result.pictures.items()
        if file in reference.pictures
    }
    different = [file for file, apart in distances.items() if apart >= NOTICEABLE]
    different.sort(key=lambda file: -distances[file])
    saved = []
    for rank, file in enumerate(different[:MOST], start=1):
        halves = []
        for title, done in ("reference", reference), (result.model.name, result):
            found, canvas = done.pictures[file].found, read_picture(file).bgr().copy()
            draw(canvas, found.select(found.scores >= SURE), done.labels)
            caption(canvas, title)
            halves.append(canvas)
        saved.append(folder / f"{rank:02}-{file.stem}.jpg")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            saved[-1].write_bytes(cv2.imencode(".jpg", np.hstack(halves))[1].tobytes())
        except OSError as error:
            raise AgentError(f"cannot save in {folder}: {error.strerror}") from error
    return saved
