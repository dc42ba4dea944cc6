"""Labels fit the classes however the list counts a background or COCO's gaps, or are refused."""

from pathlib import Path

import numpy as np
import pytest

from agent.errors import ModelError
from agent.models.metadata.labels import COCO_LABELS
from agent.models.metadata.merge import validate
from agent.vision.inference.labelling import COCO_IDS, labels_for, with_merged_classes
from decoders.evidence import Decoder
from decoders.results import Detections, Thresholds

COCO_80 = list(COCO_LABELS)
COCO_91 = [dict(zip(COCO_IDS, COCO_80, strict=True)).get(n, "???") for n in range(91)]


def fit(names, classes, task="detect", **decoder):
    metadata = validate({"names": names}, Path("labels.txt"))
    return labels_for(Path("m.onnx"), metadata, Decoder(task, classes, None, **decoder))


@pytest.mark.parametrize("names", [COCO_80, COCO_91, COCO_91[1:]], ids=len)
@pytest.mark.parametrize(("classes", "dog"), [(89, 17), (90, 17), (91, 18)])
def test_a_dog_stays_a_dog_among_cocos_ids(names, classes, dog):
    labels, guesses = fit(names, classes)
    assert (len(labels), labels[dog], guesses) == (classes, "dog", [])


@pytest.mark.parametrize(("names", "guessed"), [(COCO_80, 1), (COCO_91, 0), (COCO_91[1:], 0)])
def test_tensorflows_rows_have_cocos_gaps_and_no_background(names, guessed):
    labels, guesses = fit(names, None, is_tensorflows=True)
    assert (labels[0], labels[17], len(guesses)) == ("person", "dog", guessed)


def test_other_rows_have_cocos_gaps_only_if_the_trial_shows_it():
    assert fit(COCO_80, None, least_classes=80) == (COCO_LABELS, [])
    labels, guesses = fit(COCO_80, None, least_classes=86)
    assert (labels[18], len(guesses)) == ("dog", 1)


def test_a_background_label_goes_only_if_it_has_no_class():
    assert fit(["__background__", "a", "b"], 2).labels == ("a", "b")
    assert fit(["a", "b", "no_object"], 2).labels == ("a", "b")
    assert fit(["background", "a", "b"], 3).labels == ("background", "a", "b")
    labels, (guess,) = fit(["background", "a", "b"], None)
    assert labels[0] == "background" and guess.choices == [{"nc": 3}, {"nc": 2}]


def test_tensorflows_imagenet_has_a_class_before_the_thousand():
    assert fit([f"c{n}" for n in range(1000)], 1001, "classify").labels[1] == "c0"


@pytest.mark.parametrize(
    ("names", "classes", "least"),
    [(["a", "b", "c"], 2, 0), (["a"], 2, 0), (["a", "b"], None, 3), (COCO_80[::-1], 90, 0)],
)
def test_any_other_count_is_refused(names, classes, least):
    with pytest.raises(ModelError, match=rf"{classes or least} classes, but labels\.txt names"):
        fit(names, classes, least_classes=least)


def test_classes_that_share_a_label_are_one_for_nms():
    boxes = np.float32([[0, 0, 10, 10], [0, 0, 10, 11], [0, 0, 11, 10], [20, 20, 30, 30]])
    found = Detections(boxes, np.float32([0.9, 0.8, 0.7, 0.6]), np.array([2, 0, 1, 0]))
    decoder = Decoder("detect", 3, lambda *_: found)
    merged = with_merged_classes(decoder, ["car", "dog", "car"]).decode((), None, Thresholds())
    assert merged.class_ids.tolist() == [2, 1, 0]
    assert with_merged_classes(decoder, ["car", "dog", "bus"]) is decoder


def test_rows_that_showed_no_class_0_may_count_from_1():
    _, (assumption,) = fit(["a", "b"], None, may_count_from_1=True)
    assert assumption.choices == [{"first_class": 0}, {"first_class": 1}]
