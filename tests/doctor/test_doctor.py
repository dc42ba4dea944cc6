"""`doctor` says what a board can run and, for each thing that it cannot, the cause and the fix."""

import json

import cv2
import pytest
import yaml

from agent.config.settings import Settings
from agent.doctor import checks
from agent.supervisor.orders.kinds.connection import ConnectionRecord
from agent.supervisor.orders.kinds.settings import SettingsRecord
from agent.system import records
from tests.support import boards
from tests.support.models import colour_classifier, colour_detector, colour_picture
from tests.support.waiting import free_port

CONTRACT = ("hailo", "nnie", "rknn", "tensorrt", "onnxruntime")


@pytest.fixture
def doctor(edge_agent, tmp_path):
    """The JSON report on a board with these accelerators."""

    def doctor(*arguments, on=(), fault="", **hardware):
        env = boards.install(tmp_path / "board", *on, **hardware)
        (tmp_path / "board/fault").write_text(fault)
        env["EDGE_AGENT_STATE_DIR"] = str(tmp_path / "state")
        run = edge_agent("doctor", "--json", *arguments, env=env)
        report = json.loads(run.stdout)
        assert run.returncode == (0 if report["ok"] else 1), run.stderr
        return report

    return doctor


@pytest.fixture
def model(tmp_path):
    return boards.add_exports(colour_detector(tmp_path / "model/colours.onnx"))


@pytest.fixture
def picture(tmp_path):
    cv2.imwrite(str(tmp_path / "cells.png"), colour_picture(("red", 1, 2), ("blue", 4, 4)))
    return tmp_path / "cells.png"


def config(folder, **settings):
    (folder / "settings.yaml").write_text(yaml.safe_dump(settings))
    return "--config", folder / "settings.yaml"


def faults(findings):
    return {f["subject"]: f"{f['detail']}; {f['fix']}" for f in findings if not f["ok"]}


def test_each_missing_file_is_named(doctor, tmp_path):
    login = {"password_file": "gone"}
    settings = {
        "mqtt": {"username": "me", **login},
        "sources": {"yard": {"url": f"rtsp://me@127.0.0.1:{free_port()}/", **login}},
        "updates": {"trusted_keys": ["gone"]},
    }
    report = doctor(*config(tmp_path, **settings))
    for section in ("broker", "sources", "keys"):
        (fault,) = faults(report[section]).values()
        assert f"{tmp_path / 'gone'}" in fault and "No such file" in fault


def test_sound_settings_on_a_plain_board(doctor, broker, model, picture, tmp_path):
    sources = {"door": {"url": str(picture)}}
    report = doctor(*config(tmp_path, model=str(model), sources=sources), "--broker", broker.url)
    assert report["ok"]
    for name in CONTRACT:
        verdict, usable = report["backends"][name], name == "onnxruntime"
        assert (verdict["available"], bool(verdict["reason"])) == (usable, not usable)
    assert report["sources"][0]["detail"] == "gives frames of 64x64"
    assert report["broker"][0]["detail"].startswith("logged in")
    assert report["model"][0]["detail"] == "colours.onnx loads: detect, 3 classes"
    assert not (tmp_path / "state").exists()


def test_each_wrong_setting_gets_its_fix_and_no_password_shows(edge_agent, model, tmp_path):
    (tmp_path / "file").touch()
    settings = {
        "model": str(model),
        "detect": {"classes": ["red", "purple"]},
        "sources": {"door": {"url": f"rtsp://admin:hunter2@127.0.0.1:{free_port()}/live"}},
        "mqtt": {"url": f"mqtt://me:hunter2@127.0.0.1:{free_port()}"},
        "state_dir": str(tmp_path / "file/state"),
    }
    run = edge_agent("doctor", *config(tmp_path, **settings), env=boards.install(tmp_path))
    lines = [line.split() for line in run.stdout.splitlines() if line]
    failed = {line[1]: lines[i + 1][0] for i, line in enumerate(lines) if line[0] == "FAIL"}
    assert failed == dict.fromkeys(["door", "connection", "labels", "access"], "fix:")
    assert (run.returncode, lines[-1]) == (1, ["Problems:", "4"])
    assert "hunter2" not in run.stdout + run.stderr


