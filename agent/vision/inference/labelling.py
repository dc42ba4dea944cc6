"""Fitting a list of labels to a model's classes, whose numbering need not be the list's."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from agent.errors import ModelError
from agent.models.metadata.labels import Labels, by_index
from agent.models.metadata.merge import Metadata
from decoders import BOX_TASKS
from decoders.evidence import Assumption, Decoder
from decoders.geometry import Placement
from decoders.objects import merge_classes
from decoders.results import Detections, Result, Thresholds
from decoders.tensors import Outputs

UNCOUNTED_CLASSES = 256  # numbered labels for a head that does not show how many it has
BACKGROUNDS = ("background", "???", "n/a", "bg", "dummy", "none", "no object", "unlabeled")
# COCO's 80 classes have ids from 1 to 90.
COCO_IDS = [n for n in range(1, 91) if n not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]
LED_BY_BACKGROUND = {"classify": 1001, "semantic": 21}  # TensorFlow's ImageNet, and Pascal VOC


class Labelling(NamedTuple):
    labels: Labels
    assumptions: list[Assumption]


def labels_for(file: Path, metadata: Metadata, decoder: Decoder) -> Labelling:
    names = metadata.values.get("names") or decoder.names
    if decoder.task == "depth":
        return Labelling(Labels(names), [])
    if not names:
        count = decoder.classes or max(decoder.least_classes, UNCOUNTED_CLASSES)
        return Labelling(Labels(map(str, range(count))), [])
    assumptions: list[Assumption] = []
    if decoder.classes:
        fitted = _fit(names, decoder.classes, decoder.task)
    else:
        fitted, assumptions = _fit_uncounted(names, decoder)
    if len(fitted) != (decoder.classes or len(fitted)) or len(fitted) < decoder.least_classes:
        count_text = max(decoder.classes or 0, decoder.least_classes)
        raise ModelError(
            f"{file} has {'' if count_text == decoder.classes else 'at least '}{count_text} "
            f"classes, but {metadata.sources['names']} names {len(names)}; use the labels that "
            "it was trained with"
            + (", or add `first_class: 1`" if decoder.may_count_from_1 else "")
        )
    if decoder.may_count_from_1 and fitted == names and not _is_background(names[0]):
        assumptions.append(Assumption.about("first_class", f"`{names[0]}` is its class 0", 0, 1))
    return Labelling(Labels(fitted), assumptions)


def _fit(names: Sequence[str], classes: int, task: str) -> Sequence[str]:
    if len(names) == classes:
        return names
    if 89 <= classes <= 91 and (by_id := _by_coco_id(names)):
        return by_id if classes == 91 else by_id[1 : classes + 1]
    if len(names) == classes + 1 and _is_background(names[0]):
        return names[1:]
    if len(names) == classes + 1 and _is_background(names[-1]):
        return names[:-1]
    if len(names) + 1 == classes == LED_BY_BACKGROUND.get(task) and not _is_background(names[0]):
        return ["background", *names]
    return names


def _fit_uncounted(
    names: Sequence[str], decoder: Decoder
) -> tuple[Sequence[str], list[Assumption]]:
    """Fit labels to a head whose outputs do not show how many classes it has."""
    if decoder.task not in BOX_TASKS:
        return names, []
    by_id = _by_coco_id(names)
    if decoder.is_tensorflows:  # which has no class for the background, and keeps COCO's gaps
        if by_id and len(names) < len(by_id) - 1:
            text = "it numbers its classes by COCO's 90 ids"
            return by_id[1:], [Assumption.about("nc", text, 90, len(COCO_IDS))]
        return names[_is_background(names[0]) :], []
    if by_id and len(names) < decoder.least_classes <= len(by_id):
        text = "it numbers its classes by COCO's 91 ids"
        return by_id, [Assumption(text, [{"nc": 91}, {"nc": len(COCO_IDS), "first_class": 1}])]
    if _is_background(names[0]) and len(names) > decoder.least_classes:
        text = f"`{names[0]}` is its class 0"
        return names, [Assumption.about("nc", text, len(names), len(names) - 1)]
    return names, []


def _by_coco_id(names: Sequence[str]) -> Sequence[str]:
    """Return a label for each id from 0 to 90, if these are one of COCO's usual lists."""
    names = names[_is_background(names[0]) :]
    if [name.lower() for name in names[:2]] != ["person", "bicycle"]:
        return ()
    if len(names) == len(COCO_IDS):
        return by_index(dict(zip(COCO_IDS, names, strict=True)))
    return ["0", *names[:90]] if len(names) in (90, 91) else ()


def _is_background(label: str) -> bool:
    return label.lower().replace("_", " ").strip() in BACKGROUNDS


def with_merged_classes(decoder: Decoder, labels: Sequence[str]) -> Decoder:
    """Return a decoder whose NMS treats classes that share a label as one class."""
    firsts: dict[str, int] = {}
    groups = np.array([firsts.setdefault(label, index) for index, label in enumerate(labels)])
    if len(firsts) == len(labels) or decoder.task not in BOX_TASKS:
        return decoder

    def decode(outputs: Outputs, placement: Placement, wanted: Thresholds) -> Result:
        found = decoder.decode(outputs, placement, wanted)
        return merge_classes(found, groups, wanted.iou) if isinstance(found, Detections) else found

    return replace(decoder, decode=decode)
