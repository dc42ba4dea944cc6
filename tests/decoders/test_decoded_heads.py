"""Heads that need no arithmetic of ours are recognised with no metadata, and read rightly."""

import numpy as np
import pytest

from backends.contract import VARYING, Spec
from decoders.evidence import HeadError
from decoders.geometry import place
from decoders.heads import recognise
from decoders.results import Thresholds
from tests.decoders import decoded
from tests.decoders.decoded import CORNERS, HEADS, INPUT, LABELS, SCORES, SIZE, floats, specs, table

WHOLE = place(SIZE, SIZE, "stretch")


def decoder_for(trial, **metadata):
    return recognise(INPUT, specs(trial), trial, metadata)


@pytest.mark.parametrize("name", HEADS)
def test_a_detector_is_recognised_and_read(name):
    outputs, head = HEADS[name]
    decoder, facts = decoder_for(floats(outputs(0)))
    assert (decoder.task, facts["head"]) == ("detect", (head, "inferred"))
    assert decoder.classes in (decoded.CLASSES, None)
    found = decoder.decode(floats(outputs(1)), WHOLE, Thresholds())
    assert found.class_ids.tolist() == LABELS
    np.testing.assert_allclose(found.scores, SCORES, atol=1e-5)
    np.testing.assert_allclose(found.boxes, CORNERS, atol=1e-3)


@pytest.mark.parametrize("name", HEADS)
def test_thresholds_choose_among_the_results(name):
    outputs, _ = HEADS[name]
    decode = decoder_for(floats(outputs(0)))[0].decode
    for wanted, labels in [
        (Thresholds(conf=0.7), [2]),
        (Thresholds(class_ids=frozenset({0, 5})), [0]),
        (Thresholds(max_results=1), [2]),
    ]:
        assert decode(floats(outputs(1)), WHOLE, wanted).class_ids.tolist() == labels


@pytest.mark.parametrize(
    ("resize", "frame", "box"),
    [
        ("letterbox", (128, 384), [70, 0, 170, 46]),  # 32 rows of padding above
        ("letterbox", (512, 384), [0, 100, 148, 220]),  # 48 columns to the left
        ("corner", (128, 384), [70, 50, 170, 110]),
        ("stretch", (256, 96), [17.5, 50, 42.5, 110]),
    ],
)
def test_boxes_come_back_in_frame_pixels(resize, frame, box):
    decoder, _ = decoder_for(floats([decoded.rows(0)]))
    found = decoder.decode(floats([decoded.rows(1)]), place(frame, SIZE, resize), Thresholds())
    np.testing.assert_allclose(found.boxes[0], box, atol=1e-3)


@pytest.mark.parametrize("form", ["dense", "rows"])
@pytest.mark.parametrize("units", [1, decoded.UNITS[:2]], ids=["pixels", "normalised"])
def test_keypoints_share_the_units_of_boxes(form, units):
    def outputs(objects):
        values = decoded.table(objects) if form == "dense" else decoded.rows(objects)
        values = values if np.ndim(units) == 0 else decoded.normalised(values)
        values = np.hstack([values, np.tile([*np.divide((30, 100), units), 0.8], (len(values), 5))])
        return floats([values.T if form == "dense" else values])

    decoder, facts = decoder_for(outputs(0))
    assert (decoder.task, facts["kpt_shape"].value) == ("pose", [5, 3])
    found = decoder.decode(outputs(1), WHOLE, Thresholds())
    np.testing.assert_allclose(found.keypoints, np.tile([30, 100, 0.8], (2, 5, 1)), atol=1e-3)


def test_rows_with_a_seventh_column_need_their_task():
    def outputs(objects):
        return floats([np.column_stack([decoded.rows(objects, corners=False), [np.pi / 2] * 300])])

    with pytest.raises(HeadError, match="add `task: obb` to"):
        decoder_for(outputs(0))
    found = decoder_for(outputs(0), task="obb")[0].decode(outputs(1), WHOLE, Thresholds())
    np.testing.assert_allclose(found.obb[0], [60, 40, 50, 30, np.pi / 2], atol=1e-3)
    np.testing.assert_allclose(found.boxes[0], [45, 15, 75, 65], atol=1e-3)


def test_frames_never_change_how_a_model_is_read():
    trial = floats([np.zeros((0, 6))])
    decoder, _ = recognise(INPUT, [Spec((VARYING, 6), "float32")], trial, {})
    for row in [*[[60, 40, 50, 30, 0.9, 2]] * 30, [30, 30, 40, 50, 0.9, 1]]:
        found = decoder.decode(floats([[row]]), WHOLE, Thresholds())
    assert found.boxes.tolist() == [[30, 30, 40, 50]]


