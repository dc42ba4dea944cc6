"""Cutting a detector where its feature maps end.

What follows there works out a box for each of thousands of cells, where our decoders work out only
the few that score. It also fixes the input's size, and does not survive quantisation.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from onnx import ModelProto

from agent.workbench.optimise import graph
from agent.workbench.optimise.graph import NotApplicableError, Shape, Size
from decoders.tensors import sigmoid

# These heads keep one map for each stride. The others have a map for each branch.
JOINED = ("yolov5", "yolox")


def cut_head(model: ModelProto, facts: Mapping[str, Any]) -> tuple[ModelProto, dict[str, Any]]:
    """Return the shortened model, and the metadata that its decoder needs."""
    head, size, shapes = facts["head"], graph.input_size(model), graph.shapes(model)
    outputs = [output.name for output in model.graph.output]
    if graph.ends_in_maps(model):
        raise NotApplicableError("it ends in its feature maps already")
    if head not in ("dense", "rows", *JOINED):
        raise NotApplicableError(f"there is nothing to cut from a `{head}` head")
    made_by = graph.producers(model)
    if head == "yolov5" and not _has_anchors(shapes[outputs[0]], shapes.values(), size):
        head = "dense"

    def is_end(name: str) -> bool:
        last = head in JOINED or name in outputs or made_by[name].op_type == "Conv"
        return last and graph.stride_of(shapes[name], size) is not None

    # What reads only a map's shape, as a dynamic export does, does not need the map.
    tail = graph.upstream(model, outputs, lambda n: is_end(n) or made_by[n].op_type == "Shape")
    ends = {name: shapes[name] for name in made_by if name in tail and is_end(name)}
    if not ends:
        raise NotApplicableError("no feature maps with their channels first lead to its outputs")
    keys: dict[str, Any] = {"head": head if head in JOINED else "raw", "output_layout": "nchw"}
    if head == "yolov5":
        keys["anchors"] = _anchors(model, ends, facts)
    elif head == "rows":
        operators = {made_by[name].op_type for name in tail if name in made_by}
        keys["end2end"] = "TopK" in operators and "NonMaxSuppression" not in operators
    return graph.ending_at(model, ends), keys


def _has_anchors(table: Shape, shapes: Iterable[Shape], size: Size) -> bool:
    """Tell YOLOv5 from YOLOv6, which gives the same table but has no anchors."""
    return any(graph.stride_of(shape, size) and shape[1] == 3 * table[-1] for shape in shapes)


def _anchors(model: ModelProto, ends: dict[str, Shape], facts: Mapping[str, Any]) -> list[Any]:
    """Recover the anchors. Each size in the table is an anchor times a function of its map."""
    size = graph.input_size(model)
    table, *maps = graph.run_blank(model, [model.graph.output[0].name, *ends])
    maps = [each for each in maps if each.shape[1] == 3 * table.shape[-1]]
    maps.sort(key=lambda each: -each.size)
    if sum(each.size for each in maps) != table.size:
        raise NotApplicableError("its anchors cannot be worked out from its outputs")
    units = size[::-1] if facts.get("coordinates") == "normalized" else 1
    sizes, anchors = table[0, :, 2:4] * units, []
    for each in maps:
        cells = math.prod(each.shape[2:])
        raw = each.reshape(3, -1, cells)[:, 2:4].transpose(0, 2, 1)
        own, sizes = sizes[: 3 * cells].reshape(raw.shape), sizes[3 * cells :]
        found = np.median(own / (2 * sigmoid(raw)) ** 2, axis=1)
        anchors.append([round(side, 2) for side in found.ravel().tolist()])
    return anchors
