"""What `yolo export` leaves loads by its path alone, and gives Ultralytics' own answers."""

import json
import shutil
from pathlib import Path

import pytest

from agent.models.discovery import find_candidates
from agent.models.metadata.merge import read_beside
from backends.table import BACKENDS
from tests.backends import contract
from tests.runtimes import workshop
from tests.runtimes.workshop import edge_agent, export

pytestmark = workshop.MARKS

MODELS = ("yolov8n", "yolo11n-seg")
ON_BOARDS = ("openvino", "ncnn", "mnn", "litert")


def answered_by(venv, model, picture, **options):
    run = edge_agent(venv, "predict", model, picture, **options)
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)["model"]["backend"]


@pytest.fixture
def picture(kit):
    return min((kit / "coco/images").iterdir())


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("runtime", ON_BOARDS)
def test_an_export_runs_with_only_its_extra(runtime, model):
    workshop.check("board", model, export(f"{model}-{runtime}"))


def test_tensorflows_ssd_runs_with_its_label_map(kit):
    model, picture = kit / "other-models/ssd-mobilenet-v1", kit / "coco/images/000000000785.jpg"
    best = json.loads(edge_agent("board", "predict", model, picture).stdout)["detections"][0]
    assert (best["label"], best["score"]) == ("person", pytest.approx(0.66, abs=0.01))
    assert best["box"] == pytest.approx([278, 37, 495, 390], abs=1)


@pytest.mark.parametrize("model", MODELS)
def test_onnx_runs_on_opencv(kit, model):
    workshop.check("board", model, kit / "models" / model, backend="opencv")


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("format", ["checkpoint", "torchscript", "executorch", "paddle"])
def test_the_bridge_runs_a_frameworks_format(kit, format, model):
    is_checkpoint = format == "checkpoint"
    path = kit / "weights" / f"{model}.pt" if is_checkpoint else export(f"{model}-{format}")
    workshop.check("main", model, path)


@pytest.mark.parametrize("model", MODELS)
def test_the_bridge_runs_tensorflows_formats(model):
    graph = export(f"{model}-graphdef")
    workshop.check("tensorflow", model, graph)
    workshop.check("tensorflow", model, graph.with_name(f"{model}_saved_model"), "ultralytics")


@pytest.mark.parametrize("model", MODELS)
def test_a_saved_models_folder_runs_without_tensorflow(model):
    """It holds .tflite files of the older kind, with channels last."""
    workshop.check("board", model, export(f"{model}-graphdef").with_name(f"{model}_saved_model"))


@pytest.mark.parametrize(
    ("venv", "name"),
    [
        *(("board", runtime) for runtime in (*ON_BOARDS, "litert-int8")),
        ("main", "torchscript"),
    ],
)
def test_the_contract_is_kept(venv, name):
    (found,) = find_candidates(export(f"yolov8n-{name}"))
    metadata = read_beside(found.file, found.root).values
    python = workshop.venv(venv) / "python"
    # Keeping even the weights of each load would take 30 times 3 MB or more.
    contract.verify(
        found.backend, found.file, metadata=metadata, python=python, loads=30, growth_mb=20
    )


@pytest.mark.parametrize(
    ("venv", "runtimes"),
    [("board", ON_BOARDS), ("main", ["ultralytics"]), ("simulator", ["imx500"])],
)
def test_doctor_lists_what_is_installed(venv, runtimes):
    backends = json.loads(edge_agent(venv, "doctor", "--json").stdout)["backends"]
    assert [backends[name]["reason"] for name in runtimes] == [None] * len(runtimes)


def test_a_folder_of_many_exports_runs_them_in_order_of_rank(kit, picture, tmp_path):
    sources = {runtime: export(f"yolov8n-{runtime}") for runtime in ON_BOARDS}
    for runtime, path in {**sources, "onnxruntime": kit / "models/yolov8n/yolov8n.onnx"}.items():
        (tmp_path / runtime).mkdir()
        for file in path.iterdir() if path.is_dir() else [path]:
            (tmp_path / runtime / file.name).symlink_to(file)
    for runtime in (name for name in BACKENDS if (tmp_path / name).exists()):
        assert answered_by("board", tmp_path, picture) == runtime
        shutil.rmtree(tmp_path / runtime)


@pytest.mark.parametrize("runtime", ON_BOARDS)
def test_the_daemon_serves_an_export(make_daemon, picture, runtime):
    source = {"url": str(picture), "loop": True, "max_fps": 2}
    daemon = make_daemon(model=str(export(f"yolov8n-{runtime}")), sources={"cam": source})
    daemon.start(command=[workshop.venv("board") / "edge-agent"])
    result = daemon.wait("detections/cam", lambda result: result["detections"])
    assert result["model"]["backend"] == runtime


@pytest.mark.parametrize(
    ("venv", "name"), [*(("board", runtime) for runtime in ON_BOARDS), ("main", "torchscript")]
)
def test_a_runtime_reports_nothing_and_installs_nothing(venv, name, picture, tmp_path):
    env = {"PYTHONPATH": str(Path(__file__).with_name("watchful")), "HOME": str(tmp_path)}
    assert answered_by(venv, export(f"yolov8n-{name}"), picture, env=env)
    assert (tmp_path / "attempts").read_text() == ""
    assert not (tmp_path / "intel").exists()  # where OpenVINO keeps the id that it reports under