def test_openvinos_rows_end_at_a_batch_of_minus_one():
    blank = np.vstack([[-1, 0, 0, 0, 0, 0, 0], np.zeros((2, 7))])
    stated = {"columns": ["batch", "class", "score", "box"], "coordinates": "normalized"}
    decoder, _ = decoder_for(floats([blank[None]]), **stated)
    outputs = floats([np.vstack([[0, 3, 0.9, 0.25, 0.25, 0.5, 0.75], blank[:2]])[None]])
    found = decoder.decode(outputs, WHOLE, Thresholds())
    assert (found.class_ids.tolist(), found.boxes.tolist()) == ([3], [[48, 32, 96, 96]])


@pytest.mark.parametrize("logits", [False, True])
def test_a_classifier_gives_its_top_five(logits):
    chances = np.array([0.02, 0.4, 0.03, 0.25, 0.15, 0.1, 0.05])
    outputs = floats([np.log(chances) + 2 if logits else chances])
    decoder, _ = decoder_for(outputs)
    top = decoder.decode(outputs, WHOLE, Thresholds())
    assert (decoder.task, top.class_ids.tolist()) == ("classify", [1, 3, 4, 5, 6])
    np.testing.assert_allclose(top.scores, chances[top.class_ids], atol=1e-6)


@pytest.mark.parametrize("form", ["class map", "logits", "coarse logits"])
def test_regions_leave_out_the_padding(form):
    ids = np.full(SIZE, 3, np.uint8)  # in the padding of a frame of 64 by 192
    ids[32:96, :48], ids[32:96, 48:] = 1, 4
    logits = np.eye(5, dtype=np.float32)[ids].transpose(2, 0, 1)
    outputs = [{"class map": ids, "logits": logits, "coarse logits": logits[:, ::8, ::8]}[form]]
    decoder, _ = decoder_for(outputs)
    regions = decoder.decode(outputs, place((64, 192), SIZE, "letterbox"), Thresholds())
    assert (decoder.task, regions.class_ids[:2].tolist()) == ("semantic", [4, 1])
    np.testing.assert_allclose(regions.fractions[:2], [0.75, 0.25], atol=0.01)


def test_a_blank_class_map_is_no_table_of_boxes():
    assert decoder_for([np.zeros(SIZE, np.uint8)])[0].task == "semantic"


def test_raw_depth_is_calibrated_and_finished_depth_is_not():
    raw, whole = floats([np.full((1, 32, 48), 1.5)]), floats([np.full((1, *SIZE), 1.5)])
    with pytest.raises(HeadError, match="`task: semantic` or `task: depth`"):
        decoder_for(raw)
    for outputs, metres in [(raw, np.exp(2 * 1.5 - 1)), (whole, 1.5)]:
        decoder, _ = decoder_for(outputs, cal_a=2, cal_b=-1)
        depth = decoder.decode(outputs, WHOLE, Thresholds())
        np.testing.assert_allclose(depth.metres, np.full(SIZE, metres), rtol=1e-5)


def test_an_unknown_head_is_refused_with_its_shapes():
    with pytest.raises(HeadError, match=r"\(3x5x7, 11\) fit no supported head"):
        decoder_for(floats([np.ones((3, 5, 7)), np.ones(11)]))


def test_a_scalar_output_is_refused_too():
    with pytest.raises(HeadError, match="not supported"):
        decoder_for([np.ones(shape, np.float32) for shape in [(3, 5, 7), (3, 5, 7), ()]])


@pytest.mark.parametrize("trial", [[0.03, 0.02, 0.01], [0.9, 0.8, 0.1]])
def test_probabilities_that_do_not_add_up_are_independent(trial):
    decoder, _ = decoder_for(floats([trial]), names=["hat", "vest", "bag"])
    found = decoder.decode(floats([[0.9, 0, 0.6]]), WHOLE, Thresholds())
    assert found.independent and found.class_ids.tolist() == [0, 2]


def quantised(step, dtype):
    """The dense table, with one scale for its boxes and its scores."""
    steps = np.rint(table(0).T / step)
    if dtype == "float32":
        return floats([steps * step]), [Spec(steps.shape, dtype)]
    return [steps.astype(dtype)], [Spec(steps.shape, dtype, scale=step)]


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_scores_on_the_scale_of_boxes_are_refused(dtype):
    trial, outputs = quantised(2.51, dtype)
    with pytest.raises(HeadError, match=r"share a quantisation scale.*every score is 0"):
        recognise(INPUT, outputs, trial, {"head": "dense"})
    trial, outputs = quantised(1.26, dtype)  # A model of 320 pixels keeps its surest objects.
    (assumption,) = recognise(INPUT, outputs, trial, {"head": "dense"})[0].assumptions
    assert assumption.choices == [{"conf": 0.63}]
