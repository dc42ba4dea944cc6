"""Scratch venvs and real exports, made once and kept outside the repository.

python -m tests.runtimes.workshop [EXPORT ...]     makes the named ones, or all, ahead of time
"""

import contextlib
import fcntl
import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import pytest

HERE = Path(__file__).resolve().parent
PROJECT = HERE.parents[1]
KIT = PROJECT.parent / "shared" / "kit"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "edge-agent-runtimes"
MARKS = [pytest.mark.runtimes, pytest.mark.timeout(3600)]  # a test may have to make its export

# No exporter may report usage or install anything. CI is the switch that OpenVINO reads.
QUIET = {
    "CI": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "YOLO_AUTOINSTALL": "false",
    "YOLO_CONFIG_DIR": str(CACHE),
    "YOLO_OFFLINE": "1",
}

EXPORTER = "ultralytics==8.4.190 onnx onnxslim onnxruntime"
TORCH = "torch==2.14.1 torchvision==0.29.1"
VENVS = {
    "main": f"{EXPORTER} {TORCH} openvino nncf ncnn pnnx==20260526 MNN executorch litert-torch "
    "ai-edge-litert ai-edge-quantizer paddlepaddle<3.3 x2paddle six transformers timm "
    "tritonclient[http,grpc] faster-coco-eval",
    "tensorflow": f"{EXPORTER} {TORCH} tensorflow<=2.19.0 tf_keras<=2.19.0 onnx2tf>=1.26.3,<1.29 "
    "sng4onnx onnx_graphsurgeon ai-edge-litert protobuf>=5",
    "imx500": f"{EXPORTER} torch>=2.9,<2.12 model-compression-toolkit edge-mdt-cl edge-mdt-tpc "
    "pydantic<2.12 imx500-converter[pt] onnxruntime-extensions faster-coco-eval",
    "triton": "nvidia-pytriton==0.7.0 numpy<2 onnxruntime",
    "peer": f"{EXPORTER} {TORCH} openvino nncf paho-mqtt lap",  # for `make bench`
    "sahi": f"sahi==0.12.8 ultralytics onnx onnxruntime {TORCH}",
    "board": "",
    "simulator": "",
}
# These get only what a user's `pip install '.[extra]'` gives, so that a gap in an extra shows.
EXTRAS = {"board": "[litert,mnn,ncnn,openvino,triton,val]", "simulator": "[imx500,val]"}


class Export(NamedTuple):
    venv: str
    source: str  # a checkpoint of the kit, or a model of Hugging Face
    arguments: str
    result: str  # what the exporter leaves in its folder


def _both(name, venv, arguments, suffix):
    return {
        f"{model}-{name}": Export(venv, model, arguments, model + suffix)
        for model in ("yolov8n", "yolo11n-seg")
    }


def _eight_bit(name, suffix, venv="main", more=""):
    arguments = f"format={name} quantize=8 data=data.yaml {more}"
    return Export(venv, "yolov8n", arguments, f"yolov8n{suffix}")


EXPORTS = {  # the quick ones first
    **_both("openvino", "main", "format=openvino", "_openvino_model"),
    **_both("ncnn", "main", "format=ncnn", "_ncnn_model"),
    **_both("mnn", "main", "format=mnn", ".mnn"),
    **_both("torchscript", "main", "format=torchscript", ".torchscript"),
    **_both("paddle", "main", "format=paddle", "_paddle_model"),
    **_both("litert", "main", "format=litert", ".tflite"),
    **_both("executorch", "main", "format=executorch", "_executorch_model"),
    "detr": Export("main", "facebook/detr-resnet-50", "", "."),
    "resnet": Export("main", "microsoft/resnet-50", "", "."),
    "yolov8n-openvino-int8": _eight_bit("openvino", "_int8_openvino_model"),
    "yolov8n-litert-int8": _eight_bit("litert", "_int8.tflite"),
    **_both("graphdef", "tensorflow", "format=pb", ".pb"),  # leaves a SavedModel beside it
    "yolov8n-imx500": _eight_bit("imx", "_imx_model", "imx500", "fraction=0.03"),
    # The fastest that Ultralytics makes for 16:9 video on a CPU, for `make bench`.
    "yolov8n-peer": _eight_bit("openvino", "_int8_openvino_model", "peer", "imgsz=[384,640]"),
}


def venv(name):
    """The `bin` folder of a scratch venv. All but other people's tools hold this project too."""
    folder, project = CACHE / "venvs" / name, []
    if name not in ("triton", "peer", "sahi"):
        project = ["-e", f"{PROJECT}{EXTRAS.get(name, '')}", "pytest"]
    with _step(folder, VENVS[name]) as run:
        if run:
            uv = [sys.executable, "-m", "uv"]
            run(*uv, "venv", "--allow-existing", "--python", sys.executable, folder)
            run(*uv, "pip", "install", "--python", folder, *VENVS[name].split(), *project)
    return folder / "bin"


def export(name):
    """The path of an export, as a user would give it."""
    recipe, folder = EXPORTS[name], CACHE / "exports" / name
    programs = venv(recipe.venv)
    with _step(folder, repr(recipe[:3])) as run:
        if run:
            script = "export_hub.py" if "/" in recipe.source else "export_yolo.py"
            arguments = [KIT, recipe.source, *recipe.arguments.split()]
            run(programs / "python", HERE / script, *arguments, path=programs)
    return folder / recipe.result


def edge_agent(name, *arguments, env=None):
    """Run a venv's command to its end."""
    command = [venv(name) / "edge-agent", *map(str, arguments)]
    return subprocess.run(command, env=user_env(env), capture_output=True, text=True)


def user_env(more=None):
    """Without CI, under which some runtimes keep quiet by themselves."""
    return {**{key: value for key, value in os.environ.items() if key != "CI"}, **(more or {})}


def check(name, case, model, backend="auto"):
    """Assert that a model passes the kit's check.py."""
    command = shlex.quote(str(venv(name) / "edge-agent"))
    run = subprocess.run(
        [sys.executable, KIT / "check.py", case, "--model", model, "--command", command],
        env=user_env({"EDGE_AGENT_BACKEND": backend}),
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr


@contextlib.contextmanager
def _step(folder, recipe):
    """Give a way to run commands in an empty `folder`, or None if `recipe` has filled it before."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    done, log = (folder.with_name(f"{folder.name}.{suffix}") for suffix in ("done", "log"))

    def run(*command, path=""):
        env = {**os.environ, **QUIET, "PATH": f"{path}{os.pathsep}{os.environ['PATH']}".lstrip(":")}
        status = subprocess.run(command, cwd=folder, env=env, stdout=output, stderr=output)
        if status.returncode:
            raise RuntimeError(f"{folder.name} failed; {log} ends:\n{log.read_text()[-2000:]}")

    with log.open("a") as output:
        fcntl.flock(output, fcntl.LOCK_EX)  # tests may run side by side
        if done.exists() and done.read_text() == recipe:
            yield None
            return
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        yield run
        done.write_text(recipe)


if __name__ == "__main__":
    failed = False
    for wanted in sys.argv[1:] or EXPORTS:
        start = time.monotonic()
        try:
            print(export(wanted), f"({time.monotonic() - start:.0f} s)", flush=True)
        except RuntimeError as error:
            print(error, file=sys.stderr)
            failed = True
    sys.exit(failed)
