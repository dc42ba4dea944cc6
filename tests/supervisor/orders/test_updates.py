"""A signed model replaces the serving one between two frames, and outlives restarts."""

import json
import random
import shutil
import signal
import ssl
import time
from itertools import pairwise
from pathlib import Path

import pytest

from agent.signing import orders
from agent.signing.minisign import SecretKey
from agent.supervisor.orders.kinds.model_releases import ModelRecord
from agent.system import records
from tests.doubles.hailo import board as hailo
from tests.support.certificates import Authority
from tests.support.orders import Operator
from tests.support.waiting import wait_for
from tests.support.web import file_server

WEIGHTS = {"weights.bin": random.Random(0).randbytes(700_000)}
FIXTURES = Path(__file__).parents[2] / "fixtures"


def serving(daemon):
    return daemon.next_result()["model"]["version"]


@pytest.mark.slow
def test_deploy_turns_boxes_into_masks_and_lasts_without_a_broker(
    operator, broker, kit, edge_agent
):
    daemon = operator.daemon
    daemon.configure(sources={"cam": daemon.source(publish="always")})
    boot, worker = daemon.start().status()["boot"], daemon.worker()
    to_device = ["--device", "d1", "--key", operator.key_file, "--broker", broker.url]
    deployed = edge_agent("deploy", kit / "models/yolo11n-seg", *to_device, "--version", "7")
    assert deployed.returncode == 0, deployed.stderr
    result = daemon.next_result()
    model = {"name": "yolo11n-seg", "version": "7", "task": "segment", "backend": "onnxruntime"}
    assert (result["model"], result["boot"], daemon.worker()) == (model, boot, worker)
    indexes = [result["frame"]["index"] for result in daemon.messages("detections/cam")]
    assert all(a < b for a, b in pairwise(indexes)), "the camera was opened again"
    states = [state["state"] for state in daemon.messages("model/state")]
    assert list(dict.fromkeys(states)) == [None, "downloading", "checking", "probation", "active"]
    chunks = broker.listen("edge-models/#")
    kept = f"edge-models/{daemon.messages('model/state')[-1]['bundle']}/0"
    wait_for(lambda: kept in [heard.topic for heard in chunks.heard])  # for a spare board

    daemon.stop()
    broker.stop()
    daemon.start()
    wait_for(lambda: daemon.log.count('"task": "segment"') == 2)
    assert daemon.log.count('"task": "detect"') == 1


def test_revert_and_reset_go_back_and_a_stored_bundle_is_not_fetched_again(operator):
    daemon = operator.daemon
    local = daemon.start().status()["model"]["version"]
    first, second = operator.pack("first"), operator.pack("second", edition="second")
    operator.install(first, version="1")
    operator.await_comparison()
    operator.install(second, version="2")
    assert len(list((daemon.state_dir / "models").iterdir())) == 2

    nowhere = {"url": "http://127.0.0.1:1/gone"}
    assert operator.verdict(operator.send(first, version="1", bundle=nowhere))["state"] == "active"
    assert "nothing to do" in operator.verdict(operator.send(second, "revert"))["reason"]
    assert serving(daemon) == "1"
    assert operator.verdict(operator.send(first, "revert"))["active"]["version"] == "2"
    verdict = operator.verdict(operator.send(action="reset"))
    assert (verdict["state"], verdict["bundle"], serving(daemon)) == ("active", None, local)


def test_an_order_waits_for_its_device_and_a_cut_https_download_resumes(operator, tmp_path):
    authority, tls = Authority(tmp_path), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*authority.issue("web"))
    content, path = operator.pack("big", WEIGHTS), "/m.tar.gz?signature=a%2Fb%7E"
    with file_server(content, cut_after=250_000, tls=tls) as web:
        sent = operator.send(content, bundle={"url": web.url + path})
        operator.daemon.start(env={"SSL_CERT_FILE": str(authority.file)})
        assert operator.verdict(sent)["state"] == "active"
    assert 0 == web.starts[0] < web.starts[1] < web.starts[2]
    assert set(web.paths) == {path}


def test_a_transfer_outlasts_the_broker_and_the_daemon_but_not_a_newer_order(operator, broker):
    daemon, content = operator.daemon, operator.pack("big", WEIGHTS)
    daemon.start().status()
    operator.reached(operator.send(b"never stocked"), "downloading")
    operator.stock(content, numbers=range(8))
    sent = operator.send(content)
    daemon.wait("model/state", lambda state: state.get("progress", 0) > 0.5)
    daemon.restart(signal.SIGKILL)
    broker.restart()  # which forgets the order and the chunks
    daemon.heard = broker.listen("edge/d1/#")
    operator.stock(content, numbers=range(7, 12))
    assert operator.verdict(sent)["state"] == "active"


