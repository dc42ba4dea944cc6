"""What is known about a model: from the files beside it, and from what it carries itself."""

import ast
import contextlib
import difflib
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from agent.config.textfiles import TextFileError, read_yaml
from agent.errors import ModelError
from agent.models.discovery import LABEL_FILES
from agent.models.metadata import darknet, huggingface, labels
from agent.system.logs import log

# Ultralytics' `head` names a layer, which tells the task but not the form of the outputs.
ULTRALYTICS_TASKS = {
    "semantic": "semantic",
    "segment": "segment",
    "detect": "detect",
    "pose": "pose",
    "obb": "obb",
    "classify": "classify",
    "depth": "depth",
}
EXPORTERS_KEYS = (
    *("description", "author", "date", "version", "license", "docs", "stride", "batch"),
    *("kpt_names", "hailo_arch", "path", "train", "val", "test"),
)
# What other tools call our keys.
SYNONYMS = {
    **dict.fromkeys(("labels", "classes", "class_names", "label_list", "id2label"), "names"),
    **dict.fromkeys(("input_size", "image_size", "input_shape", "size", "width"), "imgsz"),
    **dict.fromkeys(("threshold", "confidence", "conf_threshold", "score_threshold"), "conf"),
    **dict.fromkeys(("bgr", "rgb", "swap_rb", "color_order", "channel_order"), "color"),
    **dict.fromkeys(("normalize", "normalise", "scale", "input_scale"), "pixel_max"),
    **dict.fromkeys(("letterbox", "keep_ratio", "keep_aspect_ratio"), "resize"),
    **dict.fromkeys(("model_type", "architecture", "decoder"), "head"),
    **dict.fromkeys(("activation", "multi_label", "sigmoid"), "scores"),
    "num_classes": "nc",
    "image_mean": "mean",
    "image_std": "std",
}


