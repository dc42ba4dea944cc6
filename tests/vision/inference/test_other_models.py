"""Real DEIM and YuNet files, as their makers left them, give other software's results."""

import contextlib

import cv2
import numpy as np

from agent.vision.inference.loading import load_best
from agent.vision.sources.frames import BgrPicture
from decoders.results import Thresholds


def picture(kit, number):
    return cv2.imread(str(kit / f"coco/images/{number:012}.jpg"))


def infer(folder, pixels, **thresholds):
    with contextlib.closing(load_best(folder)) as model:
        found = model.lanes[0].infer(BgrPicture(pixels), Thresholds(**thresholds))
        return found, [model.labels[class_id] for class_id in found.class_ids.tolist()]


def test_deim_with_its_second_input(kit):
    import onnxruntime

    (file,), pixels = (kit / "other-models/deimv2-atto").glob("*.onnx"), picture(kit, 785)
    batch = cv2.dnn.blobFromImage(pixels, 1 / 255, (320, 320), swapRB=True)
    inputs = {"images": batch, "orig_target_sizes": np.array([pixels.shape[1::-1]])}
    labels, boxes, scores = onnxruntime.InferenceSession(file).run(None, inputs)
    found, _ = infer(file.parent, pixels)
    assert found.class_ids[0] == labels[0, 0]
    np.testing.assert_allclose(found.boxes[0], boxes[0, 0], atol=1)
    np.testing.assert_allclose(found.scores[0], scores[0, 0], atol=0.01)


def test_yunet_gives_what_opencv_does(kit):
    (file,) = (kit / "other-models/yunet").glob("*.onnx")
    pixels = np.ascontiguousarray(picture(kit, 785)[:320, 240:560])
    _, faces = cv2.FaceDetectorYN.create(str(file), "", (320, 320), 0.5).detect(pixels)
    found, labels = infer(file.parent, pixels, conf=0.5)
    assert labels == ["face"] * len(faces)
    corners = np.hstack([faces[:, :2], faces[:, :2] + faces[:, 2:4]])
    np.testing.assert_allclose(found.boxes, corners, atol=0.01)
    np.testing.assert_allclose(found.keypoints[..., :2].reshape(-1, 10), faces[:, 4:14], atol=0.01)
    np.testing.assert_allclose(found.scores, faces[:, 14], atol=1e-4)
