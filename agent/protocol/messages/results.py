"""On `detections/`."""

from typing import Any

from typing_extensions import NotRequired, TypedDict

from agent.protocol.messages.status import Model


class Frame(TypedDict):
    index: int
    width: int
    height: int
    file: NotRequired[str]  # from `predict`, for a still picture


class Mask(TypedDict):
    """COCO's compressed run lengths, on a grid that covers exactly the frame."""

    size: tuple[int, int]
    counts: str


class Class(TypedDict):
    class_id: int
    label: str
    score: float


class Attribute(TypedDict):
    label: str
    score: float
    labels: NotRequired[list[str]]  # if the scores are independent: all that reach 0.5, best first


Attributes = dict[str, Attribute]  # by their names in `classify`


class Detection(Class):
    box: tuple[float, float, float, float]
    track_id: NotRequired[int]
    mask: NotRequired[Mask]
    keypoints: NotRequired[list[list[float]]]
    obb: NotRequired[tuple[float, float, float, float, float]]
    attributes: NotRequired[Attributes]


class Region(TypedDict):
    class_id: int
    label: str
    fraction: float
    mask: Mask


class Depth(TypedDict):
    min: float
    median: float
    max: float
    grid: list[list[float]]


class Result(TypedDict):
    """This is sent on `detections/<source>`."""

    source: str
    frame: Frame
    model: Model
    detections: NotRequired[list[Detection]]
    classes: NotRequired[list[Class]]
    regions: NotRequired[list[Region]]
    depth: NotRequired[Depth]


def heading(source: str, index: int, width: int, height: int, model: Any) -> dict[str, Any]:
    """Return the fields that a result has whatever its task."""
    frame = {"index": index, "width": width, "height": height}
    return {"source": source, "frame": frame, "model": model}