def test_a_present_but_unusable_accelerator_is_a_problem(doctor):
    report = doctor(on=["hailo"], driver="4.21.0")
    hailo = report["backends"]["hailo"]
    assert (report["ok"], hailo["present"], hailo["available"]) == (False, True, False)
    assert "does not match driver 4.21.0; run `sudo apt" in hailo["reason"]


def test_a_pinned_backend_that_is_absent_is_a_problem(doctor):
    report = doctor("--backend", "rknn")
    assert faults(report["backends"]["rknn"]["findings"]).keys() == {"settings"}


@pytest.mark.parametrize(
    ("fault", "seconds", "reason"),
    [
        ("crash-on-load", 60, "crashed (Segmentation fault)"),
        pytest.param("hang-on-load", 10, "hung", marks=pytest.mark.faults),
    ],
)
def test_a_library_that_crashes_or_hangs_stops_no_other_check(doctor, fault, seconds, reason):
    backends = doctor("--timeout", seconds, on=["nnie", "tensorrt"], fault=fault)["backends"]
    assert reason in backends["nnie"]["reason"]
    assert backends["tensorrt"]["available"] and backends["onnxruntime"]["available"]


def test_a_model_for_another_chip_is_named_and_the_fallback_checked(doctor, model, tmp_path):
    report = doctor(*config(tmp_path, model=str(model)), on=["rknn"], soc="rk3566")
    assert "is for the rk3588, and this is a rk3566" in faults(report["model"])["rknn"]
    assert (report["model"][-1]["subject"], report["model"][-1]["ok"]) == ("onnxruntime", True)


@pytest.mark.parametrize(
    "backend",
    ["hailo", "tensorrt", *(pytest.param(b, marks=pytest.mark.faults) for b in ("nnie", "rknn"))],
)
def test_the_self_test_passes_on_a_sound_board(doctor, model, picture, backend):
    (model / "colours.engine").unlink()  # so that TensorRT builds
    report = doctor("--self-test", model, "--picture", picture, on=[backend])
    details = {finding["subject"]: finding["detail"] for finding in report["self_test"][backend]}
    assert report["ok"], report["self_test"]
    assert {"load", "repeat", "speed", "readings", "reload"} <= details.keys()
    assert details["agreement"] == "2 of 2 results agree with the ONNX file"
    assert ("build" in details) == (backend == "tensorrt")


def test_the_self_test_notices_swapped_colours(doctor, model, picture):
    boards.nnie.convert(model / "colours.onnx", model, order="bgr")
    report = doctor("--self-test", model, "--picture", picture, on=["nnie"])
    assert "check `color`" in faults(report["self_test"]["nnie"])["agreement"]


@pytest.mark.faults
def test_the_self_test_survives_a_crash_in_a_job(doctor, model):
    report = doctor("--self-test", model, on=["rknn"], fault="crash")
    assert "Segmentation fault" in faults(report["self_test"]["rknn"])["run"]
    assert not faults(report["self_test"]["onnxruntime"])


def test_a_model_of_the_wrong_task_is_named(doctor, picture, tmp_path):
    models = {
        "hats": str(colour_detector(tmp_path / "hats/model.onnx")),
        "gates": str(colour_classifier(tmp_path / "gates/model.onnx")),
    }
    keys = {"model": "gates", "tiles": "auto", "classify": {"hat": {"model": "hats"}}}
    report = doctor(
        *config(tmp_path, models=models, sources={"door": {"url": str(picture), **keys}})
    )
    found = faults(report["model"])
    assert "needs a classifier" in found["hats: settings"]
    assert "`tiles` needs boxes" in found["gates: settings"]


def test_it_goes_by_what_came_from_afar_and_says_what_cannot(broker, tmp_path):
    updates = {"trusted_keys": ["fleet.pub"], "settings": True, "access": True}
    old = f"mqtt://127.0.0.1:{free_port()}"
    settings = Settings(state_dir=tmp_path, mqtt={"url": old}, updates=updates)
    moved = ConnectionRecord(own=settings.mqtt.login(), proven={"url": broker.url})
    records.write(tmp_path / "connection.json", moved)
    records.write(
        tmp_path / "settings.json", SettingsRecord(held={"updates": {"locked": ["lines"]}})
    )
    assert list(checks.broker(settings))[-1].detail == f"logged in to {broker.url}"
    found = {finding.subject: finding.detail for finding in checks.from_afar(settings)}
    assert list(found) == ["release", "lost keys", "locked"]
    assert found["locked"].startswith("snapshots, lines ")
