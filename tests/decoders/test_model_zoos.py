"""The models of Hailo's and Rockchip's zoos are right, refused truthfully, or flagged.

Each has the shapes of the published model, and made-up values that are spread as its own are.
"""

import numpy as np
import pytest

from backends.contract import Spec
from decoders.evidence import HeadError
from decoders.geometry import place
from decoders.heads import recognise
from decoders.results import Thresholds
from decoders.tensors import softmax
from tests.decoders.decoded import assumed
from tests.decoders.synthetic import Chip, Network, assert_same, decode_slowly, sigmoid

STRIDES = (8, 16, 32)


def noise(mean, spread, *shape):
    return np.random.default_rng(sum(shape)).normal(mean, spread, shape)


class Zoo:
    """A model on a chip that takes plain pixels. `axes` is the layout of its maps."""

    def __init__(self, size, trial, axes="hwc", names=(), **metadata):
        self.size, self.axes = size, axes
        trial = self.laid_out(trial)
        specs = [
            Spec(array.shape, "float32", axes if array.ndim == 3 else None, name=name)
            for array, name in zip(trial, names or [""] * len(trial), strict=True)
        ]
        if "labels" in metadata:
            metadata["names"] = [f"c{index}" for index in range(metadata.pop("labels"))]
        input = Spec((*size, 3), "uint8", "hwc")
        self.decoder, self.facts = recognise(input, specs, trial, metadata)
        self.guessed = assumed(self.decoder)

    def laid_out(self, arrays):
        planar = self.axes == "chw"
        arrays = [a.transpose(2, 0, 1) if planar and a.ndim == 3 else a for a in arrays]
        return [np.ascontiguousarray(array, np.float32) for array in arrays]

    def decode(self, arrays):
        whole = place(self.size, self.size, "stretch")
        return self.decoder.decode(self.laid_out(arrays), whole, Thresholds(iou=0.5))


