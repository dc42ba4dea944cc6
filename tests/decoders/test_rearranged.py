"""A detector whose outputs were rearranged is read rightly, or says what it assumes."""

import numpy as np
import pytest

from backends.contract import VARYING, Spec
from decoders.evidence import HeadError
from decoders.geometry import place, to_corners
from decoders.heads import recognise
from decoders.results import Thresholds
from tests.decoders.decoded import (
    CORNERS,
    INPUT,
    LABELS,
    SCORES,
    SIZE,
    UNITS,
    assumed,
    floats,
    normalised,
    queries,
    rows,
    specs,
    table,
)


def read(outputs, **metadata):
    trial = floats(outputs(0))
    shapes = [Spec(tuple(side or VARYING for side in each.shape), "float32") for each in trial]
    decoder, _ = recognise(INPUT, shapes, trial, metadata)
    found = decoder.decode(floats(outputs(1)), place(SIZE, SIZE, "stretch"), Thresholds())
    return found, assumed(decoder)


def corners(objects):
    return to_corners(table(objects)[:, :4])


def scores(objects):
    return table(objects)[:, 4:]


def with_background(objects):
    return np.column_stack([scores(objects), 1 - scores(objects).sum(1)])


def kept(objects):
    return rows(objects)[: 2 * objects]


def two_classes(objects):
    best = scores(objects)
    return np.column_stack([corners(objects), best.argmax(1) // 2 % 2, best.max(1)])


RIGHT = {
    "y first": (lambda n: [corners(n)[:, [1, 0, 3, 2]], scores(n)], LABELS),
    "background last": (lambda n: [corners(n), with_background(n)], LABELS),
    "background in a table": (lambda n: [np.c_[table(n)[:, :4], with_background(n)]], LABELS),
    "class before score": (lambda n: [two_classes(n)], [1, 0]),
    "one class, padded": (lambda n: [rows(n, 0)[:, :5]], [0, 0]),
    "one class, varying": (lambda n: [kept(n)[:, :5]], [0, 0]),
    "one class, apart": (lambda n: [kept(n)[:, 4], kept(n)[:, :4]], [0, 0]),
    "a blank row at the end": (lambda n: [rows(n, 0)[: 2 * n + 1]], LABELS),
    "rows beside their table": (lambda n: [table(n).T, kept(n)], LABELS),
}


@pytest.mark.parametrize("name", RIGHT)
def test_it_is_right(name):
    outputs, class_ids = RIGHT[name]
    found, _ = read(outputs)
    assert found.class_ids.tolist() == class_ids
    np.testing.assert_allclose(found.scores, SCORES, atol=1e-5)
    np.testing.assert_allclose(found.boxes, CORNERS, atol=1e-3)


def test_stated_columns_leave_the_units_unsettled():
    outputs, stated = lambda n: [normalised(kept(n))], {"columns": ["box", "score", "class"]}
    _, guesses = read(outputs, **stated)
    assert "`columns`" not in guesses and "`coordinates`" in guesses
    found, guesses = read(outputs, **stated, coordinates="normalized", box_format="xyxy")
    np.testing.assert_allclose(found.boxes, CORNERS, atol=1e-3)
    assert not guesses


def by_corner_and_size(objects):
    values = rows(objects)
    values[:, :2] *= 0.1
    values[:, 2:4] -= values[:, :2]
    values[::2, :4] = 100, 70, 30, 30
    return [normalised(values)]


GUESSED = {
    "rows with a corner and a size": (by_corner_and_size, "box_format"),
    "rows with y first": (lambda n: [rows(n)[:, [1, 0, 3, 2, 4, 5]]], "box_format"),
    "objectness last": (
        lambda n: [table(n, 3, True)[:, [*range(4), *range(5, 12), 4]]],
        "objectness",
    ),
    "a corner and a size": (lambda n: [np.c_[corners(n)[:, :2], table(n)[:, 2:]]], "box_format"),
    "no rows, apart": (lambda n: [kept(n)[:, :4], kept(n)[:, 4], kept(n)[:, 5]], "box_format"),
    "no rows, transposed": (lambda n: [rows(n, 0)[:100].T], "task"),
    "no rows, a score a class": (lambda n: np.hsplit(queries(n) * n, [4]), "head"),
    "two scores": (lambda n: [corners(n), scores(n)[:, :1], scores(n)[:, 2:3]], "outputs"),
}


@pytest.mark.parametrize("name", GUESSED)
def test_it_is_flagged(name):
    outputs, key = GUESSED[name]
    assert f"`{key}`" in read(outputs)[1]


def test_corners_are_no_transformers_boxes():
    values = queries(0)
    trial = floats([np.c_[to_corners(values[:, :4] * UNITS) / UNITS, values[:, 4:]]])
    with pytest.raises(HeadError, match="add `head: dense`"):
        recognise(INPUT, specs(trial), trial, {})
