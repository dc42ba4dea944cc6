"""Writing known answers: what a model finds in some pictures, or what their label files say."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from agent.config.textfiles import read_text
from agent.errors import AgentError, SettingsError
from agent.vision.checks.answers import Answer, Prediction, ask, cells, mean_depths
from agent.vision.checks.comparison import compare
from agent.vision.checks.known_answers.cases import (
    FILE,
    MAX_PICTURES,
    Case,
    Cases,
    exchange_red_and_blue,
)
from agent.vision.inference.model import Model
from agent.vision.sources.inputs.images import list_pictures, read_picture
from agent.workbench.accuracy.dataset import spread
from agent.workbench.accuracy.yolo import label_file, read_labels, read_yolo, sampled_set

MAX_SIDE = 1280
IGNORED_CLASS = 255  # in class maps, by custom


def record(sources: Sequence[Path], folder: Path, model: Model | None, poses: bool = False) -> None:
    """Record a model's answers. With no model, read label files, as keypoints if `poses`."""
    originals = [file for source in sources for file in _pictures(source)]
    if len(originals) > MAX_PICTURES:
        raise SettingsError(
            f"--canary names {len(originals)} pictures; give {MAX_PICTURES} at most"
        )
    folder.mkdir(parents=True, exist_ok=True)
    cases = []
    for number, original in enumerate(originals):
        file = _store(original, folder / str(number))
        if model:
            picture = read_picture(file)  # as devices will see it
            answer, swapped = ask(model, picture), ask(model, exchange_red_and_blue(picture))
        else:
            answer, swapped = _from_label_file(original, poses), None
        origin = original.name.encode(errors="replace").decode()[:60]
        cases.append(Case(picture=file.name, origin=origin, answer=answer, swapped=swapped))
    if not any(miss for case in cases for miss in compare(case.answer, Answer())):
        finder = f"{model.file} finds" if model else "the label files hold"
        raise AgentError(
            f"{finder} nothing clear in the --canary pictures, so a blind model would pass; "
            "use pictures that plainly show what it is for"
        )
    (folder / FILE).write_text(Cases(cases=cases).model_dump_json(by_alias=True, exclude_none=True))


def _pictures(source: Path) -> list[Path]:
    """List the pictures. From samples, take what a bundle holds, and prefer labelled ones."""
    if not (data := sampled_set(source)):
        return list_pictures(source)
    labels = read_yolo(data, "val").pictures
    return spread([file for file in labels if labels[file]] or list(labels), MAX_PICTURES)


def _store(original: Path, stem: Path) -> Path:
    """Save a picture small and upright, without the place and time that a camera wrote in it."""
    pixels = read_picture(original).bgr()
    if (shrink := MAX_SIDE / max(pixels.shape)) < 1:
        size = [max(1, round(side * shrink)) for side in pixels.shape[1::-1]]
        pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    encoded = {suffix: cv2.imencode(suffix, pixels)[1].tobytes() for suffix in (".png", ".jpg")}
    file = stem.with_suffix(min(encoded, key=lambda suffix: len(encoded[suffix])))
    file.write_bytes(encoded[file.suffix])
    return file


def _from_label_file(picture: Path, poses: bool) -> Answer:
    text_file = label_file(picture)
    if (map_file := picture.with_suffix(".npy")).exists():
        return _from_map(map_file)
    if not text_file.exists():
        raise AgentError(
            f"the model cannot run on this machine, and {picture} has no label file; "
            f"give --reference MODEL, such as the ONNX file it was made from, or write {text_file}"
        )
    text = read_text(text_file).strip()
    if text and "\n" not in text and (text.isdecimal() or any(map(str.isalpha, text.split()[0]))):
        return Answer(predictions=[Prediction(label=int(text) if text.isdecimal() else text)])
    boxes = [(found.class_id, *found.box) for found in read_labels(picture, {}, poses)]
    return Answer(
        predictions=[Prediction(label=n, box=(x, y, x + w, y + h)) for n, x, y, w, h in boxes]
    )


def _from_map(file: Path) -> Answer:
    with contextlib.suppress(OSError, ValueError, EOFError, AttributeError):
        values = np.load(file)
        if values.ndim == 2 and values.size and values.dtype.kind == "f":
            return Answer(metres=mean_depths(values))
        if values.ndim == 2 and values.size and values.dtype.kind in "iu":
            return Answer(classes=[None if n == IGNORED_CLASS else n for n in cells(values)])
    raise AgentError(f"{file} must hold rows of class numbers as integers, or of metres as floats")
