"""Reading an ONNX graph into one plain form, and finding out about its tensors."""

import tempfile
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from backends import size_inputs
from backends.contract import Array, Spec
from backends.onnxruntime import CPU, import_runtime
from backends.shapes import picture_spec
from decoders.evidence import STRIDES

LEAST_OPSET = 13  # the first that can quantise weights by channel

Shape = tuple[int, ...]
Size = tuple[int, int]  # height, width


class NotApplicableError(Exception):
    """A step does not apply to this model or these pictures. The text says why."""


def plain(model: ModelProto, picture: Spec) -> ModelProto:
    """Rewrite a model with 32-bit floats, one fixed input, named nodes and no Constant nodes."""
    model = copy(model)
    opset = next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    if opset < LEAST_OPSET:
        model = onnx.version_converter.convert_version(model, LEAST_OPSET)
    model.ir_version = max(model.ir_version, 7)  # before 4, weights had to be inputs too
    graph = model.graph
    _fix_size_inputs(model, picture)
    for number, node in enumerate(list(graph.node)):
        node.name = f"{node.op_type}_{number}"
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            graph.initializer.append(node.attribute[0].t)
            graph.initializer[-1].name = node.output[0]
            graph.node.remove(node)
    _widen_half_floats(model)
    kind = TensorProto.UINT8 if picture.dtype == "uint8" else TensorProto.FLOAT
    set_input(model, picture.name, kind, (1, *picture.shape))
    del graph.value_info[:], model.metadata_props[:]
    return model


def _fix_size_inputs(model: ModelProto, picture: Spec) -> None:
    """Turn the inputs that give the picture's size into constants."""
    weights = {each.name for each in model.graph.initializer}
    dtypes = {each.name: _dtype(each) for each in model.graph.input if each.name not in weights}
    for name, value in size_inputs.values(dtypes, picture).items():
        model.graph.initializer.append(numpy_helper.from_array(value, name))


def _dtype(tensor: ValueInfoProto) -> str:
    return helper.tensor_dtype_to_np_dtype(tensor.type.tensor_type.elem_type).name


def _widen_half_floats(model: ModelProto) -> None:
    """Convert 16-bit floats to 32 bits, which a CPU uses anyway and the quantiser needs."""
    graph = model.graph
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for tensor in [*graph.initializer, *(attribute.t for attribute in attributes)]:
        if tensor.data_type == TensorProto.FLOAT16:
            wide = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(wide, tensor.name))
    for attribute in attributes:
        if attribute.name == "to" and attribute.i == TensorProto.FLOAT16:
            attribute.i = TensorProto.FLOAT
    for output in graph.output:
        if output.type.tensor_type.elem_type == TensorProto.FLOAT16:
            output.type.tensor_type.elem_type = TensorProto.FLOAT


def copy(model: ModelProto) -> ModelProto:
    duplicate = ModelProto()
    duplicate.CopyFrom(model)
    return duplicate


def replace_all(field: Any, items: Iterable[Any]) -> None:
    """Assign to a repeated field, which protobuf does not allow."""
    items = list(items)
    del field[:]
    field.extend(items)


def set_input(model: ModelProto, name: str, kind: int, shape: Shape) -> None:
    replace_all(model.graph.input, [helper.make_tensor_value_info(name, kind, shape)])


def input_shape(model: ModelProto) -> Shape:
    return tuple(side.dim_value for side in model.graph.input[0].type.tensor_type.shape.dim)


def input_size(model: ModelProto) -> Size:
    return input_spec(model).picture_size


def input_spec(model: ModelProto) -> Spec:
    source = model.graph.input[0]
    return picture_spec(source.name, input_shape(model), _dtype(source), {})


def ends_in_maps(model: ModelProto) -> bool:
    """Tell whether each output is a map over the input, with its channels first."""
    outputs = run_blank(model, [output.name for output in model.graph.output])
    return all(stride_of(output.shape, input_size(model)) for output in outputs)


def stride_of(shape: Shape, size: Size) -> int | None:
    """Return the stride of a tensor that is a map over the input, with its channels first."""
    grids = {tuple(-(-side // stride) for side in size): stride for stride in STRIDES[::-1]}
    return grids.get(shape[2:]) if shape[:1] == (1,) else None


def producers(model: ModelProto) -> dict[str, NodeProto]:
    return {name: node for node in model.graph.node for name in node.output}


def readers(model: ModelProto) -> dict[str, list[NodeProto]]:
    found: dict[str, list[NodeProto]] = {}
    for node in model.graph.node:
        for name in node.input:
            found.setdefault(name, []).append(node)
    return found


def upstream(model: ModelProto, names: Iterable[str], stop: Callable[[str], bool]) -> set[str]:
    """Return these tensors and all that they are computed from, as far back as `stop`."""
    made_by, seen, waiting = producers(model), set(), list(names)
    while waiting:
        if (name := waiting.pop()) not in seen:
            seen.add(name)
            if name in made_by and not stop(name):
                waiting += made_by[name].input
    return seen


def ending_at(model: ModelProto, outputs: dict[str, Shape]) -> ModelProto:
    model = copy(model)
    declared = (helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in outputs.items())
    replace_all(model.graph.output, declared)
    return pruned(model)


def pruned(model: ModelProto) -> ModelProto:
    """Remove, in place, whatever the outputs do not need."""
    graph = model.graph
    needed = upstream(model, (output.name for output in graph.output), stop=lambda name: False)
    replace_all(graph.node, (node for node in graph.node if needed.intersection(node.output)))
    replace_all(graph.initializer, (each for each in graph.initializer if each.name in needed))
    return model


def shapes(model: ModelProto) -> dict[str, Shape]:
    """Return every tensor's shape. A run finds them even where shape inference gives up."""
    probe = copy(model)
    names = [name for node in model.graph.node for name in node.output if name]
    probe.graph.node.extend(helper.make_node("Shape", [name], [f"{name}/shape"]) for name in names)
    found = run_blank(probe, [f"{name}/shape" for name in names])
    known = {name: tuple(shape.tolist()) for name, shape in zip(names, found, strict=True)}
    return known | {model.graph.input[0].name: input_shape(model)}


def run_blank(model: ModelProto, names: Sequence[str]) -> list[Array]:
    """Return what these tensors hold when the input is all zeros."""
    probe, spec = copy(model), input_spec(model)
    replace_all(probe.graph.output, map(helper.make_empty_tensor_value_info, names))
    session = _session(probe, "ORT_DISABLE_ALL")
    return list(session.run(None, {spec.name: np.zeros((1, *spec.shape), spec.dtype)}))


def folded(model: ModelProto) -> ModelProto:
    """Compute the constants, and merge batch normalisation into the convolutions."""
    with tempfile.TemporaryDirectory() as folder:
        _session(model, "ORT_ENABLE_BASIC", saved_as=f"{folder}/folded.onnx")
        result = onnx.load(f"{folder}/folded.onnx")
    replace_all(result.opset_import, model.opset_import)  # the runtime adds all that it knows
    del result.graph.value_info[:]
    return result


def _session(model: ModelProto, level: str, saved_as: str = "") -> Any:
    runtime = import_runtime()
    tuning = runtime.SessionOptions()
    tuning.log_severity_level, tuning.intra_op_num_threads = 4, 1
    tuning.graph_optimization_level = getattr(runtime.GraphOptimizationLevel, level)
    tuning.optimized_model_filepath = saved_as
    return runtime.InferenceSession(model.SerializeToString(), tuning, [CPU])
