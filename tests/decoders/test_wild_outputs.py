"""Whatever a chip writes, the result is valid JSON within the limit, from bounded work."""

import json

import numpy as np
import pytest

from agent.models.metadata.labels import Labels
from agent.protocol.messages import MAX_BODY_BYTES
from agent.vision.drawing.results import draw
from agent.vision.pipeline.result_json import render
from decoders import nms, objects
from decoders.geometry import place
from decoders.heads import recognise
from decoders.results import Thresholds
from tests.decoders import decoded
from tests.decoders.synthetic import FAMILIES, Chip, Network

LABELS = Labels(map(str, range(65_536)))
MAPS = {
    "classify": ((7,), {}),
    "class map": (decoded.SIZE, {"task": "semantic"}),
    "semantic": ((5, 16, 24), {}),
    "one class": ((1, 16, 24), {"task": "semantic"}),
    "depth": ((1, 32, 48), {"task": "depth"}),
    "inverse depth": ((1, *decoded.SIZE), {"task": "depth", "depth_values": "scdepth"}),
    "attributes": ((7,), {"scores": "independent"}),
}


def wild(outputs):
    chance = np.random.default_rng(0)
    for value in (np.nan, np.inf, -np.inf, 0, 1, 3e38):
        yield [np.full_like(array, value) for array in outputs]
    for share in (0.02, 0.5):
        odd = [chance.choice(np.float32([np.nan, np.inf, -np.inf, 3e38]), a.shape) for a in outputs]
        pairs = zip(outputs, odd, strict=True)
        yield [np.where(chance.random(a.shape) < share, other, a) for a, other in pairs]
    yield [chance.uniform(0.5, 1, array.shape).astype(np.float32) for array in outputs]
    yield [chance.integers(2**32, size=a.shape, dtype=np.uint32).view(np.float32) for a in outputs]


def refuse(constant):
    raise AssertionError(f"{constant} is not JSON")


def check(decoder, size, outputs):
    for arrays in wild(outputs):
        with np.errstate(all="ignore"):
            result = decoder.decode(arrays, place((45, 80), size, "letterbox"), Thresholds())
        body = render(result, LABELS, MAX_BODY_BYTES)
        assert len(body) <= MAX_BODY_BYTES
        for item in json.loads(body, parse_constant=refuse).get("detections", ()):
            assert 0 < item["score"] <= 1
            assert all(0 <= side <= 80 for side in item["box"])
        draw(np.zeros((45, 80, 3), np.uint8), result, LABELS)


@pytest.mark.parametrize("family", FAMILIES)
def test_raw_heads(family):
    network = Network(family, 0, classes=3, size=(64, 128))
    chip = Chip(network, "float32", "hwc")
    check(chip.recognise(network.metadata())[0], network.size, chip.raw(chip.scene))


@pytest.mark.parametrize("name", decoded.HEADS)
def test_decoded_heads(name):
    trial, scene = (decoded.floats(decoded.HEADS[name][0](objects)) for objects in (0, 1))
    check(recognise(decoded.INPUT, decoded.specs(trial), trial, {})[0], decoded.SIZE, scene)


@pytest.mark.parametrize("name", MAPS)
def test_maps_and_classes(name):
    shape, metadata = MAPS[name]
    trial = [np.random.default_rng(0).normal(0, 2, shape).astype(np.float32)]
    check(recognise(decoded.INPUT, decoded.specs(trial), trial, metadata)[0], decoded.SIZE, trial)


@pytest.mark.parametrize("family", ["v8", "v8-obb", "26-end2end", "darknet"])
def test_when_everything_fires_few_candidates_reach_nms(family, monkeypatch):
    def spy(method):
        return lambda boxes, *rest: counts.append(len(boxes)) or method(boxes, *rest)

    network, counts = Network(family, 0, 8, (640, 640), (8, 16, 32), baked=False), [0]
    for name in ("suppress", "suppress_rotated"):
        monkeypatch.setattr(nms, name, spy(getattr(nms, name)))
    chip = Chip(network, "float32", "chw")
    firing = {key: network.chance.uniform(1, 2, a.shape) for key, a in chip.scene.items()}
    assert 0 < len(chip.decode(chip.recognise(network.metadata())[0], firing)) <= 300
    assert max(counts) == (0 if "end2end" in family else objects.MAX_CANDIDATES)
