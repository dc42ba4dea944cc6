"""Classes that share a label, that have none, or that are independent."""

import numpy as np

from decoders.results import Classes, Detections
from tests.vision.tracking.test_counting import analyser_for


def watch(analyser, class_ids, start=0):
    """One still object, which has another class in each frame."""
    for frame, class_id in enumerate(class_ids, start):
        found = Detections(np.array([[10.0, 10, 50, 90]]), np.array([0.9]), np.array([class_id]))
        seen = analyser.observe(found, frame / 10, (100, 100))
    return seen


def test_classes_that_share_a_label_vote_together():
    seen = watch(analyser_for(("car", "dog", "car")), [0, 2] * 4 + [1] * 5)
    assert seen.present == {"car": 1}


def test_a_class_beyond_the_labels_is_numbered():
    assert watch(analyser_for(("car",)), [3] * 12).present == {"3": 1}


def test_a_higher_threshold_ends_the_tracks_below_it():
    analyser = analyser_for()
    assert watch(analyser, [0] * 12).present == {"person": 1}
    analyser.use(("person", "dog"), 0.8)
    assert watch(analyser, [0], start=12).present == {"person": 1}
    analyser.use(("person", "dog"), 0.99)
    assert watch(analyser, [0], start=13).present == {}


def test_an_attribute_must_reach_its_own_threshold():
    analyser = analyser_for(("hat", "bag", "coat"), detect={"class_conf": {"bag": 0.8}})
    attributes = Classes(np.array([0.7, 0.6, 0.15]), np.array([1, 0, 2]), independent=True)
    assert analyser.reported(attributes).class_ids.tolist() == [0]
