"""Whatever a model's outputs are, they are refused or decoded into something possible."""

from typing import get_args

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.models.metadata.merge import Head, Task
from backends.contract import VARYING, Spec
from decoders.evidence import HeadError
from decoders.geometry import place
from decoders.heads import recognise
from decoders.results import Classes, Depth, Detections, Thresholds
from tests.decoders import decoded

SIDE, FRAME = 64, (45, 80)
CHANNELS = st.sampled_from([1, 2, 3, 4, 5, 6, 7, 8, 10, 17, 18, 20, 21, 32, 64, 65, 68])
ROWS = st.sampled_from([0, 1, 2, 4, 16, 64, 84, 100, 252])  # 84 and 252 are whole sets of grids
VALUES = {
    "zeros": lambda chance, shape: np.zeros(shape),
    "fractions": lambda chance, shape: chance.random(shape),
    "quiet": lambda chance, shape: chance.random(shape) / 100,
    "logits": lambda chance, shape: chance.normal(-6, 2, shape),
    "centred": lambda chance, shape: chance.normal(0, 3, shape),
    "pixels": lambda chance, shape: np.sort(chance.uniform(0, SIDE, shape or 1)).reshape(shape),
    "whole": lambda chance, shape: chance.integers(0, 5, shape),
    "wild": lambda chance, shape: chance.choice([np.nan, np.inf, -np.inf, 3e38, -1, 0.5], shape),
}
METADATA = {
    "head": st.sampled_from(get_args(Head)),
    "task": st.sampled_from(get_args(Task)),
    "names": st.sampled_from([1, 2, 3, 16]).map(lambda count: ["label"] * count),
    "scores": st.sampled_from(["logits", "probabilities", "independent"]),
    "coordinates": st.sampled_from(["pixels", "normalized", "offsets"]),
    "box_format": st.sampled_from(["xyxy", "yxyx", "cxcywh", "xywh"]),
    "columns": st.lists(st.sampled_from(["box", "score", "class", "batch"]), max_size=5),
    "outputs": st.lists(st.sampled_from("0129"), min_size=1, max_size=3),
    "anchors": st.integers(0, 3).map(lambda count: [[8, 8, 16, 16, 24, 24]] * count),
    "kpt_shape": st.just([2, 2]),
    "no_object": st.booleans(),
}


@st.composite
def shapes(draw):
    """Mostly such as some head has, since recognition drops the others at once."""
    kind, widths = draw(st.integers(0, 3)), draw(st.lists(CHANNELS, min_size=1, max_size=4))
    if kind == 0:
        sides = st.lists(st.one_of(CHANNELS, ROWS).filter(lambda n: n < 30), max_size=4)
        return draw(st.lists(sides.map(tuple), min_size=1, max_size=3))
    if kind == 1:
        rows, flat = draw(ROWS), draw(st.booleans())
        tables = [(rows,) if flat and width == 1 else (rows, width) for width in widths]
        return [table[:: draw(st.sampled_from([1, 1, -1]))] for table in tables]
    grids = [SIDE // s for s in draw(st.sampled_from([(1,), (8,), (16, 32), (8, 16, 32)]))]
    maps = [(g, g, width) if kind == 2 else (width, g, g) for g in grids for width in widths]
    return maps + draw(st.sampled_from([[], [], [(32, 16, 16)], [(1, 84)], [(84, 7)]]))


@st.composite
def models(draw):
    chance = np.random.default_rng(draw(st.integers(0, 9)))
    dtype = draw(st.sampled_from(["float32", "float32", "float16", "uint8", "int64"]))
    scale, zero = (0.1, 128) if dtype == "uint8" else (1, 0)
    every = draw(shapes())
    kinds = {shape: draw(st.sampled_from(list(VALUES))) for shape in every}

    def arrays(kind=None):
        reals = [np.asarray(VALUES[kind or kinds[shape]](chance, shape)) for shape in every]
        return [np.asarray(real / scale + zero).astype(dtype) for real in reals]

    specs = [Spec(tuple(n or VARYING for n in s), dtype, None, scale, zero) for s in every]
    keys = draw(st.lists(st.sampled_from(list(METADATA)), max_size=3))
    with np.errstate(all="ignore"):
        runs = [arrays(), arrays(), arrays(draw(st.sampled_from(list(VALUES))))]
    return (
        Spec((3, SIDE, SIDE), "float32", "chw"),
        specs,
        runs,
        {key: draw(METADATA[key]) for key in keys},
    )


@st.composite
def detectors(draw):
    """Few random outputs pass for a detector, so these show a true trial and then any values."""
    chance = np.random.default_rng(draw(st.integers(0, 9)))
    trial = decoded.floats(decoded.HEADS[draw(st.sampled_from(list(decoded.HEADS)))][0](0))
    values = VALUES[draw(st.sampled_from(list(VALUES)))]
    frame = decoded.floats([values(chance, each.shape) for each in trial])
    return decoded.INPUT, decoded.specs(trial), [trial, frame], {}


def assert_possible(result, classes):
    if isinstance(result, Depth):
        assert np.isfinite(result.metres).all() and (result.metres > 0).all()
        return
    assert ((result.class_ids >= 0) & (result.class_ids < (classes or 65_536))).all()
    shares = result.scores if isinstance(result, Classes | Detections) else result.fractions
    assert ((shares >= 0) & (shares <= 1)).all()
    if isinstance(result, Detections):
        assert ((result.boxes >= 0) & (result.boxes <= FRAME[::-1] * 2)).all()
        assert (result.boxes[:, 2:] > result.boxes[:, :2]).all()
        assert result.keypoints is None or np.isfinite(result.keypoints).all()


def test_no_crash_and_no_impossible_result():
    results = []

    @settings(max_examples=300, derandomize=True)
    @given(models() | detectors())
    def check(model):
        input, specs, (trial, *runs), metadata = model
        try:
            decoder, _ = recognise(input, specs, trial, metadata)
        except HeadError:  # Only loading may refuse. A frame must always give a result.
            return
        placement = place(FRAME, input.picture_size, "letterbox")
        for outputs in runs:
            with np.errstate(all="ignore"):
                results.append(decoder.decode(outputs, placement, Thresholds()))
            assert_possible(results[-1], decoder.classes)

    check()
    assert any(isinstance(each, Classes) for each in results)
    assert sum(isinstance(each, Detections) and len(each) > 0 for each in results) >= 10
