"""Non-maximum suppression within each class. Boxes come best first, and kept rows go back."""

import numpy as np

from backends.contract import Array

BLOCK = 128  # boxes compared at once, which bounds memory and lets a full result stop the work
MAX_ROTATED = 2048  # each is compared with all before it, not just with those kept
EPSILON = 1e-7


def suppress(boxes: Array, class_ids: Array, iou: float, limit: int) -> Array:
    """Greedy NMS of x1, y1, x2, y2 boxes: a kept box drops those that overlap it by over `iou`."""
    sides = np.ascontiguousarray(boxes.T)
    kept: list[int] = []
    for start in range(0, len(boxes), BLOCK):
        block = slice(start, start + BLOCK)
        ours, classes = sides[:, block], class_ids[block]
        spared = (classes[:, None] != classes) | _apart(ours, ours, iou)
        alive = np.ones(len(classes), bool)
        if kept:
            alive = ((class_ids[kept, None] != classes) | _apart(sides[:, kept], ours, iou)).all(0)
        while alive[row := int(alive.argmax())]:
            kept.append(start + row)
            alive &= spared[row]
            alive[row] = False
        if len(kept) >= limit:
            break
    return np.array(kept[:limit], np.intp)


def suppress_rotated(obb: Array, class_ids: Array, iou: float, limit: int) -> Array:
    """Fast NMS by ProbIoU: any better box drops those it overlaps, even if itself dropped."""
    gaussians = _gaussians(obb[:MAX_ROTATED].astype(np.float64))
    rows = np.arange(gaussians.shape[1])
    alive = np.zeros(len(rows), bool)
    for start in range(0, len(rows), BLOCK):
        block = rows[start : start + BLOCK]
        rivals = rows[: start + BLOCK, None]
        better, worse = np.nonzero((rivals < block) & (class_ids[rivals] == class_ids[block]))
        worse = block[worse]
        alive[block] = True
        alive[worse[_prob_iou(gaussians[:, better], gaussians[:, worse]) > iou]] = False
        if alive.sum() >= limit:
            break
    return rows[alive][:limit]


def _apart(first: Array, second: Array, iou: float) -> Array:
    """Tell which pairs of (4, n) and (4, m) boxes overlap by no more than `iou`."""
    extent = np.minimum(first[2:, :, None], second[2:, None])
    extent -= np.maximum(first[:2, :, None], second[:2, None])
    np.maximum(extent, 0, out=extent)
    shared = extent[0] * extent[1]
    apart: Array = shared <= iou * (_area(first)[:, None] + _area(second) - shared)
    return apart


def _area(sides: Array) -> Array:
    area: Array = (sides[2] - sides[0]) * (sides[3] - sides[1])
    return area


def _gaussians(obb: Array) -> Array:
    """Describe each box by a mean, a covariance (xx, yy, xy) and its determinant's root."""
    x, y, width, height, angle = obb.T
    along, across, cos, sin = width**2 / 12, height**2 / 12, np.cos(angle), np.sin(angle)
    xx, yy = along * cos**2 + across * sin**2, along * sin**2 + across * cos**2
    return np.stack([x, y, xx, yy, (along - across) * sin * cos, np.sqrt(along * across)])


def _prob_iou(first: Array, second: Array) -> Array:
    """Return one minus the Hellinger distance between Gaussians, by way of Bhattacharyya's."""
    dx, dy = first[:2] - second[:2]
    xx, yy, xy = first[2:5] + second[2:5]
    spread = xx * yy - xy**2
    offset = (xx * dy**2 + yy * dx**2 - 2 * xy * dx * dy) / (4 * (spread + EPSILON))
    shape = np.log(spread / (4 * first[5] * second[5] + EPSILON) + EPSILON) / 2
    overlap: Array = 1 - np.sqrt(1 - np.exp(-np.clip(offset + shape, EPSILON, 100)) + EPSILON)
    return overlap
