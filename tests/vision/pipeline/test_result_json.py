"""A result fits its message: masks get coarser first, and only then do the weakest results go."""

import json

import numpy as np
import pytest
from faster_coco_eval.core import mask as coco

from agent.vision.pipeline.result_json import render
from decoders.masks import run_lengths
from decoders.results import Classes, Depth, Detections, Mask, Regions
from tests.decoders.synthetic import whole

LABELS = ["person", 'a "quoted" \\ 猫']
GRID = (96, 128)


def crowd(count, masks=False):
    chance = np.random.default_rng(0)
    shapes = np.empty(count, object)
    shapes[:] = [Mask(chance.random((40, 40)) < 0.5, index % 80, 8, GRID) for index in range(count)]
    scores, class_ids = np.linspace(0.9, 0.3, count), np.arange(count) % 2
    boxes = chance.uniform(0, 96, (count, 4))
    return Detections(boxes, scores, class_ids, masks=shapes if masks else None)


def rendered(result, limit=1_000_000):
    body = render(result, LABELS, limit)
    assert len(body) <= limit
    return json.loads(body)


def test_every_field_of_a_detection():
    columns = [[1, 2, 3.04, 4]], [0.91237], [1], [7]
    extras = {"keypoints": np.array([[[5, 6, 0.5]]]), "obb": np.array([[2, 3, 2, 2, 0.12345]])}
    (item,) = rendered(Detections(*map(np.array, columns), **extras))["detections"]
    assert item == {
        "class_id": 1,
        "label": LABELS[1],
        "score": 0.9124,
        "box": [1, 2, 3, 4],
        "obb": [2, 3, 2, 2, 0.1235],
        "keypoints": [[5, 6, 0.5]],
        "track_id": 7,
    }
    assert rendered(crowd(0)) == {"detections": []}


def test_run_lengths_are_cocos():
    chance = np.random.default_rng(0)
    for _ in range(300):
        grid = tuple(chance.integers(1, chance.choice([4, 40, 300]), 2).tolist())
        top, left = chance.integers(grid) * chance.integers(2)
        size = [
            chance.choice([room, chance.integers(room + 1)])
            for room in np.subtract(grid, (top, left))
        ]
        mask = Mask(chance.random(size) < chance.choice([0, 0.02, 0.5, 1]), left, top, grid)
        expected = coco.encode(np.asfortranarray(whole(mask), np.uint8))["counts"]
        assert run_lengths(mask) == expected.decode()


def test_a_message_of_exactly_the_limit_is_whole():
    size = len(render(crowd(10), LABELS, 10**6))
    assert rendered(crowd(10), size) == rendered(crowd(10))
    cut = rendered(crowd(10), size - 1)
    assert cut == {"detections": rendered(crowd(10))["detections"][:9], "truncated": True}


def test_masks_are_coarsened_before_any_result_is_dropped():
    found = crowd(30, masks=True)
    everything, steps = rendered(found), []
    assert "truncated" not in everything
    for limit in range(len(render(found, LABELS, 10**6)) - 1, 100, -499):
        message = rendered(found, limit)
        items = message["detections"]
        assert message["truncated"] is True
        assert [i["score"] for i in items] == [i["score"] for i in everything["detections"]][
            : len(items)
        ]
        steps += [(*item["mask"]["size"], len(items) == 30) for item in items[:1]]
    assert list(dict.fromkeys(steps)) == [
        (48, 64, True),
        (24, 32, True),
        (12, 16, True),
        (12, 16, False),
    ]


def test_a_coarser_mask_covers_the_same_part_of_the_frame():
    ids = np.random.default_rng(0).integers(2, size=GRID, dtype=np.uint8)
    ids[:48, :96] = 0
    message = rendered(Regions(ids, np.array([0, 1]), np.array([0.7, 0.3])), 3000)
    first, second = (coco.decode(region["mask"]) for region in message["regions"])
    assert message["truncated"] and first.shape < GRID
    assert first[: len(first) // 2, : first.shape[1] * 3 // 4].all()
    assert (first + second == 1).all()


@pytest.mark.parametrize("shape", [(90, 160), (5, 7)])
def test_depth_is_summed_up_in_nine_rows_of_sixteen(shape):
    metres = np.tile(np.linspace(1, 9, shape[0], dtype=np.float32)[:, None], shape[1])
    depth = rendered(Depth(metres))["depth"]
    assert (depth["min"], depth["median"], depth["max"]) == (1, 5, 9)
    assert np.shape(depth["grid"]) == (9, 16)
    assert depth["grid"][4] == [5] * 16


def test_classes_are_listed_best_first():
    message = rendered(Classes(np.array([0.75, 0.25]), np.array([1, 0])))
    assert message["classes"][1] == {"class_id": 0, "label": "person", "score": 0.25}
