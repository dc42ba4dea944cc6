"""Eight bits, by ONNX Runtime's quantiser: unsigned activations, and weights by channel."""

import logging
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, NodeProto

from agent.workbench.optimise import graph
from agent.workbench.optimise.first_layer import group_pixels
from agent.workbench.optimise.graph import NotApplicableError
from backends.contract import Array
from backends.onnxruntime import import_runtime

LAYERS = ("Conv", "Gemm", "MatMul")
BETWEEN_LAYERS = (
    *("Add", "Mul", "Sigmoid", "Relu", "LeakyRelu", "Clip", "Concat", "Split", "Slice"),
    *("MaxPool", "AveragePool", "GlobalAveragePool", "Resize"),
)
SILU_FLOOR = -8.0  # below it x * sigmoid(x) is zero, so no steps are spent there
HIGH_ZERO_POINT = 0.25  # of the range


class _Feeds:
    """An iterator in the form that ONNX Runtime's quantiser takes."""

    def __init__(self, name: str, tensors: Iterable[Array]) -> None:
        self._feeds: Iterator[dict[str, Array]] = ({name: tensor} for tensor in tensors)

    def get_next(self) -> dict[str, Array] | None:
        return next(self._feeds, None)


class Quantiser:
    """Calibrates once, and then quantises any choice of layers."""

    def __init__(self, model: ModelProto, tensors: Iterable[Array], scratch: Path) -> None:
        if any(
            "Quantize" in node.op_type or "QLinear" in node.op_type for node in model.graph.node
        ):
            raise NotApplicableError("it is quantised already")
        self._model = model = graph.folded(model)
        for number, node in enumerate(model.graph.node):
            node.name = f"{node.op_type}_{number}"
        weights = {each.name for each in model.graph.initializer}
        nodes = [n for n in model.graph.node if n.op_type in LAYERS and n.input[1] in weights]
        if not nodes:
            raise NotApplicableError("it has no layers with weights")
        self.layers = [node.name for node in nodes]  # in the order in which they run
        self._file, self._input = scratch / "floats.onnx", graph.input_spec(model)
        onnx.save(model, self._file)
        self._overrides = ranges = self._calibrate(tensors)
        for node in nodes:
            if node is nodes[0] or _may_overflow(**ranges[node.input[0]][0]):
                axis = _channel_axis(node)
                self._overrides[node.input[1]] = [{"axis": axis, "reduce_range": True}]

    def quantise(self, layers: Collection[str], between: bool) -> ModelProto:
        """Quantise these layers. With `between`, values stay in 8 bits from one to the next.

        ONNX Runtime needs that. OpenVINO is faster if left to fuse what lies between by itself.
        """
        nodes = self._stretches(layers) if between else list(layers)
        result = self._file.with_name("quantised.onnx")
        blank = np.zeros((1, *self._input.shape), self._input.dtype)  # our ranges override its own
        logging.disable(logging.WARNING)  # it advises steps that have been taken
        try:
            _tools().quantize_static(
                self._file,
                result,
                _Feeds(self._input.name, [blank]),
                op_types_to_quantize=[*LAYERS, *BETWEEN_LAYERS],
                nodes_to_quantize=nodes,
                activation_type=_tools().QuantType.QUInt8,
                per_channel=True,
                extra_options={
                    "TensorQuantOverrides": self._overrides,
                    "OpTypesToExcludeOutputQuantization": [] if between else list(LAYERS),
                },
            )
        finally:
            logging.disable(logging.NOTSET)
        return group_pixels(onnx.load(result)) if between else onnx.load(result)

    def _calibrate(self, tensors: Iterable[Array]) -> dict[str, list[dict[str, Any]]]:
        """Each tensor's range is the mean of its ranges for each picture, which tames outliers."""
        calibrator = _tools().create_calibrator(
            self._file,
            [*LAYERS, *BETWEEN_LAYERS],
            augmented_model_path=str(self._file.with_name("calibration.onnx")),
            extra_options={"moving_average": True},
        )
        calibrator.collect_data(_Feeds(self._input.name, tensors))
        readers, ranges = graph.readers(self._model), {}
        for name, data in calibrator.compute_data().items():
            low, high = (np.float32(np.ravel(end)[0]) for end in data.range_value)
            if sorted(node.op_type for node in readers.get(name, ())) == ["Mul", "Sigmoid"]:
                low = max(low, np.float32(SILU_FLOOR))
            ranges[name] = [{"rmin": low, "rmax": high}]
        return ranges

    def _stretches(self, layers: Collection[str]) -> list[str]:
        """Return these layers and what follows each, except the last layers and any attention."""
        made_by, nodes = graph.producers(self._model), self._model.graph.node
        inner = graph.upstream(
            self._model, (n.input[0] for n in nodes if n.name in self.layers), lambda name: False
        )
        chosen: dict[str, NodeProto] = {}
        for node in nodes:
            sources = [made_by[name].name for name in node.input if name in made_by]
            follows = node.op_type in BETWEEN_LAYERS and any(name in chosen for name in sources)
            if node.output[0] in inner and (node.name in layers or follows):
                chosen[node.name] = node
        if not chosen:
            raise NotApplicableError("it has too few layers")
        return list(chosen)


def _may_overflow(rmin: float, rmax: float) -> bool:
    """Tell whether a layer with this input needs weights of only 7 bits, which cost accuracy.

    An x86 CPU without VNNI adds two products in 16 bits. That is enough while most inputs are small
    bytes, as they are after an activation. Pixels are not, nor are values around a high zero point.
    """
    return -rmin > HIGH_ZERO_POINT * (rmax - rmin)


def _channel_axis(layer: NodeProto) -> int:
    is_transposed = any(each.name == "transB" and each.i for each in layer.attribute)
    return 0 if layer.op_type == "Conv" or is_transposed else -1


def _tools() -> Any:
    import_runtime()
    from onnxruntime import quantization

    return quantization