def _literal(value: Any) -> Any:
    """Model files carry lists and mappings as the text of Python literals."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "(", "{")):
        failures = ValueError, SyntaxError, TypeError, MemoryError, RecursionError
        with contextlib.suppress(*failures), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.literal_eval(value)
    return value


def _listed(value: Any) -> Any:
    value = _literal(value)
    if isinstance(value, str):
        return [part.strip() for part in value.split(",")]
    return value if isinstance(value, list | tuple) else [value]


def _names(value: Any) -> list[str]:
    value = _literal(value)
    if isinstance(value, str) and value.lower() == "coco":
        return list(labels.COCO_LABELS)
    if isinstance(value, dict) and all(str(key).isdecimal() for key in value):
        value = labels.by_index({int(key): name for key, name in value.items()})
    if not isinstance(value, list | tuple) or not all(type(v) in (str, int) for v in value):
        raise ValueError("give a list of labels, or `0: label` lines")
    return labels.tidy(map(str, value))


def _in_pairs(sizes: list[float]) -> list[float]:
    if not sizes or len(sizes) % 2:
        raise ValueError("give a width and a height for each anchor")
    return sizes


def _point_shape(shape: list[int]) -> list[int]:
    if len(shape) != 2 or shape[1] not in (2, 3):
        raise ValueError("give [points, 2] or [points, 3]")
    return shape


def _export_options(value: Any) -> Any:
    if not isinstance(value := _literal(value), dict):
        return value
    words = {"true": True, "false": False, "none": None}
    return {
        key: words.get(v.lower(), int(v) if v.isdecimal() else v) if isinstance(v, str) else v
        for key, v in value.items()
    }


Word = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Listed = BeforeValidator(_listed)
Positive = Annotated[float, Field(gt=0, le=100_000)]
Count = Annotated[int, Field(gt=0, le=16_384)]
Text = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f\x7f]*$")]
Head = Literal[
    "dense", "rows", "raw", "yolov5", "yolox", "darknet", "rtdetr", "detr", "ssd",
    "yunet", "scrfd", "classify", "semantic", "depth",
]  # fmt: skip
Task = Literal["detect", "segment", "pose", "obb", "classify", "semantic", "depth"]


class Keys(BaseModel):
    """The keys of `metadata.yaml` that are acted on. docs/models.md explains each."""

    model_config = ConfigDict(
        extra="allow",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        protected_namespaces=(),
    )

    name: Text | None = None
    model_version: Text | None = None
    conf: Annotated[float, Field(ge=0, le=1)] | None = None
    names: Annotated[list[str], BeforeValidator(_names)] | None = None
    nc: Annotated[int, Field(gt=0, le=labels.MAX_LABELS)] | None = None

    imgsz: Annotated[list[Count], Field(min_length=1, max_length=2), Listed] | None = None
    channels: Annotated[int, Field(ge=1, le=3)] | None = None
    resize: Annotated[Literal["letterbox", "corner", "stretch", "crop"], Word] | None = None
    crop_fraction: Annotated[float, Field(ge=0.25, le=1)] | None = None
    pad: Annotated[int, Field(ge=0, le=255)] | None = None
    color: Annotated[Literal["rgb", "bgr"], Word] | None = None
    pixel_max: Positive | None = None
    mean: Annotated[list[float], Listed] | None = None
    std: Annotated[list[Positive], Listed] | None = None

    task: Annotated[Task, Word] | None = None
    head: Annotated[Head, Word] | None = None
    ultralytics_head: str | None = None
    output_layout: Annotated[Literal["nchw", "nhwc", "nc1hwc0"], Word] | None = None
    scores: Annotated[Literal["logits", "probabilities", "independent"], Word] | None = None
    coordinates: Annotated[Literal["pixels", "normalized", "offsets"], Word] | None = None
    box_format: Annotated[Literal["xyxy", "yxyx", "cxcywh", "xywh"], Word] | None = None
    columns: Annotated[list[Literal["box", "score", "class", "batch"]], Listed] | None = None
    first_class: Annotated[int, Field(ge=0, le=1)] | None = None
    objectness: Annotated[Literal["first", "last"], Word] | None = None
    spare_class: Annotated[Literal["first", "last"], Word] | None = None
    outputs: Annotated[list[str], Field(min_length=1), Listed] | None = None
    branches: Annotated[list[Literal["boxes", "scores", "extras"]], Listed] | None = None
    reg_max: Count | None = None
    cell_offset: Annotated[float, Field(ge=0, le=1)] | None = None
    end2end: bool | None = None
    no_object: bool | None = None
    kpt_shape: Annotated[list[Count], Listed, AfterValidator(_point_shape)] | None = None
    anchors: (
        Annotated[list[Annotated[list[Positive], Listed, AfterValidator(_in_pairs)]], Listed] | None
    ) = None
    scale_x_y: Annotated[list[Positive], Field(min_length=1), Listed] | None = None
    depth_values: Annotated[Literal["metres", "log", "scdepth"], Word] | None = None
    cal_a: float | None = None
    cal_b: float | None = None

    args: Annotated[dict[str, Any], BeforeValidator(_export_options)] | None = None
    nms: bool | None = None
    semantic_baked: bool | None = None
    dla: Annotated[int, Field(ge=0)] | None = None


@dataclass(frozen=True)
class Metadata:
    values: Mapping[str, Any] = field(default_factory=dict)
    sources: Mapping[str, Path] = field(default_factory=dict)  # the file that gave each key

    def over(self, other: "Metadata") -> "Metadata":
        return Metadata({**other.values, **self.values}, {**other.sources, **self.sources})


def read_beside(file: Path, root: Path) -> Metadata:
    """Read the files from a model's folder up to `root`. For each key, the nearest wins."""
    metadata = Metadata()
    for folder in (p for p in file.parents if p.is_relative_to(root) and p.is_dir()):
        try:
            for source, values in _documents(folder, file.stem, "names" not in metadata.values):
                metadata = metadata.over(validate(values, source))
        except TextFileError as error:
            raise ModelError(str(error)) from None
        except OSError as error:
            raise ModelError(f"{error.filename}: {error.strerror}") from error
    return metadata


