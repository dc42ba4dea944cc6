"""Real daemons on slow links and on brokers with unusual rules."""

import contextlib
import json
import random

import pytest

from tests.support.orders import Operator
from tests.support.relay import SlowRelay
from tests.support.waiting import wait_for
from tests.support.walks import walking
from tests.support.web import file_server

pytestmark = pytest.mark.faults


def test_a_download_resumes_on_a_slow_link_that_is_cut(daemon, broker):
    operator = Operator(daemon)
    operator.stock(content := operator.pack("new", {"pad.bin": random.randbytes(400_000)}))
    with contextlib.closing(SlowRelay(broker.port, down=40_000)) as relay:
        daemon.configure(mqtt={"url": relay.url, "keepalive": 5})
        daemon.start().status()
        sent = operator.send(content)
        wait_for(lambda: relay.carried["down"] > 150_000)
        relay.cut()
        assert operator.verdict(sent)["state"] == "active"
        assert relay.connections == 2 and relay.carried["down"] < len(content) + 90_000
        assert "the connection was lost" in daemon.status()["last_disconnect"]["reason"]


def test_a_broker_that_retains_nothing_still_carries_events_and_orders(
    daemon, broker, edge_agent, tmp_path
):
    broker.restart("retain_available false")
    daemon.heard, operator = broker.listen(), Operator(daemon)
    daemon.configure(sources={"cam": walking(tmp_path)})
    assert "broker_retains_nothing" in str(daemon.start().status()["warnings"])
    assert daemon.wait("events/cam") and daemon.wait("detections/cam")

    (names := tmp_path / "devices.txt").write_text("d1\n")
    table = edge_agent("fleet", "--broker", broker.url, "--devices", names, "--json")
    assert '"online"' in json.dumps(json.loads(table.stdout))
    content = operator.pack("new")
    deploy = "deploy", daemon.folder / "new.tar.gz", "--key", operator.key_file, "--device", "d1"
    assert "use --url" in edge_agent(*deploy, "--broker", broker.url).stderr
    with file_server(content) as server:
        run = edge_agent(*deploy, "--broker", broker.url, "--url", f"{server.url}/new.tar.gz")
    assert run.returncode == 0, run.stdout + run.stderr


@pytest.mark.parametrize("rule", ["message_size_limit 2000", "retain_available false"])
def test_settings_and_long_answers_pass_a_broker_with_limits(rule, daemon, broker, edge_agent):
    broker.restart(rule)
    daemon.heard, operator = broker.listen(), Operator(daemon, settings=True)
    daemon.start().status()
    whole = "--broker", broker.url, "--device", "d1"
    for change in ("detect.conf=0.4", "detect.iou=0.3"):
        done = edge_agent("config", "set", change, "--key", operator.key_file, *whole)
        assert done.returncode == 0, done.stderr
    cut = edge_agent("config", "get", *whole)
    daemon.stop()
    broker.restart()
    daemon.heard = broker.listen()
    daemon.start().status()
    assert "detect.iou: 0.3" in cut.stdout, cut.stderr
    assert cut.stdout == edge_agent("config", "get", *whole).stdout


def test_two_devices_with_one_client_id_are_told_so(make_daemon, broker):
    settings = {"mqtt": {"url": broker.url, "client_id": "gate"}}
    for daemon in [make_daemon(name, **settings).start() for name in ("d1", "d2")]:
        assert "client id gate" in daemon.problem("duplicate_client_id", timeout=90)


def test_an_ambiguous_camera_url_harms_no_other_source_and_shows_no_password(daemon):
    in_query = "rtsp://me:Winter@127.0.0.1:9/a?user=me@127.0.0.2:9"
    in_path = "rtsp://127.0.0.1:9/Winter@127.0.0.2:9/a"
    daemon.configure(sources={"cam": daemon.source(), "query": in_query, "path": in_path})
    assert daemon.start().next_result(source="cam")
    daemon.now("status", lambda status: sum("%40" in p["message"] for p in status["problems"]) == 2)
    assert "Winter" not in daemon.log + str(daemon.messages("status"))