def test_a_crash_on_probation_rolls_back_and_three_interruptions_reject(daemon):
    operator = Operator(daemon, probation=600)
    local, content = daemon.start().status()["model"], operator.pack("new")
    operator.stock(content)
    operator.reached(sent := operator.send(content), "probation")
    daemon.worker().kill()
    verdict = operator.verdict(sent)
    assert (verdict["state"], verdict["active"]) == ("rolled_back", local)
    assert "signal 9" in verdict["reason"]

    sent = operator.send(content)
    for _ in range(3):
        operator.reached(sent, "probation")
        daemon.restart(signal.SIGKILL)
    assert "went down 3 times" in operator.verdict(sent)["reason"]
    assert serving(daemon) == local["version"]


def test_keys_can_be_rotated_and_a_dropped_one_takes_its_serial_along(operator):
    daemon, stolen, content = operator.daemon, SecretKey.generate(), operator.pack("new")
    stolen.public.write(daemon.folder / "stolen.pub")
    daemon.start(
        "--trust-key", daemon.folder / "k.pub", "--trust-key", daemon.folder / "stolen.pub"
    )
    ahead = time.time_ns() // 1_000_000 + 3_600_000
    assert operator.install(content, key=stolen, serial=ahead)["state"] == "active"
    ours = operator.write(action="reset")
    assert "replayed" in operator.refusal(orders.sign(ours, operator.key))["refused"]["reason"]
    daemon.restart()
    assert operator.verdict(ours)["state"] == "active"


def test_a_hailo_board_does_not_pass_a_bad_hef_on_the_onnx_beside_it(operator, tmp_path):
    daemon = operator.daemon
    hef = hailo.convert(daemon.model, daemon.model.parent)
    other_chip = hailo.convert(daemon.model, tmp_path / "other", arch="hailo10h")
    daemon.start(env=hailo.install(tmp_path))
    assert daemon.status()["model"]["backend"] == "hailo"
    for name, content in [("corrupt", hef.read_bytes()[:-9]), ("chip", other_chip.read_bytes())]:
        verdict = operator.install(operator.pack(name, {"model.hef": content}))
        assert (verdict["state"], verdict["active"]["backend"]) == ("rejected", "hailo")
        assert "model.hef" in verdict["reason"]


def test_a_state_directory_of_format_1_opens_whole(daemon):
    shutil.copytree(FIXTURES / "state-1", daemon.state_dir)
    line = {"points": [[0.5, 0], [0.5, 1]]}
    daemon.configure(
        sources={"cam": daemon.source(lines={"gate": line})},
        updates={"trusted_keys": [str(FIXTURES / "state-1.pub")]},
    )
    assert daemon.start().status()["model"]["version"] == "fixture"
    state = daemon.wait("model/state")
    assert (state["serial"], state["state"]) == (1000, "active")
    assert daemon.wait("counts/cam")["lines"] == {"gate": {"in": {}, "out": {"red": 1}}}
    daemon.wait("events/cam", lambda event: event["type"] == "zone_exit")
    types = [event["type"] for event in daemon.messages("events/cam")]
    assert types == ["zone_enter", "line_cross", "zone_exit"]


def test_a_serial_from_the_future_that_an_old_release_took_locks_nothing(operator):
    daemon, next_year = operator.daemon, time.time_ns() // 1_000_000 + 365 * 86_400_000
    daemon.state_dir.mkdir()
    record = {"format": 1, "serials": {operator.key.public.id: next_year}}
    (daemon.state_dir / "models.json").write_text(json.dumps(record))
    daemon.start()
    assert operator.verdict(operator.send(action="reset"))["state"] == "active"
    replay = orders.sign(operator.write(action="reset", serial=next_year), operator.key)
    assert operator.refusal(replay)["refused"]["serial"] == next_year


@pytest.mark.slow
def test_a_model_sent_to_a_frozen_worker_is_not_blamed_for_the_hang(operator):
    daemon, bundle = operator.daemon, operator.pack("new")
    daemon.configure(worker={"hang_timeout": 3, "load_timeout": 10})  # it may freeze under either
    daemon.start().next_result(lambda result: result["frame"]["index"] > 10)
    daemon.worker().suspend()
    assert operator.install(bundle, version="2")["state"] == "active"
    assert serving(daemon) == "2"


def test_a_record_with_a_checksum_opens_whole():
    record = records.read(FIXTURES / "models-1-checksum.json", ModelRecord)
    assert (record.active.version, record.previous.version) == ("cpu 1", "cpu 0")
    assert orders.claimed(record.orders[record.previous.key].encode()).bundle.version == "cpu 0"
