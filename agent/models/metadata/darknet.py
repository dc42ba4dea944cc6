"""What a Darknet `.cfg` says about preparing frames and decoding its `[yolo]` layers."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from agent.config.textfiles import TextFileError, read_text
from agent.errors import ModelError


@dataclass
class Section:
    kind: str
    line: int
    options: dict[str, str] = field(default_factory=dict)

    def numbers(self, key: str, default: list[float] | None = None) -> list[float]:
        if key not in self.options and default is not None:
            return default
        try:
            numbers = [float(n) for n in re.split(r"[,\s]+", self.options[key].strip(", "))]
        except (KeyError, ValueError):
            numbers = [math.nan]
        if not all(abs(number) < 1e6 for number in numbers):
            raise ValueError(f"[{self.kind}] at line {self.line} needs numbers for `{key}`")
        return numbers

    def number(self, key: str, default: float | None = None) -> float:
        numbers = self.numbers(key, None if default is None else [default])
        if len(numbers) != 1:
            raise ValueError(f"[{self.kind}] at line {self.line} needs one number for `{key}`")
        return numbers[0]


class Level(NamedTuple):
    stride: float
    area: float  # orders the levels of a file that leaves out the layers between them
    anchors: list[float]
    scale_x_y: float


def is_network(file: Path) -> bool:
    """Tell whether a `.cfg` is Darknet's, as other tools keep such files beside a model too."""
    try:
        return any(section.kind == "yolo" for section in _sections(file))
    except TextFileError:
        return False


def read_cfg(file: Path) -> dict[str, Any]:
    """Return the file's facts under the keys of `metadata.yaml`, with the finest grid first."""
    sections = _sections(file)
    net = next((s for s in sections if s.kind in ("net", "network")), Section("net", 1))
    layers = [section for section in sections if section is not net]
    heads = [section for section in layers if section.kind == "yolo"]
    try:
        strides = zip(layers, _strides(layers), strict=True)
        levels = sorted(_level(layer, stride) for layer, stride in strides if layer.kind == "yolo")
        sized = "height" in net.options and "width" in net.options
        return {
            # Scaled-YOLOv4 sizes its boxes as YOLOv5 does.
            "head": "yolov5" if heads[0].number("new_coords", 0) else "darknet",
            "anchors": [level.anchors for level in levels],
            "scale_x_y": [level.scale_x_y for level in levels],
            "nc": heads[0].number("classes") if "classes" in heads[0].options else None,
            "imgsz": [net.number("height"), net.number("width")] if sized else None,
            "resize": "letterbox" if net.number("letter_box", 0) else "stretch",
            "pad": 128,
        }
    except ValueError as error:
        raise ModelError(f"{file}: {error}") from None


def _sections(file: Path) -> list[Section]:
    sections = [Section("", 0)]
    for number, text in enumerate(read_text(file).split("\n"), 1):
        line = re.split("[#;]", text)[0].strip().lower()
        key, equals, value = line.partition("=")
        if line.startswith("["):
            sections.append(Section(line.strip("[] \t"), number))
        elif equals:
            sections[-1].options.setdefault(key.strip(), value.strip().strip("\"'"))
    return sections[1:]


def _strides(layers: list[Section]) -> list[float]:
    """Return how many input pixels one cell of each layer spans."""
    strides: list[float] = []
    for layer in layers:
        stride = strides[-1] if strides else 1.0
        if layer.kind == "route":
            source = int(layer.numbers("layers")[0])
            if not -len(strides) <= source < len(strides):
                raise ValueError(f"[route] at line {layer.line} names a layer that is not there")
            stride = strides[source]
        elif layer.kind == "upsample":
            stride /= layer.number("stride", 2) or 1
        elif layer.kind != "yolo":
            stride *= layer.number("stride", 1)
        strides.append(stride)
    return strides


def _level(layer: Section, stride: float) -> Level:
    sizes = layer.numbers("anchors")
    pairs = [sizes[index : index + 2] for index in range(0, len(sizes), 2)]
    mask = layer.numbers("mask", list(range(len(pairs))))
    if len(sizes) % 2 or not all(index in range(len(pairs)) for index in mask):
        raise ValueError(
            f"[yolo] at line {layer.line} needs `anchors` in pairs, and a `mask` that counts "
            "them from 0"
        )
    chosen = [pairs[int(index)] for index in mask]
    area = sum(width * height for width, height in chosen) / len(chosen)
    anchors = [size for pair in chosen for size in pair]
    return Level(stride, area, anchors, layer.number("scale_x_y", 1))
