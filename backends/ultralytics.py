"""A bridge to the user's own Ultralytics, for formats that need a whole framework.

It only runs the network: pictures are prepared, and outputs decoded, as for any other backend.
"""

import contextlib
import importlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from backends import simple_session
from backends.contract import Array, Finding, Options
from backends.library import Library, chatter_to_stderr
from backends.shapes import picture_spec

ULTRALYTICS = Library(
    "Ultralytics",
    ("ultralytics.nn.autobackend",),
    "export the model to ONNX, or run: pip install ultralytics (AGPL-3.0)",
)
probe = ULTRALYTICS.probe

# Ultralytics knows these formats by the name of their folder.
FOLDER_NAMES = {
    "saved_model.pb": "model_saved_model",
    ".pdiparams": "model_paddle_model",
    ".pte": "model_executorch_model",
    ".axm": "model_axelera_model",
}


def diagnose() -> list[Finding]:
    with _quiet():
        return ULTRALYTICS.diagnose()


def open(file: Path, options: Options) -> simple_session.Session:
    with _quiet(), ULTRALYTICS.failures(), _recognisable(file) as path:
        runtime, torch = ULTRALYTICS.load(), importlib.import_module("torch")
        torch.set_num_threads(simple_session.threads(options))
        device = torch.device(options.settings.get("device", "cpu"))
        model = runtime.AutoBackend(str(path), device=device).eval()
        is_checkpoint = file.suffix.lower() == ".pt"
        metadata = _as_if_exported(model.model) if is_checkpoint else dict(model.metadata or {})
        spec = picture_spec("images", [1, 0, 0, 0], "float32", {**metadata, **options.metadata})

        def infer(batch: Array) -> Sequence[Array]:
            with torch.inference_mode():
                result = model(torch.from_numpy(batch).to(model.device))
            tensors = result if isinstance(result, list | tuple) else [result]
            return [tensor.cpu().numpy() for tensor in tensors]

        return simple_session.Session(spec, [infer], metadata)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Keep Ultralytics from installing packages, reporting usage, and printing among results."""
    os.environ.update(YOLO_AUTOINSTALL="false", YOLO_OFFLINE="true", YOLO_VERBOSE="false")
    with chatter_to_stderr():
        yield


@contextlib.contextmanager
def _recognisable(file: Path) -> Iterator[Path]:
    """Yield the path that Ultralytics expects, whatever the model's folder is called by now."""
    file = file.absolute()
    if name := FOLDER_NAMES.get(file.name.lower()) or FOLDER_NAMES.get(file.suffix.lower()):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, name).symlink_to(file.parent)
            yield Path(folder, name)
    else:
        yield next((folder for folder in file.parents if folder.suffix == ".mlpackage"), file)


def _as_if_exported(network: Any) -> dict[str, Any]:
    """Make a checkpoint give the outputs of an export, and return an export's metadata."""
    head = network.model[-1]
    head.export, head.format = True, "torchscript"
    metadata = {
        "task": network.task,
        "head": type(head).__name__,
        "names": network.names,
        "imgsz": dict(network.args).get("imgsz", 640),
        "channels": network.yaml.get("channels", 3),
        "end2end": bool(getattr(head, "end2end", False)),
        "kpt_shape": getattr(head, "kpt_shape", None),
    }
    return {key: value for key, value in metadata.items() if value is not None}
