"""What decoders give. Coordinates are frame pixels."""

from dataclasses import dataclass, fields, replace

from backends.contract import Array

MAX_CLASS_ID = 65_535


@dataclass(frozen=True)
class Thresholds:
    conf: float = 0.25
    iou: float = 0.7
    class_ids: frozenset[int] | None = None  # None keeps every class
    max_results: int = 300


@dataclass(frozen=True)
class Mask:
    """A patch of a grid that covers exactly the frame. The rest of the grid is empty."""

    patch: Array  # (rows, columns) of bool
    left: int
    top: int
    grid: tuple[int, int]  # height, width


@dataclass(frozen=True)
class Detections:
    """Parallel arrays with one row per object, best score first."""

    boxes: Array  # (n, 4): x1, y1, x2, y2
    scores: Array
    class_ids: Array
    track_ids: Array | None = None  # 0 where an object has no track
    masks: Array | None = None  # (n,) of Mask
    keypoints: Array | None = None  # (n, points, 3): x, y, visibility
    obb: Array | None = None  # (n, 5): cx, cy, w, h, radians
    attributes: Array | None = None  # (n,) of dict, from a second stage

    def __len__(self) -> int:
        return len(self.scores)

    def select(self, rows: Array | slice) -> "Detections":
        columns = {column.name: getattr(self, column.name) for column in fields(self)}
        return replace(self, **{name: v[rows] for name, v in columns.items() if v is not None})


@dataclass(frozen=True)
class Classes:
    """The likeliest classes of the whole frame, best first."""

    scores: Array
    class_ids: Array
    independent: bool = False  # all of them hold, and not only the first

    def select(self, rows: Array | slice) -> "Classes":
        return replace(self, scores=self.scores[rows], class_ids=self.class_ids[rows])


@dataclass(frozen=True)
class Regions:
    """The classes that cover part of the frame, largest first."""

    class_map: Array  # covers exactly the frame; a value not in `class_ids` belongs to no region
    class_ids: Array
    fractions: Array

    def mask(self, class_id: int) -> Mask:
        height, width = self.class_map.shape
        return Mask(self.class_map == class_id, 0, 0, (height, width))


@dataclass(frozen=True)
class Depth:
    metres: Array  # a map that covers exactly the frame


Result = Detections | Classes | Regions | Depth
