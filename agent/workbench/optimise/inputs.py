"""Changing what a model takes: the size of its input, and bytes in place of floats."""

import math
from collections.abc import Iterable

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from agent.vision.inference.preprocess import Preparation
from agent.workbench.optimise import graph
from agent.workbench.optimise.graph import NotApplicableError, Shape, Size
from decoders.geometry import place

LEAST_STRIDE = 32
PIXELS = "input/pixels"


def refit(model: ModelProto, pictures: Iterable[Size], how: Preparation) -> ModelProto:
    """Drop the border that these pictures leave blank. They are scaled just as before."""
    if how.resize not in ("letterbox", "corner"):
        raise NotApplicableError(f"`resize: {how.resize}` leaves no blank border")
    old, shapes = graph.input_size(model), graph.shapes(model)
    if not graph.ends_in_maps(model):
        raise NotApplicableError("its head is built for one size")
    step = max(LEAST_STRIDE, *(graph.stride_of(s, old) or 0 for s in shapes.values()))
    placed = [place(size, old, how.resize) for size in pictures]
    needed = max(at.height for at in placed), max(at.width for at in placed)
    height, width = (min(math.ceil(a / step) * step, b) for a, b in zip(needed, old, strict=True))
    if (height, width) == old:
        raise NotApplicableError(f"these pictures need all of its {old[0]}x{old[1]}")

    model, source = graph.copy(model), model.graph.input[0]
    _refit_constants(model, shapes, old, (height, width))
    _, first, _, last = shapes[source.name]
    shape = (1, first, height, width) if first in (1, 3) else (1, height, width, last)
    graph.set_input(model, source.name, source.type.tensor_type.elem_type, shape)
    names = [output.name for output in model.graph.output]
    found = graph.run_blank(model, names)
    return graph.ending_at(model, {n: each.shape for n, each in zip(names, found, strict=True)})


def _refit_constants(model: ModelProto, shapes: dict[str, Shape], old: Size, new: Size) -> None:
    """Write the new grid into the constant shapes that attention and some upsampling have."""
    constants = {each.name for each in model.graph.initializer}
    strides: dict[str, int] = {}  # of the last map from which a tensor was made
    for node in model.graph.node:
        shape = shapes[node.output[0]]
        inherited = next((strides[name] for name in node.input if name in strides), 1)
        stride = graph.stride_of((1, 1, *shape[-2:]), old) or inherited
        strides |= dict.fromkeys(node.output, stride)
        position = {"Reshape": 1, "Resize": 3}.get(node.op_type, len(node.input))
        if position < len(node.input) and node.input[position] in constants:
            before, after = ((rows // stride, columns // stride) for rows, columns in (old, new))
            target = np.array(_on_new_grid(shape, before, after), np.int64)
            node.input[position] = f"{node.name}/target"  # the old one may be shared
            model.graph.initializer.append(numpy_helper.from_array(target, node.input[position]))


def _on_new_grid(shape: Shape, before: Size, after: Size) -> Shape:
    for axis in reversed(range(1, len(shape))):
        if shape[axis : axis + 2] == before:
            return (*shape[:axis], *after, *shape[axis + 2 :])
        if shape[axis] * shape[0] == math.prod(before):  # a batch of areas divides the cells
            return (*shape[:axis], math.prod(after) // shape[0], *shape[axis + 1 :])
    return shape


def take_bytes(model: ModelProto, how: Preparation) -> ModelProto:
    """Take pixels as they come, a quarter of the size, and scale them inside the model."""
    source = model.graph.input[0]
    if source.type.tensor_type.elem_type == TensorProto.UINT8:
        raise NotApplicableError("it takes bytes already")
    model, shape = graph.copy(model), graph.input_shape(model)
    planar = shape[1] in (1, 3)
    channels = shape[1] if planar else shape[3]
    mean, std = (np.resize(each, channels) for each in (how.mean, how.std))
    nodes = [helper.make_node("Cast", [PIXELS], ["input/Cast"], to=TensorProto.FLOAT)]
    if planar:
        nodes.append(
            helper.make_node("Transpose", nodes[-1].output, ["input/T"], perm=[0, 3, 1, 2])
        )
    for operator, values, idle in ("Mul", how.pixel_max / 255 / std, 1), ("Sub", mean / std, 0):
        if (values != idle).any():
            values = values[:1] if len(set(values)) == 1 else values
            operand = values.astype(np.float32).reshape((-1, 1, 1) if planar else -1)
            model.graph.initializer.append(numpy_helper.from_array(operand, f"input/{operator}/by"))
            operands = [*nodes[-1].output, f"input/{operator}/by"]
            nodes.append(helper.make_node(operator, operands, [f"input/{operator}"]))
    nodes[-1].output[0] = source.name
    graph.replace_all(model.graph.node, [*nodes, *model.graph.node])
    graph.set_input(model, PIXELS, TensorProto.UINT8, (1, *graph.input_size(model), channels))
    return model


def give_channels_last(model: ModelProto) -> ModelProto:
    """Put the outputs' channels last, which is the order that runtimes compute 8-bit maps in."""
    model, shapes, outputs = graph.copy(model), graph.shapes(model), {}
    for output in model.graph.output:
        batch, channels, *grid = shapes[output.name]
        outputs[name := f"{output.name}/nhwc"] = (batch, *grid, channels)
        model.graph.node.append(
            helper.make_node("Transpose", [output.name], [name], perm=[0, 2, 3, 1])
        )
    return graph.ending_at(model, outputs)
