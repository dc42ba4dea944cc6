"""An outage of the camera during an outage of the link leaves its trace."""

import json
import shutil
import signal
import time
from datetime import datetime
from itertools import pairwise

import pytest

from tests.support.cameras import HttpCamera
from tests.support.outbox import saved_events
from tests.support.waiting import wait_for
from tests.support.walks import RULES, walking

pytestmark = pytest.mark.faults
EVERY = 2


def seconds(text):
    return datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp()


def crossings(figures):
    return figures["lines"]["gate"]["out"].get("red", 0)


def test_every_interval_arrives_once_and_the_report_agrees(daemon, broker, edge_agent, tmp_path):
    lasting = ["persistence true", f"persistence_location {tmp_path}/"]
    broker.restart(*lasting)
    subscriber = broker.listen("edge/d1/summaries/+", session="keeps")
    broker.stop()
    with HttpCamera().start() as camera:
        sources = {"door": walking(tmp_path, walks=3), "yard": {"url": camera.mjpeg_url}}
        sources["yard"] |= RULES
        daemon.configure(sources=sources, summaries={"every": EVERY})
        daemon.start()
        wait_for(lambda: saved_events(daemon, tmp_path) > 9 + 4)
        time.sleep(EVERY)
        camera.kill()
        dark = (time.time() // EVERY + 1) * EVERY + EVERY
        time.sleep(dark + EVERY + 0.5 - time.time())
        daemon.stop(signal.SIGKILL)

    broker.start(*lasting)
    daemon.heard = broker.listen("edge/d1/#")
    totals = daemon.start().now("counts/door", lambda counts: crossings(counts) == 6)
    counted = time.time()
    subscriber.wait("edge/d1/summaries/yard", lambda s: seconds(s["start"]) > counted)
    heard = {name: subscriber.messages(f"edge/d1/summaries/{name}") for name in sources}
    for summaries in heard.values():
        assert all(a["end"] <= b["start"] for a, b in pairwise(summaries))
    observed = {seconds(summary["start"]): summary["observed"] for summary in heard["yard"]}
    assert observed[dark] == 0 and max(observed.values()) > EVERY - 0.5
    assert sum(map(crossings, heard["door"])) == crossings(totals)

    flags = "--broker", broker.url, "--since", "5m", "--every", f"{EVERY}s", "--json"
    done = edge_agent("report", "--device", "d1,d2", *flags)
    *rows, absent = json.loads(done.stdout)
    assert done.returncode == 1 and absent["note"] == "no answer: it is not known"
    reported = {(r["source"], seconds(r["start"])): r for r in rows if r["kind"] == "line"}
    for summary in heard["door"] + heard["yard"]:
        row = reported[summary["source"], seconds(summary["start"])]
        assert row["observed_share"] == pytest.approx(summary["observed"] / EVERY, abs=0.06)
        assert (row["out"] or 0) == crossings(summary)
    assert reported["yard", dark]["out"] is None


def test_reloads_turn_summaries_on_and_off_and_lose_no_count(daemon, broker, edge_agent, tmp_path):
    daemon.configure(sources={"door": daemon.source(**RULES)}, summaries=False)
    daemon.start().status()
    asking = "report", "--broker", broker.url, "--since", "5m", "--every", "1d", "--json"
    assert "summaries are off" in edge_agent(*asking).stdout

    def reload(**settings):
        boot = daemon.now("status")["boot"]
        daemon.configure(**settings)
        daemon.process.send_signal(signal.SIGHUP)
        daemon.now("status", lambda status: status["boot"] != boot)

    reload(summaries={"every": 3600}, sources={"door": walking(tmp_path, walks=2)})
    daemon.now("counts/door", lambda counts: crossings(counts) == 2)
    assert sum(row["out"] or 0 for row in json.loads(edge_agent(*asking).stdout)) == 2
    reload(summaries={"every": EVERY})
    wait_for(lambda: sum(map(crossings, daemon.messages("summaries/door"))) == 2)
    reload(summaries=False, sources={"door": daemon.source(**RULES)})
    assert "summaries are off" in edge_agent(*asking).stdout
    reload(summaries={"every": EVERY})
    daemon.restart(signal.SIGKILL).status()
    assert sum(row["out"] or 0 for row in json.loads(edge_agent(*asking).stdout)) == 2


def test_a_history_that_is_lost_is_reported(daemon):
    daemon.configure(summaries={"every": 86_400})
    daemon.start().status()
    (daemon.state_dir / "summaries.db").write_bytes(b"junk" * 2000)
    assert not daemon.ask("summaries", since=0, periods=[[60, 1]])["ok"]
    assert "summaries.db was unreadable" in daemon.problem("state_damaged")


def test_a_report_says_that_a_replaced_board_has_lost_its_history(daemon, broker, edge_agent):
    def report():
        return edge_agent("report", "--broker", broker.url, "--since", "3h", "--json")

    daemon.configure(sources={"door": daemon.source(**RULES)})
    daemon.start().status()
    daemon.restart(signal.SIGKILL).status()
    assert report().returncode == 0
    daemon.stop()
    shutil.rmtree(daemon.state_dir)
    daemon.start().status()
    wait_for(lambda: "was replaced" in report().stderr)
    daemon.restart(signal.SIGKILL).status()
    done = report()
    assert done.returncode == 1 and "was replaced" in json.loads(done.stdout)[0]["note"]


def test_an_acl_without_summaries_keeps_them_and_holds_up_nothing(
    daemon, broker, edge_agent, tmp_path
):
    allowed = "status", "events/+", "counts/+", "model/+", "cmd/+", "reply/+", "telemetry"
    acl = tmp_path / "acl"
    acl.write_text("topic read #\n" + "".join(f"topic write edge/d1/{t}\n" for t in allowed))
    broker.restart(f"acl_file {acl}")
    daemon.heard = broker.listen()
    daemon.configure(sources={"door": walking(tmp_path, walks=2)}, summaries={"every": 1})
    assert "edge/d1/summaries/door" in daemon.start().problem("events_refused")
    wait_for(lambda: sum(e["type"] == "line_cross" for e in daemon.messages("events/door")) == 2)
    done = edge_agent("report", "--broker", broker.url, "--since", "5m", "--json")
    assert sum(row["out"] or 0 for row in json.loads(done.stdout)) == 2
    acl.write_text("topic readwrite #\n")
    broker.process.send_signal(signal.SIGHUP)
    wait_for(lambda: sum(map(crossings, daemon.messages("summaries/door"))) == 2)
    daemon.status()
