"""One daemon serves several named models, and what befalls one leaves the others alone."""

import json
import signal

import pytest

from agent.models import bundle
from agent.signing import orders
from tests.doubles.hailo import board as hailo
from tests.support import boards
from tests.support.models import colour_detector
from tests.support.orders import Operator

FRUIT = ("cherry", "lime", "plum")


@pytest.fixture
def two(daemon, tmp_path):
    """`cam` is on the default model, and `yard` on `fruit`. No source uses `spare`."""
    for name in ("fruit", "spare"):
        colour_detector(tmp_path / name / "model.onnx", labels=FRUIT)
    sources = {"cam": daemon.source(), "yard": daemon.source(model="fruit")}
    daemon.configure(
        models={name: str(tmp_path / name) for name in ("fruit", "spare")}, sources=sources
    )
    return daemon


def operator_for(daemon, model, **updates):
    operator = Operator(daemon, **updates)
    operator.model = model
    return operator


def seen(daemon, source):
    result = daemon.next_result(source=source)
    return result["model"]["name"], result["detections"][0]["label"]


@pytest.mark.slow
def test_each_source_has_its_model_and_each_model_its_releases(two, broker, edge_agent, tmp_path):
    operator = operator_for(two, "fruit")
    status = two.start().status()
    assert list(status["models"]) == ["default", "fruit"]
    assert status["model"] == status["models"]["default"]
    assert (seen(two, "cam"), seen(two, "yard")) == (("colours", "red"), ("fruit", "cherry"))
    rates = two.now("telemetry", lambda t: all(m["fps"] for m in t["models"].values()))["models"]
    assert rates.keys() == {"default", "fruit"}

    colour_detector(tmp_path / "ripe" / "model.onnx", labels=FRUIT)
    to = "--device", "d1", "--key", operator.key_file, "--broker", broker.url
    sent = edge_agent("deploy", tmp_path / "ripe", "--as", "fruit", "--version", "2", *to)
    assert sent.returncode == 0, sent.stderr
    two.restart(signal.SIGKILL)
    assert (seen(two, "cam"), seen(two, "yard")) == (("colours", "red"), ("ripe", "cherry"))
    (row,) = json.loads(edge_agent("fleet", "--json", "--broker", broker.url).stdout)
    assert row["models"]["fruit"]["version"] == "2"
    assert (row["update"], row["named_updates"]["fruit"]["state"]) == (None, "active")

    assert edge_agent("deploy", "--revert", "--as", "fruit", *to).returncode == 0
    assert seen(two, "yard") == ("fruit", "cherry")
    mistyped = edge_agent("deploy", tmp_path / "ripe", "--as", "friut", *to)
    assert mistyped.returncode == 1 and "no model named friut" in mistyped.stdout + mistyped.stderr


def test_an_order_is_for_one_model_and_an_unused_one_is_loaded_only_for_its_trial(two):
    operator = operator_for(two, "spare")
    two.start().status()
    assert operator.install(operator.pack("fresh", labels=FRUIT))["state"] == "active"
    two.now("status", lambda status: "spare" not in status["models"])
    assert any("spare" in status["models"] for status in two.messages("status"))

    for_spare = orders.sign(operator.write(action="reset"), operator.key)
    for operator.model in ("fruit", "default"):
        assert "another model, spare" in operator.refusal(for_spare)["refused"]["reason"]

    two.configure(sources={"cam": two.source(), "yard": two.source(model="spare")})
    two.process.send_signal(signal.SIGHUP)
    two.now("status", lambda s: s["state"] == "online" and "fruit" not in s["models"])
    assert seen(two, "yard") == ("new", "cherry")
    assert two.ask("ping")["restarts"] == 0


def test_a_device_needs_no_default_model_and_a_missing_one_stops_only_its_sources(two):
    sources = {"yard": two.source(model="fruit"), "gate": two.source(model="spare")}
    two.configure(model=None, models=two.settings["models"] | {"spare": "gone"}, sources=sources)
    assert two.start().problem("no_model").startswith("spare: ")
    assert seen(two, "yard") == ("fruit", "cherry")
    status = two.now("status", lambda status: len(status["problems"]) == 1)
    assert status["model"] is None and status["models"]["spare"] is None


