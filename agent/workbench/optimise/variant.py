"""A changed model, and writing it as a model directory for each runtime."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, NamedTuple

import onnx
import yaml
from onnx import ModelProto

from agent.vision.inference.model import Model
from agent.vision.inference.preprocess import Preparation
from backends import openvino

# What described the outputs before a cut, and would mislead the decoder after it.
OF_THE_OLD_HEAD = (
    *("args", "nms", "outputs", "scores", "coordinates"),
    *("box_format", "columns", "branches", "no_object", "first_class", "objectness"),
)


class Variant(NamedTuple):
    model: ModelProto
    metadata: Mapping[str, Any]
    steps: tuple[str, ...] = ()

    def metadata_without(self, keys: Collection[str]) -> dict[str, Any]:
        return {key: value for key, value in self.metadata.items() if key not in keys}

    def write(self, folder: Path, backend: str) -> None:
        folder.mkdir()
        onnx.save(self.model, folder / "model.onnx")
        if convert := RUNTIMES[backend].convert:
            convert(folder / "model.onnx", folder / "model.xml")
            (folder / "model.onnx").unlink()  # or ONNX Runtime would be chosen to run it
        text = yaml.safe_dump(dict(self.metadata), sort_keys=False, allow_unicode=True)
        note = f"# Made by `edge-agent model optimise`: {', '.join(self.steps)}.\n"
        (folder / "metadata.yaml").write_text(note + text, encoding="utf-8")


class Runtime(NamedTuple):
    convert: Callable[[Path, Path], None] | None
    quantise_between_layers: bool


RUNTIMES = {"onnxruntime": Runtime(None, True), "openvino": Runtime(openvino.convert, False)}


def preparation_of(model: Model) -> Preparation:
    keys = (field.name for field in fields(Preparation))
    return Preparation(**{key: model.facts[key].value for key in keys if key in model.facts})


def metadata_of(model: Model) -> dict[str, Any]:
    """Return all that is known of a model, since a changed graph may no longer show it."""
    values = {**model.metadata.values, "task": model.info.task}
    values["imgsz"] = model.lanes[0].input_spec.picture_size
    values |= {k: v for k, v in asdict(preparation_of(model)).items() if k in model.facts}
    values |= {k: model.facts[k].value for k in ("box_format", "first_class") if k in model.facts}
    values.pop("model_version", None)  # it is another model, whose digest will be its version
    if "names" in values:
        values["names"] = values.pop("names")  # last, being long
    return {key: list(v) if isinstance(v, tuple) else v for key, v in values.items()}
