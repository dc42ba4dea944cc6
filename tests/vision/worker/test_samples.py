"""A sample's labels are in YOLO's form for the model's task."""

from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from agent.vision.sources.frames import BgrPicture
from agent.vision.worker.samples import take_sample
from decoders.results import Classes, Detections, Mask

BOX = Detections(np.array([[200.0, 100, 600, 300]]), np.array([0.6]), np.array([1]))
CORNERS = {(0.1, 0.1), (0.3, 0.1), (0.3, 0.3), (0.1, 0.3)}


def sample(result, whole_size=False):
    frame = SimpleNamespace(picture=BgrPicture(np.zeros((1000, 2000, 3), np.uint8)))
    model = SimpleNamespace(labels=["cat", "dog"])
    return take_sample(SimpleNamespace(frame=frame, result=result, model=model), whole_size)


def corners(result):
    ((_, *numbers),) = sample(result).labels
    return set(map(tuple, np.reshape(numbers, (-1, 2)).round(2).tolist()))


def test_each_task_has_its_form():
    assert sample(BOX).labels == [[1, 0.2, 0.2, 0.2, 0.2]]
    assert corners(replace(BOX, obb=np.array([[400, 200, 200, 400, np.pi / 2]]))) == CORNERS
    for patch in np.ones((100, 200), bool), np.zeros((0, 0), bool):
        assert corners(replace(BOX, masks=np.array([Mask(patch, 100, 50, (500, 1000))]))) == CORNERS
    posed = sample(replace(BOX, keypoints=np.array([[[400, 100, 0.9], [9, 9, 0.1]]])))
    assert (posed.labels[0][5:], posed.keypoints) == ([0.2, 0.1, 2, 0, 0, 0], 2)
    classified = sample(Classes(np.array([0.5, 0.4]), np.array([1, 0])))
    assert (classified.top_class, classified.uncertainty) == ("dog", 0.9)


@pytest.mark.parametrize(("whole_size", "width"), [(True, 2000), (False, 960)])
def test_a_picture_is_reduced_unless_whole_ones_are_allowed(whole_size, width):
    jpeg = np.frombuffer(sample(BOX, whole_size).jpeg, np.uint8)
    assert cv2.imdecode(jpeg, cv2.IMREAD_COLOR).shape[1] == width
