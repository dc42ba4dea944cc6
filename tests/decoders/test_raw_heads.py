"""Every raw head, in any layout, number type and order, decodes as plain floats do."""

import numpy as np
import pytest

from backends.contract import Spec
from decoders.evidence import HeadError
from decoders.heads import recognise
from decoders.tensors import Tensor
from tests.decoders.synthetic import (
    DTYPES,
    FAMILIES,
    Chip,
    Network,
    assert_same,
    decode_slowly,
    forms,
    sigmoid,
)


def check(chip, metadata):
    """Returns how many objects were compared."""
    decoder, _ = chip.recognise(metadata)
    assert (decoder.task, decoder.classes) == (chip.network.family.task, chip.network.classes)
    expected = decode_slowly(chip.network, chip.rounded(chip.scene))
    assert_same(chip.network, chip.decode(decoder, chip.scene), expected)
    assert len(chip.decode(decoder, chip.empty)) == 0
    return len(expected)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_form_gives_the_slow_decodings_results(family):
    """Each seed also draws a size, a set of strides, a class count and where the sigmoid is."""
    found = 0
    for seed, (dtype, layout) in enumerate(forms()):
        network = Network(family, seed)
        found += check(Chip(network, dtype, layout, says_axes=seed % 3 > 0), network.metadata())
    assert found > 100


@pytest.mark.parametrize("classes", [1, 4, 32, 51, 64])
@pytest.mark.parametrize("family", ["v8", "rockchip", "v8-segment", "v8-pose", "v8-obb", "26"])
def test_colliding_class_counts_are_told_apart_with_no_metadata(family, classes):
    for seed, dtype in enumerate(["float32", "uint8"]):
        network = Network(family, seed, classes, (128, 192), baked=bool(seed))
        assert check(Chip(network, dtype, "chw", says_axes=False), {})


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("logits", [False, True])
def test_the_raw_threshold_loses_no_cell_and_keeps_few_extra(dtype, logits):
    chance = np.random.default_rng(0)
    for _ in range(20):
        real = chance.normal(0, 3, (16, 16, 3)) if logits else chance.random((16, 16, 3))
        scale, zero = 1 / 4096 if dtype == "int32" else 1, 0
        if dtype in ("int8", "uint8", "uint16"):
            scale = np.ptp(real) / 250
            zero = np.iinfo(dtype).min + 1 - round(real.min() / scale)
        raw = (real / scale + zero).astype(dtype)
        tensor = Tensor.of(0, Spec(raw.shape, dtype, "hwc", scale, zero)).part(0, logits=logits)
        exact = (raw.astype(float) - zero) * scale
        best, conf = (sigmoid(exact) if logits else exact).max(-1), chance.random()
        kept = np.zeros((16, 16), bool)
        kept[tensor.cells_above([raw], conf)] = True
        assert kept[best > conf].all()
        assert not kept[best < conf - 0.03].any()


def test_heads_reshaped_to_anchors_by_channels_by_cells():
    """As some NNIE ports of YOLOv5 give them."""
    network = Network("v5", 0, classes=7, size=(128, 192), baked=False)
    chip = Chip(network, "int32", "chw")
    specs = [spec._replace(shape=(3, 12, spec.shape[1] * spec.shape[2])) for spec in chip.specs]
    empty, scene = ([a.reshape(3, 12, -1) for a in chip.raw(m)] for m in (chip.empty, chip.scene))
    decoder, _ = recognise(chip.input, specs, empty, network.metadata())
    chip.raw = lambda maps: scene
    assert_same(
        network, chip.decode(decoder, None), decode_slowly(network, chip.rounded(chip.scene))
    )


def test_facts_say_how_each_was_known():
    _, facts = Chip(Network("26", 0, baked=False), "uint16", "hwc").recognise({"task": "detect"})
    assert {key: tuple(fact) for key, fact in facts.items()} == {
        "head": ("raw", "inferred"),
        "scores": ("logits", "inferred"),
        "task": ("detect", "read"),
        "reg_max": (1, "inferred"),
        "end2end": (False, "default"),
    }


@pytest.mark.parametrize(
    ("family", "left_out", "key"),
    [
        ("darknet", {"anchors"}, "`anchors`"),
        ("v5", {"head"}, "`head: yolov5`"),
        ("v8-joined", {"names", "task"}, "`head: raw`"),
    ],
)
def test_what_cannot_be_told_is_refused_by_naming_its_key(family, left_out, key):
    network = Network(family, 0, classes=80, baked=False)
    chip, metadata = Chip(network, "int8", "chw"), network.metadata()
    with pytest.raises(HeadError, match=f"{key}.* to metadata.yaml"):
        chip.recognise({k: v for k, v in metadata.items() if k not in left_out})


def test_outputs_that_look_alike_need_branches():
    network = Network("v8", 0, classes=64, baked=False)
    chip = Chip(network, "float32", "hwc", shuffled=False)
    chip.empty, empty = {key: 0 * values - 9 for key, values in chip.empty.items()}, chip.empty
    with pytest.raises(HeadError, match="`branches: "):
        chip.recognise({})
    decoder, _ = chip.recognise({"branches": ["boxes", "scores"]})
    expected = decode_slowly(network, chip.rounded(chip.scene))
    assert_same(network, chip.decode(decoder, chip.scene), expected)
    assert len(chip.decode(decoder, empty)) == 0


def test_a_map_that_reads_both_ways_needs_its_layout():
    input, outputs = Spec((128, 128, 3), "uint8", "hwc"), [Spec((16, 16, 16), "float32")]
    trial = [np.zeros((16, 16, 16), np.float32)]
    with pytest.raises(HeadError, match="`output_layout: nchw`"):
        recognise(input, outputs, trial, {})
    assert recognise(input, outputs, trial, {"output_layout": "nhwc"})[0].task == "semantic"
    _, facts = recognise(Spec((3, 128, 128), "float32", "chw"), outputs, trial, {})
    assert facts["output_layout"] == ("nchw", "default")


@pytest.mark.parametrize(
    ("family", "wrong", "message"),
    [
        ("v8", {"task": "segment"}, "has no mask prototypes"),
        ("v8-pose", {"kpt_shape": [5, 3]}, "check `task` and `kpt_shape`"),
        ("darknet", {"anchors": [[1, 2, 3, 4, 5, 6]] * 5}, "that it was trained with"),
        ("v8", {"head": "rtdetr"}, "fit no supported head; check `head: rtdetr`"),
    ],
)
def test_metadata_of_another_model_is_refused(family, wrong, message):
    network = Network(family, 0, classes=7)
    with pytest.raises(HeadError, match=message):
        Chip(network, "uint8", "hwc").recognise(network.metadata() | wrong)
