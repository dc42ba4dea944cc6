"""The forms in which a model gives finished boxes, and whether the trial's are boxes at all."""

from dataclasses import dataclass

import numpy as np

from backends.contract import Array
from decoders.evidence import MAX_NORMALISED, Evidence
from decoders.geometry import to_corners
from decoders.tensors import Cells, Outputs, Tensor

_SAME = np.eye(4, dtype=np.float32)
TO_CORNERS = {
    "xyxy": _SAME,
    "yxyx": _SAME[[1, 0, 3, 2]],
    "cxcywh": to_corners(_SAME),
    "xywh": _SAME + np.eye(4, k=2, dtype=np.float32),
}
MIN_SIDE = 0.25  # input pixels


@dataclass(frozen=True)
class Boxes:
    tensor: Tensor
    units: tuple[int, int]  # the input pixels in one unit of x and of y
    matrix: Array | None  # from the tensor's values to what `Objects.finish` takes

    @classmethod
    def of(cls, tensor: Tensor, form: str, units: tuple[int, int], task: str) -> "Boxes":
        matrix = (_SAME if task == "obb" else TO_CORNERS[form]) * np.array(units * 2, np.float32)
        return cls(tensor, units, None if (matrix == _SAME).all() else matrix)

    def read(self, outputs: Outputs, cells: Cells) -> Array:
        values = self.tensor.read(outputs, cells)
        return values if self.matrix is None else values @ self.matrix


def are_corners(sample: Array, share: float = 0.98) -> bool:
    """Tell whether boxes are corners. A size exceeds its position only near the top left."""
    sample = sample[sample.any(1)]
    return bool(len(sample) and (sample[:, 2:] >= sample[:, :2]).all(1).mean() >= share)


def has_y_first(corners: Array) -> bool:
    """Tell whether y comes first. Anchors come row by row, so it is x that keeps jumping back."""
    centres = corners[:, :2] + corners[:, 2:]
    first, second = (np.diff(centres, axis=0) < -np.ptp(centres, axis=0) / 2).sum(0)
    return bool(second > 4 * (first + 1))


def corner_order(evidence: Evidence, corners: Array) -> str | None:
    """`xyxy` or `yxyx`, if the trial shows which.

    With nothing to find, a detector's best boxes end where the picture meets its padding.
    """
    for form in ("xyxy", "yxyx"):
        if has_y_first(corners[:, [1, 0, 3, 2]] if form == "xyxy" else corners):
            return form
    if not (at := evidence.placement) or not at.top:
        return None
    height = evidence.size[0]
    pixels = corners * (height if corners.max() <= MAX_NORMALISED else 1)
    edges = np.repeat([at.top, at.top + at.height], 2)
    # These are the shares of boxes that have their first or their second axis at both edges.
    first, second = (np.abs(pixels - edges) < height / 100).mean(0).reshape(2, 2).min(0)
    if max(first, second) < 5 * min(first, second) + 0.1:
        return None
    return "xyxy" if second > first else "yxyx"


def are_off_centre(evidence: Evidence, sample: Array) -> bool:
    """Tell whether the first pair is a corner, as the boxes then cover the input evenly."""
    middle = 0.5 if sample.max() <= MAX_NORMALISED else np.array(evidence.size[::-1]) / 2
    offset, sides = sample[:, :2].mean(0) - middle, sample[:, 2:].mean(0)
    return bool((np.abs(offset + sides / 2) < np.abs(offset) / 3).all())


def overhang(fractions: Array, form: str) -> float:
    """Return how far normalised boxes of this form reach beyond the input, in all."""
    corners = fractions @ TO_CORNERS[form]
    return float(np.abs(corners - corners.clip(0, 1)).sum())


def are_boxes(evidence: Evidence, sample: Array, form: str) -> bool:
    """Tell whether most rows have a size and lie near the input. Blank rows are ignored."""
    sample = sample[sample.any(1)]
    if not len(sample) or evidence.is_from_ultralytics:
        return True
    size = np.array(evidence.size[::-1])
    corners = (sample @ TO_CORNERS[form]).reshape(-1, 2, 2)
    if sample.max() <= MAX_NORMALISED:
        corners = corners * size
    sized = corners[:, 1] - corners[:, 0] >= MIN_SIDE
    near = np.abs(corners.mean(1) - size / 2) <= size.max()
    return bool((sized & near).all(1).mean() >= 0.5)
