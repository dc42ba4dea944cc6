"""A faster first layer for an 8-bit model in ONNX Runtime.

Its quick convolutions need the channels in fours, and a picture has three. But four neighbouring
pixels are twelve bytes, and a layer that reads them as one pixel can compute the very same sums.
"""

import numpy as np
from onnx import ModelProto, NodeProto, helper, numpy_helper

from agent.workbench.optimise import graph
from agent.workbench.optimise.inputs import PIXELS
from backends.contract import Array

GROUP = 4  # pixels
PATH = ["Cast", "Transpose", "Mul", "QuantizeLinear", "DequantizeLinear", "Conv", "QuantizeLinear"]


def group_pixels(model: ModelProto) -> ModelProto:
    """Regroup the first layer, if the input's bytes lead straight to a plain convolution."""
    original, model = model, graph.copy(model)
    path = _path_from_input(model)
    if [node.op_type for node in path] != PATH:
        return original
    _, _, scaling, _, pixels_in, layer, result = path
    constants = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
    given = {each.name: helper.get_attribute_value(each) for each in layer.attribute}
    (down, across), pads = given.get("strides", (1, 1)), given.get("pads", (0,) * 4)
    _, height, width, channels = graph.input_shape(model)
    _, filters, rows, columns = graph.shapes(model)[layer.output[0]]
    step = constants[scaling.input[1]]
    is_plain = given.get("group", 1) == max(given.get("dilations", [1])) == step.size == 1
    is_plain &= given.get("auto_pad", b"NOTSET") == b"NOTSET"
    if not is_plain or GROUP % across or width % GROUP or columns * across != width:
        return original

    def constant(name: str, values: Array) -> str:
        model.graph.initializer.append(numpy_helper.from_array(values, f"grouped/{name}"))
        return f"grouped/{name}"

    # Each filter is needed once for each of the columns that a group gives.
    weights, *bias = (graph.producers(model)[name] for name in layer.input[1:])
    kernel, left = _grouped_kernel(constants[weights.input[0]], across, pads[1])
    for node in weights, *bias:
        values = [np.tile(np.ravel(constants[name]), GROUP // across) for name in node.input]
        if node is weights:
            values[0] = kernel
        else:  # The bias is counted in steps of the input, and those change.
            ratio = step.item() / constants[pixels_in.input[1]]
            values[:2] = np.rint(values[0] / ratio).astype(np.int32), values[1] * ratio
        node.input[:] = [constant(f"{node.output[0]}/{n}", each) for n, each in enumerate(values)]
    pads = pads[0], left, pads[2], kernel.shape[3] - 1 - left
    changed = {"kernel_shape": kernel.shape[2:], "strides": (down, 1), "pads": pads}
    graph.replace_all(layer.attribute, (helper.make_attribute(*each) for each in changed.items()))

    # In the runtime's own order, channels last, none of these four moves a byte.
    grouped = constant("input", np.array([1, height, width // GROUP, GROUP * channels], np.int64))
    apart = constant("output", np.array([1, rows, columns, filters], np.int64))
    before = [
        helper.make_node("Reshape", [PIXELS, grouped], ["grouped/nhwc"]),
        helper.make_node("Transpose", ["grouped/nhwc"], ["grouped/nchw"], perm=[0, 3, 1, 2]),
    ]
    after = [
        helper.make_node("Transpose", ["grouped/sums"], ["grouped/last"], perm=[0, 2, 3, 1]),
        helper.make_node("Reshape", ["grouped/last", apart], ["grouped/apart"]),
        helper.make_node("Transpose", ["grouped/apart"], result.output, perm=[0, 3, 1, 2]),
    ]
    zero = constant("zero", np.zeros((), np.uint8))
    pixels_in.input[:] = "grouped/nchw", constant("step", step.reshape(())), zero
    result.output[0] = "grouped/sums"
    nodes = list(model.graph.node)
    end = nodes.index(result) + 1
    graph.replace_all(model.graph.node, [*before, *nodes[:end], *after, *nodes[end:]])
    del model.graph.value_info[:]
    return graph.pruned(model)


def _path_from_input(model: ModelProto) -> list[NodeProto]:
    """Return the chain of nodes from the input, up to the first branch."""
    readers, name, path = graph.readers(model), PIXELS, list[NodeProto]()
    while len(path) < len(PATH) and len(readers.get(name, ())) == 1:
        path.append(readers[name][0])
        name = path[-1].output[0]
    return path


def _grouped_kernel(kernel: Array, stride: int, left: int) -> tuple[Array, int]:
    """Return the kernel over groups of pixels, and how many groups it reaches to the left."""
    filters, channels, height, width = kernel.shape
    reach = -(-left // GROUP)
    starts = range(reach * GROUP - left, (reach + 1) * GROUP - left, stride)
    groups = max(reach + 1, -(-(starts[-1] + width) // GROUP))
    wide = np.zeros((len(starts), filters, channels, height, groups * GROUP), kernel.dtype)
    for shifted, start in zip(wide, starts, strict=True):
        shifted[..., start : start + width] = kernel
    wide = wide.reshape(-1, channels, height, groups, GROUP).transpose(0, 4, 1, 2, 3)
    return wide.reshape(-1, GROUP * channels, height, groups), reach