def validate(given: Mapping[str, Any], source: Path) -> Metadata:
    """Give each known key its type, and keep the others as they are."""
    values = {str(key): value for key, value in given.items() if value not in (None, "None", "")}
    _translate_head(values)
    try:
        typed = Keys.model_validate(values).model_dump(exclude_none=True)
    except ValidationError as error:
        fault = error.errors()[0]
        problem = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        key = f"`{fault['loc'][0]}`" if fault["loc"] else "a key"
        raise ModelError(f"{source}: {key} is wrong: {problem}") from None
    if len(typed.get("imgsz", ())) == 1:
        typed["imgsz"] *= 2
    return Metadata(typed, dict.fromkeys(typed, source))


def metadata_file(folder: Path) -> Path:
    """Return the folder's `metadata.yaml`, however it is spelt. It need not exist."""
    files = {file.name.lower(): file for file in sorted(folder.iterdir())}
    return files.get("metadata.yaml") or files.get("metadata.yml") or folder / "metadata.yaml"


def _translate_head(values: dict[str, Any]) -> None:
    head = values.get("head")
    if not isinstance(head, str) or (head.islower() and head != "v10detect"):
        return
    if head == "RTDETRDecoder":
        values["head"] = "rtdetr"
    elif task := next((t for part, t in ULTRALYTICS_TASKS.items() if part in head.lower()), None):
        values["ultralytics_head"] = values.pop("head")
        values.setdefault("task", task)


def _documents(folder: Path, stem: str, need_names: bool) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield what each file of a folder says, strongest first."""
    files = {f.name.lower(): f for f in sorted(folder.iterdir()) if not f.name.startswith(".")}
    if file := files.get(metadata_file(folder).name.lower()):
        values = read_yaml(file)
        _warn_of_misspellings(file, values)
        need_names &= not values.get("names")
        yield file, values
    lists = [file for name, file in files.items() if name.endswith(".names")]
    plain = next((files[name] for name in LABEL_FILES if name in files), None)
    if need_names and (file := plain or _own(lists, stem)):
        yield file, {"names": labels.read_labels(file)}
    networks = [f for name, f in files.items() if name.endswith(".cfg") and darknet.is_network(f)]
    if file := _own(networks, stem):
        yield file, darknet.read_cfg(file)
    for name, read in huggingface.READERS.items():
        if file := files.get(name):
            yield file, read(file)


def _own(files: list[Path], stem: str) -> Path | None:
    """Return the only file or, of several, the one that is named like the model."""
    if len(files) <= 1:
        return files[0] if files else None
    if alike := [file for file in files if stem.lower().startswith(file.stem.lower())]:
        return max(alike, key=lambda file: len(file.stem))
    raise ModelError(
        f"{files[0].parent} holds both {files[0].name} and {files[1].name}; "
        f"keep one, or name the model's own {stem}{files[0].suffix}"
    )


def _warn_of_misspellings(file: Path, values: Mapping[str, Any]) -> None:
    """Other keys may be the user's own notes, so only those that look like ours are warned of."""
    meanings = SYNONYMS | {key: key for key in Keys.model_fields}
    for key, value in values.items():
        if key in Keys.model_fields or key in EXPORTERS_KEYS:
            continue
        if key in ("iou", "max_det", "agnostic_nms"):
            log.warning(f"{file}: the key {key!r} has no effect; see `detect` in the settings")
        elif isinstance(value, dict) and (inner := sorted(value.keys() & meanings.keys())):
            log.warning(f"{file}: `{inner[0]}` has no effect under {key!r}; do not indent it")
        elif near := difflib.get_close_matches(str(key).lower(), meanings, 1, 0.75):
            log.warning(
                f"{file}: the key {key!r} is not known; did you mean `{meanings[near[0]]}`?"
            )
