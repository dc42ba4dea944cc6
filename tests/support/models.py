"""Tiny real ONNX models whose right answers are known, and need no kit."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

COLOURS = ("red", "green", "blue")
CELL = 8


def colour_detector(path, labels=COLOURS, size=64, batch=1, dtype=np.float32, **metadata):
    """Write a dense detector that boxes each 8 px cell of pure red, green or blue.

    Grey, black and white give nothing. A `size` of None makes the input dynamic, for 64 px.
    """
    cells = (size or 64) // CELL
    rows, columns = np.divmod(np.arange(cells * cells), cells)
    sides = np.full(rows.shape, CELL)
    boxes = [(columns + 0.5) * CELL, (rows + 0.5) * CELL, sides, sides]
    constants = {
        "boxes": np.tile(boxes, (batch, 1, 1)),
        "weights": (np.eye(3) * 20 - 10).reshape(3, 3, 1, 1),
        "bias": np.full(3, -6),
        "scale": np.array(255 if dtype == np.uint8 else 1),
    }
    initializers = [numpy_helper.from_array(v.astype(np.float32), k) for k, v in constants.items()]
    initializers.append(numpy_helper.from_array(np.array([batch, 3, -1], np.int64), "flat"))
    pool = {"kernel_shape": [CELL, CELL], "strides": [CELL, CELL]}
    nodes = [
        helper.make_node("Cast", ["images"], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("Div", ["floats", "scale"], ["scaled"]),
        helper.make_node("AveragePool", ["scaled"], ["means"], **pool),
        helper.make_node("Conv", ["means", "weights", "bias"], ["logits"], kernel_shape=[1, 1]),
        helper.make_node("Sigmoid", ["logits"], ["grid"]),
        helper.make_node("Reshape", ["grid", "flat"], ["scores"]),
        helper.make_node("Concat", ["boxes", "scores"], ["output0"], axis=1),
    ]
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    graph = helper.make_graph(
        nodes,
        "colours",
        [helper.make_tensor_value_info("images", kind, [batch, 3, size or "h", size or "w"])],
        [helper.make_tensor_value_info("output0", TensorProto.FLOAT, [batch, 7, cells * cells])],
        initializers,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    metadata = {"task": "detect", "names": dict(enumerate(labels)), "stride": CELL, **metadata}
    helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
    return path


def colour_classifier(path, labels=COLOURS, size=32, **metadata):
    """Write a classifier whose three labels stand for a mostly red, green or blue picture."""
    nodes = [
        helper.make_node("GlobalAveragePool", ["images"], ["means"]),
        helper.make_node("Flatten", ["means"], ["flat"]),
        helper.make_node("Mul", ["flat", "gain"], ["logits"]),
        helper.make_node("Softmax", ["logits"], ["output0"]),
    ]
    graph = helper.make_graph(
        nodes,
        "colour",
        [helper.make_tensor_value_info("images", TensorProto.FLOAT, [1, 3, size, size])],
        [helper.make_tensor_value_info("output0", TensorProto.FLOAT, [1, 3])],
        [numpy_helper.from_array(np.array(4, np.float32), "gain")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    metadata = {"task": "classify", "names": dict(enumerate(labels)), "pixel_max": 1, **metadata}
    helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
    return path


def colour_picture(*cells, size=64):
    """A grey BGR picture, with each (colour, row, column) cell filled."""
    picture = np.full((size, size, 3), 114, np.uint8)
    for colour, row, column in cells:
        cell = picture[row * CELL : (row + 1) * CELL, column * CELL : (column + 1) * CELL]
        cell[:] = 0
        cell[..., 2 - COLOURS.index(colour)] = 255
    return picture
