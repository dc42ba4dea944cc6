"""Merging what overlapping tiles found, so that an object on a tile's edge counts once."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields

import numpy as np

from agent.vision.inference.tiles import Window
from backends.contract import Array
from decoders.geometry import rotated_corners
from decoders.masks import resample
from decoders.results import Detections, Mask

MAX_CANDIDATES = 2048  # each is compared with all the others
MAX_RESULTS = 1000
EDGE = 0.01  # A box that ends within this share of a tile's edge may go on beyond it.
SHOWN = 0.85  # a window that shows less of an object than this has cut it
SAME = 0.5  # the IoU of two views of one object, within what both their windows show


def merge(windows: Sequence[Window], parts: Sequence[Detections]) -> Detections:
    """Merge each window's detections, given in frame pixels. The first window holds the rest."""
    found = _concatenate(parts)
    origins = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    best = (-found.scores).argsort(kind="stable")[:MAX_CANDIDATES]
    found, origins = found.select(best), origins[best]
    views = np.array(windows, float)[origins]
    ours, theirs = _same_objects(found, origins, views)
    cut = _is_cut(found.boxes, views, windows[0])
    # A model often ends a box short of the tile's edge, yet another window shows more of it.
    others = found.boxes[theirs]
    cut[ours[_area(_shared(others, views[ours])) < SHOWN * _area(others)]] = True
    # A tile that shows all of an object knows it best. The whole look is coarser.
    order = np.where(cut, 2, origins == 0).argsort(kind="stable")
    groups = _group(order, origins, ours, theirs)
    # A cut-off piece that no other window confirms is usually a false detection.
    groups = [group for group in groups if len(group) > 1 or not cut[group[0]]]
    merged = found.select(np.array([group[0] for group in groups], np.intp))
    for row, group in enumerate(groups):
        merged.scores[row] = found.scores[group].max()
        if cut[group[0]]:
            _join(found.select(np.array(group)), merged, row)
    return merged.select((-merged.scores).argsort(kind="stable")[:MAX_RESULTS])


def _concatenate(parts: Sequence[Detections]) -> Detections:
    names = [f.name for f in fields(Detections) if getattr(parts[0], f.name) is not None]
    return Detections(**{n: np.concatenate([getattr(part, n) for part in parts]) for n in names})


def _is_cut(boxes: Array, views: Array, whole: Window) -> Array:
    reach = np.tile(views[:, 2:] - views[:, :2], 2) * EDGE
    return np.asarray(((abs(boxes - views) < reach) & (views != whole)).any(axis=1))


def _same_objects(found: Detections, origins: Array, views: Array) -> tuple[Array, Array]:
    """Return the pairs of rows from different windows that may be one object, likeliest first."""
    left, top, right, bottom = found.boxes.T
    touching = (left[:, None] < right) & (top[:, None] < bottom)
    alike = (found.class_ids[:, None] == found.class_ids) & (origins[:, None] != origins)
    ours, theirs = np.nonzero(touching & touching.T & alike)
    both = _shared(views[ours], views[theirs])
    one, other = _shared(found.boxes[ours], both), _shared(found.boxes[theirs], both)
    common = _area(_shared(one, other))
    iou = common / (_area(one) + _area(other) - common + 1e-9)
    pairs = (-iou).argsort(kind="stable")[: np.count_nonzero(iou > SAME)]
    return ours[pairs], theirs[pairs]


def _group(order: Array, origins: Array, ours: Array, theirs: Array) -> list[list[int]]:
    """Group the rows by object. Two rows from one window are never the same object."""
    alike = defaultdict(list)
    for row, other in zip(ours.tolist(), theirs.tolist(), strict=True):
        alike[row].append(other)
    free, origin, groups = set(order.tolist()), origins.tolist(), []
    for first in order.tolist():
        if first not in free:
            continue
        free.remove(first)
        group, used = [first], {origin[first]}
        for member in group:  # The group grows in this loop, since a long object spans many tiles.
            for row in alike[member]:
                if row in free and origin[row] not in used:
                    free.remove(row)
                    used.add(origin[row])
                    group.append(row)
        groups.append(group)
    return groups


def _join(pieces: Detections, merged: Detections, row: int) -> None:
    """Put together an object that no window shows whole."""
    merged.boxes[row] = *pieces.boxes[:, :2].min(axis=0), *pieces.boxes[:, 2:].max(axis=0)
    if pieces.keypoints is not None and merged.keypoints is not None:
        clearest = pieces.keypoints[..., 2].argmax(axis=0)
        merged.keypoints[row] = pieces.keypoints[clearest, np.arange(len(clearest))]
    if pieces.obb is not None and merged.obb is not None:
        merged.obb[row] = _joined_obb(pieces.obb)
    if pieces.masks is not None and merged.masks is not None:
        merged.masks[row] = _joined_mask(pieces.masks)


def _joined_obb(pieces: Array) -> Array:
    """Return the smallest box around all the pieces, at the angle of the first."""
    angle = pieces[0, 4]
    axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    along = rotated_corners(pieces).reshape(-1, 2) @ axes.T
    low, high = along.min(axis=0), along.max(axis=0)
    return np.array([*(low + high) / 2 @ axes, *(high - low), angle])


def _joined_mask(pieces: Array) -> Mask:
    masks = [resample(mask, pieces[0].grid) for mask in pieces]
    left, top = min(mask.left for mask in masks), min(mask.top for mask in masks)
    ends = np.max([np.add((mask.top, mask.left), mask.patch.shape) for mask in masks], axis=0)
    patch = np.zeros(ends - (top, left), bool)
    for mask in masks:
        rows, columns = mask.patch.shape
        patch[mask.top - top :, mask.left - left :][:rows, :columns] |= mask.patch
    return Mask(patch, left, top, masks[0].grid)


def _shared(a: Array, b: Array) -> Array:
    return np.hstack([np.maximum(a[:, :2], b[:, :2]), np.minimum(a[:, 2:], b[:, 2:])])


def _area(boxes: Array) -> Array:
    return np.asarray((boxes[:, 2:] - boxes[:, :2]).clip(0).prod(axis=1))