def maps(*kinds, side=320):
    """For each stride, a map of each (mean, spread, channels)."""
    return [noise(*kind[:2], side // s, side // s, kind[2]) for s in STRIDES for kind in kinds]


def assert_unsupported(*arguments, **metadata):
    with pytest.raises(HeadError, match="not supported") as refusal:
        Zoo(*arguments, **metadata)
    assert "`head" not in str(refusal.value)


@pytest.mark.parametrize("form", ["hwc", "chw", "tables"])
@pytest.mark.parametrize("logits", [False, True])
def test_scrfd(form, logits):
    def outputs(face):
        arrays = maps((-5, 0.5, 2), (2, 0.5, 8), (0, 1, 20))
        if face:  # the second anchor of row 3, column 5, at stride 16
            arrays[3][3, 5, 1], arrays[4][3, 5, 4:] = 2, (1, 2, 3, 4)
            arrays[5][3, 5, 10:] = np.arange(10) / 4
        arrays[::3] = [a if logits else sigmoid(a) for a in arrays[::3]]
        return [a.reshape(-1, a.shape[2] // 2) if form == "tables" else a for a in arrays]

    model = Zoo((320, 320), outputs(False), "chw" if form == "chw" else "hwc")
    found = model.decode(outputs(True))
    assert (model.decoder.task, model.decoder.names, model.guessed) == ("pose", ["face"], "")
    np.testing.assert_allclose(found.boxes, [[64, 16, 128, 112]])
    np.testing.assert_allclose(found.scores, [sigmoid(2)], atol=1e-6)
    np.testing.assert_allclose(
        found.keypoints[0, :, :2], np.arange(10).reshape(5, 2) * 4 + (80, 48)
    )


@pytest.mark.parametrize("labels", [{}, {"labels": 1}])
def test_retinaface(labels):
    arrays = maps((0, 1, 8), (0, 0.5, 4), (0, 1, 20))
    for scores in arrays[1::3]:
        scores += (3, -3, 3, -3)  # the background and a face, for each of two anchors
    assert_unsupported((320, 320), arrays, **labels)
    tables = [noise(0, 1, 4200, 4), softmax(noise((3, -3), 1, 4200, 2)), noise(0, 1, 4200, 10)]
    assert_unsupported((320, 320), tables, **labels)


def check_cut(family, cut, axes, **metadata):
    """`cut` turns the maps of one of our made-up networks into the zoo's outputs."""
    network = Network(family, 0, classes=1 if "pose" in family else 80, size=(128, 192))
    network.strides, network.baked = STRIDES, axes == "chw"  # Rockchip includes the sigmoid
    network.anchors = [[10, 13, 16, 30, 33, 23], [30, 61, 62, 45, 59, 119]]
    network.anchors.append([116, 90, 156, 198, 373, 326])
    network.baked &= family not in ("v8-pose", "v8-obb")
    chip = Chip(network, "float32", "hwc")
    model = Zoo(network.size, cut(chip.empty), axes, **metadata)
    expected = decode_slowly(network, chip.rounded(chip.scene))
    assert len(expected) > 3
    assert_same(network, model.decode(cut(chip.scene)), expected)
    return model


def test_hailos_yolov5_seg():
    model = check_cut("v5-segment", lambda maps: list(maps.values())[::-1], "hwc")
    assert "`anchors`" in model.guessed


def test_rockchips_yolov5_seg():
    def cut(maps):
        parts = []
        for stride in STRIDES:
            values = maps[stride, "joined"]
            values = values.reshape(*values.shape[:2], 3, -1)
            parts += [p.reshape(*p.shape[:2], -1) for p in (values[..., :85], values[..., 85:])]
        return [*parts, maps[4, "prototypes"]]

    check_cut("v5-segment", cut, "chw")


def test_rockchips_yolov8_seg():
    def cut(maps):
        parts = []
        for stride in STRIDES:
            boxes, scores, extras = (maps[stride, role] for role in ("boxes", "scores", "extras"))
            parts += [boxes, scores, scores.sum(-1, keepdims=True).clip(0, 1), extras]
        return [*parts, maps[4, "prototypes"]]

    assert not check_cut("v8-segment", cut, "chw").guessed


def joined(maps):
    return [np.dstack([maps[stride, "boxes"], maps[stride, "scores"]]) for stride in STRIDES]


def test_rockchips_yolov8_pose():
    def cut(maps):
        tables = []
        for stride in STRIDES:
            raw = maps[stride, "extras"].reshape(*maps[stride, "extras"].shape[:2], 17, 3)
            corners = np.dstack(np.indices(raw.shape[:2])[::-1])[:, :, None]
            points = [(raw[..., :2] * 2 + corners) * stride, sigmoid(raw[..., 2:])]
            tables.append(np.concatenate(points, -1).reshape(-1, 17, 3))
        return [*joined(maps), np.concatenate(tables).transpose(2, 0, 1)]  # 17x3xN, laid out

    assert not check_cut("v8-pose", cut, "chw").guessed


def test_rockchips_yolov8_obb():
    def cut(maps):
        angles = np.concatenate([maps[stride, "extras"].ravel() for stride in STRIDES])
        return [*joined(maps), sigmoid(angles)[None]]

    assert not check_cut("v8-obb", cut, "chw").guessed


def test_rockchips_yolov7_is_flagged_until_it_has_anchors():
    def cut(maps):
        return list(maps.values())

    assert "`anchors`" in check_cut("v5", cut, "chw").guessed
    trial = [sigmoid(array - 6) for array in maps((0, 1, 255))]
    assert not Zoo((320, 320), trial, anchors=[[12, 16, 19, 36, 40, 28]] * 3).guessed


@pytest.mark.parametrize(
    ("classes", "metadata", "offset"),
    [(81, {}, 0), (81, {"labels": 80}, 0), (80, {"labels": 80}, 8), (81, {"cell_offset": 0.5}, 8)],
)
def test_damo_yolo_measures_from_a_cells_corner_and_yolov6_from_its_middle(
    classes, metadata, offset
):
    arrays = maps((0, 1, 68), (0.005, 0.001, classes))
    model = Zoo((320, 320), arrays, **metadata)
    arrays[2][3, 5], arrays[3][3, 5, 7] = np.tile(np.eye(17)[2] * 50, 4), 0.9
    found = model.decode(arrays)
    np.testing.assert_allclose(found.boxes, [np.add([48, 16, 112, 80], offset)], atol=1e-3)
    assert model.decoder.classes == metadata.get("labels", classes)
    assert ("`cell_offset`" in model.guessed) == ("cell_offset" not in metadata)


def test_an_embedding_is_refused_if_it_shows_and_else_flagged():
    vector = noise(0, 1, 512)
    assert_unsupported((112, 112), [vector / np.linalg.norm(vector)])
    assert "no embedding" in Zoo((112, 112), [vector]).guessed
    assert "no embedding" in Zoo((256, 128), [vector.clip(0)]).guessed  # OSNet ends in a ReLU
    assert not Zoo((224, 224), [softmax(vector)]).guessed


def test_person_attributes_are_flagged_until_they_are_independent():
    logits = np.full(35, -4.0)
    logits[:7] = 3.9
    assert "`scores`" in Zoo((224, 224), [logits], labels=35).guessed
    for scores in (logits, sigmoid(logits)):
        model = Zoo((224, 224), [scores], labels=35, scores="independent")
        found = model.decode([scores])
        assert (found.class_ids.tolist(), model.guessed) == (list(range(7)), "")
        np.testing.assert_allclose(found.scores, 0.98, atol=1e-3)


@pytest.mark.parametrize(
    ("size", "output"),
    [
        ((75, 300), noise(0, 8, 5, 19, 11)),
        ((24, 94), noise(-20, 15, 68, 18)),
        ((48, 320), softmax(noise(0, 2, 40, 6625) + np.eye(1, 6625) * 20)),
    ],
    ids=["hailos-lprnet", "rockchips-lprnet", "pp-ocr"],
)
def test_text_readers(size, output):
    assert_unsupported(size, [output])


def test_heat_maps_are_refused_if_they_show_and_else_flagged():
    assert_unsupported((256, 192), [noise(0.005, 0.005, 64, 48, 17)])
    for labels in ({}, {"labels": 17}):  # MSPN's reach 255
        assert "`task`" in Zoo((256, 192), [noise(1, 1, 64, 48, 17)], **labels).guessed


def test_scdepth_gives_metres_only_when_told():
    logits = [noise(-2, 0.5, 256, 320, 1)]
    with pytest.raises(HeadError, match="`depth_values: scdepth`"):
        Zoo((256, 320), logits, task="depth")
    with pytest.raises(HeadError, match="negative values, which are no metres"):
        Zoo((256, 320), logits, task="depth", depth_values="metres")
    assert "`depth_values`" in Zoo((256, 320), [-logits[0]], task="depth").guessed
    depth = Zoo((256, 320), logits, task="depth", depth_values="scdepth").decode(logits)
    np.testing.assert_allclose(depth.metres, 1 / (10 * sigmoid(logits[0][..., 0]) + 0.009), 1e-5)


@pytest.mark.parametrize(
    ("columns", "labels", "spare", "classes", "found_as"),
    [(4, 3, 3, 3, 2), (4, 3, 0, 3, 1), (91, 80, 0, 91, 2), (91, 90, 0, 91, 2)],
)
def test_rf_detr(columns, labels, spare, classes, found_as):
    boxes, logits = sigmoid(noise(-0.5, 1, 300, 4)), noise(-6, 1, 300, columns)
    logits[:, spare] -= 4
    model = Zoo((384, 384), [boxes, logits], names=["dets", "labels"], labels=labels)
    boxes[9], logits[9, 2] = (0.5, 0.5, 0.25, 0.5), 3
    found = model.decode([boxes, logits])
    assert (model.decoder.classes, found.class_ids.tolist()) == (classes, [found_as])
    np.testing.assert_allclose(found.boxes, [[144, 96, 240, 288]])
    assert model.decoder.preparation["mean"] == (0.485, 0.456, 0.406)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (2, 0, 3, 1)], ids=["tf1", "tf2"])
@pytest.mark.parametrize("trial_count", [0, 10])
def test_tensorflows_ssd_has_y_first_and_leftovers_past_its_count(order, trial_count):
    boxes = np.tile([0.1, 0.2, 0.5, 0.8], (10, 1))

    def outputs(score, count):
        arrays = boxes, np.arange(10) + 17, np.full(10, score), np.array([count])
        return [arrays[index] * (count > 0) for index in order]

    model = Zoo((300, 300), outputs(0.1, trial_count))
    found = model.decode(outputs(0.9, 2))
    assert (model.facts["head"].value, found.class_ids.tolist()) == ("ssd", [17, 18])
    np.testing.assert_allclose(found.boxes[0], [60, 30, 240, 150], atol=1e-3)


def test_an_ssd_without_its_post_processing():
    assert_unsupported((300, 300), [noise(0, 1, 1917, 4), noise(-6, 1, 1917, 91)])


@pytest.mark.parametrize("labels", [{}, {"labels": 1}])
def test_a_detector_with_one_grid_is_no_segmenter(labels):
    values = noise(0, 0.5, 12, 12, 5, 6)
    values[..., 4] -= 7
    with pytest.raises(HeadError, match="`head: darknet`"):
        Zoo((192, 192), [values.reshape(12, 12, 30)], **labels)