@pytest.fixture(params=["hailo", "rknn"])
def on_a_chip(request, two, tmp_path):
    for folder in (two.model.parent, tmp_path / "fruit"):
        boards.add_exports(folder / "model.onnx", [request.param])
    (tmp_path / "fruit" / "labels.txt").write_text("\n".join(FRUIT))
    two.chip, two.fault = request.param, tmp_path / "board" / "fault"
    two.board = boards.install(tmp_path / "board", request.param)
    return two


def pack_for_chip(operator, name, labels):
    onnx = colour_detector(operator.folder / name / "model.onnx", labels=labels)
    boards.add_exports(onnx, [operator.daemon.chip])
    onnx.with_name("labels.txt").write_text("\n".join(labels))
    bundle.pack(bundle.gather(onnx.parent), operator.folder / f"{name}.tar.gz", name)
    return (operator.folder / f"{name}.tar.gz").read_bytes()


@pytest.mark.faults
@pytest.mark.parametrize("fault", ["crash", "hang", "fail"])
def test_only_the_model_that_brings_the_worker_down_is_rolled_back(on_a_chip, fault):
    daemon = on_a_chip
    operator = Operator(daemon, probation=8)
    daemon.configure(worker={"hang_timeout": 3})
    daemon.start(env=daemon.board).status()
    sent = {}
    for operator.model, name, labels in [
        ("default", "good", ("red", "green", "blue")),
        ("fruit", "bad", FRUIT),
    ]:
        operator.stock(content := pack_for_chip(operator, name, labels))
        sent[operator.model] = operator.send(content, version=name)
        operator.reached(sent[operator.model], "probation")
    daemon.fault.write_text(f"{fault}:bad")

    assert operator.verdict(sent["fruit"])["state"] == "rolled_back"
    assert daemon.now("model/state")["state"] == "active"
    models = daemon.status()["models"]
    assert (models["default"]["version"], models["fruit"]["name"]) == ("good", "fruit")
    assert {model["backend"] for model in models.values()} == {daemon.chip}
    assert daemon.ask("ping")["restarts"] <= 2


@pytest.mark.faults
def test_a_release_that_fails_leaves_the_other_models_tracks_and_worker_alone(on_a_chip):
    daemon = on_a_chip
    operator = operator_for(daemon, "fruit", probation=1)
    daemon.configure(sources=daemon.settings["sources"] | {"cam": daemon.source(track=True)})
    daemon.start(env=daemon.board).status()
    assert operator.install(operator.pack("junk", {"model.onnx": b"junk"}))["state"] == "rejected"
    slow = operator.install(pack_for_chip(operator, "slow", FRUIT), min_fps=100_000)
    assert slow["state"] == "rolled_back"
    assert seen(daemon, "yard") == ("fruit", "cherry")
    results = daemon.messages("detections/cam")
    assert {found["track_id"] for result in results for found in result["detections"]} == {
        results[-1]["detections"][0]["track_id"]
    }
    assert daemon.ask("ping")["restarts"] == 0


@pytest.mark.faults
def test_a_model_that_does_not_fit_is_refused_and_no_other_makes_way(two, tmp_path):
    for folder in (two.model.parent, tmp_path / "fruit"):
        hef = hailo.convert(folder / "model.onnx", folder, arch="hailo10h")
    hailo.edit(hef, lambda description: description.update(megabytes=512))
    two.configure(sources={"cam": two.source()})
    two.start(env=boards.install(tmp_path / "board", "hailo", chip="hailo10h")).status()
    two.configure(sources={"cam": two.source(), "yard": two.source(model="fruit")})
    two.process.send_signal(signal.SIGHUP)
    assert two.problem("fallback").startswith("fruit: it does not fit beside default")
    models = two.now("status", lambda status: status["models"]["fruit"])["models"]
    assert [model["backend"] for model in models.values()] == ["hailo", "onnxruntime"]
    assert two.ask("ping")["restarts"] == 0
