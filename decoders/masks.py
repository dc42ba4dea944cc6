"""Instance masks, worked out only inside their boxes, and COCO's run-length form of any mask."""

import math

import cv2
import numpy as np

from backends.contract import Array
from decoders.geometry import Placement
from decoders.results import Mask
from decoders.tensors import Outputs, Tensor

_GROUP_SHIFTS = np.arange(0, 30, 5)  # six groups of five bits hold any run of a 500-megapixel mask


def cut_masks(
    prototypes: Tensor,
    outputs: Outputs,
    stride: int,
    coefficients: Array,
    boxes: Array,
    placement: Placement,
) -> Array:
    """Return a `Mask` for each box of input pixels, on the network's grid of the frame."""
    masks = np.empty(len(boxes), object)
    if not len(boxes):
        return masks
    origin, grid = (placement.left, placement.top), (placement.height, placement.width)
    pixels = np.ceil(boxes.reshape(-1, 2, 2)).clip(origin, np.add(origin, grid[::-1])).astype(int)
    pixels[:, 1] = pixels.max(1)
    # Interpolation reaches into the cells around a box.
    cells = (pixels // stride + [[-1], [2]]).clip(0, prototypes.grid[::-1])
    # A scale cannot change the sign of a sum, and a zero point only moves its threshold.
    thresholds = (coefficients.sum(1) * prototypes.spec.zero).tolist()
    planes = prototypes.view(outputs)
    if (cells[:, 1] - cells[:, 0]).prod(1).sum() > math.prod(prototypes.grid):
        planes = planes.astype(np.float32, copy=False)  # once, not again for each overlapping box
    for row, ((x1, y1), (x2, y2)) in enumerate(pixels.tolist()):
        (left, top), (right, bottom) = cells[row].tolist()
        window = planes[top:bottom, left:right].astype(np.float32, copy=False)
        logits = cv2.resize(window @ coefficients[row], None, fx=stride, fy=stride)
        inside = logits[y1 - top * stride :, x1 - left * stride :][: y2 - y1, : x2 - x1]
        masks[row] = Mask(inside > thresholds[row], x1 - origin[0], y1 - origin[1], grid)
    return masks


def resample(mask: Mask, grid: tuple[int, int]) -> Mask:
    """Return the same mask on another grid, by nearest neighbour."""
    picked, starts = [], []
    for new, old, start, size in zip(
        grid, mask.grid, (mask.top, mask.left), mask.patch.shape, strict=True
    ):
        sources = ((np.arange(new) + 0.5) * (old / new)).astype(int) - start
        first, last = np.searchsorted(sources, (0, size))
        picked.append(sources[first:last])
        starts.append(int(first))
    return Mask(mask.patch[picked[0]][:, picked[1]], starts[1], starts[0], grid)


def run_lengths(mask: Mask) -> str:
    """COCO's compressed `counts`: the runs down each column in turn, empty ones first."""
    (rows, columns), (height, width) = mask.patch.shape, mask.grid
    padded = np.zeros((columns, rows + 2), np.uint8)
    if mask.patch.size:
        cv2.transpose(mask.patch.view(np.uint8), padded[:, 1:-1])
    flat = padded.ravel()
    column, row = np.divmod((flat[1:] != flat[:-1]).nonzero()[0], rows + 2)
    edges = (column + mask.left) * height + (row + mask.top)
    if rows == height:  # a run may go on from the foot of one column to the head of the next
        edges, counts = np.unique(edges, return_counts=True)
        edges = edges[counts == 1]
    bounds = np.concatenate([[0], edges[edges < height * width], [height * width]])
    runs = bounds[1:] - bounds[:-1]
    runs[3:] = runs[3:] - runs[1:-2]
    # Five bits a character, lowest first; 32 says that more follow, and 16 in the last is a sign.
    rest = runs[:, None] >> _GROUP_SHIFTS
    more = (rest < -16) | (rest > 15)
    used = np.ones_like(more)
    used[:, 1:] = more[:, :-1]
    return str((48 + (rest & 31) + 32 * more)[used].astype(np.uint8).tobytes(), "ascii")
