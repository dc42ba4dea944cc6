"""The worker, the clock and the card may all fail; the results come back."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.doubles.hailo import board as hailo
from tests.support.needs import need_program, skip_or_fail
from tests.support.orders import Operator
from tests.support.waiting import RECOVERY
from tests.support.walks import standing

pytestmark = pytest.mark.faults

# What a vendor's library does to a worker, once a file of this name appears.
MISCHIEF = """
import os, sys, threading, time
def leak(held=[]):
    while not os.path.exists({trigger!r}):
        time.sleep(0.1)
    os.remove({trigger!r})
    while True:
        held.append(b"x" * 5_000_000)
        time.sleep(0.1)
if "agent.vision.worker.main" in " ".join(sys.orig_argv):
    threading.Thread(target=leak, daemon=True).start()
"""


@pytest.mark.parametrize("fault", ["killed", "stopped", "hang"])
def test_a_file_resumes_after_its_worker_is_lost(daemon, tmp_path, fault):
    hailo.convert(daemon.model, daemon.model.parent)
    daemon.configure(sources={"cam": standing(tmp_path)})
    daemon.start(env=hailo.install(tmp_path)).next_result(lambda r: r["frame"]["index"] > 10)
    if fault == "hang":
        (tmp_path / "fault").write_text(fault)
    else:
        daemon.worker().send_signal(signal.SIGKILL if fault == "killed" else signal.SIGSTOP)
    reason = daemon.problem("worker_restarted", timeout=10)
    assert ("signal 9" if fault == "killed" else "hung") in reason
    (tmp_path / "fault").unlink(missing_ok=True)
    assert daemon.status(timeout=RECOVERY)["model"]["backend"] == "hailo"
    daemon.next_result()
    indexes = [result["frame"]["index"] for result in daemon.messages("detections/cam")]
    assert indexes == sorted(set(indexes))


@pytest.mark.parametrize("fault", ["crash", "hang"])
def test_a_candidate_that_takes_the_worker_down_while_it_is_checked(daemon, tmp_path, fault):
    operator = Operator(daemon)
    hef = hailo.convert(daemon.model, tmp_path / "export")
    old = daemon.start(env=hailo.install(tmp_path)).status()["model"]
    (tmp_path / "fault").write_text(fault)
    verdict = operator.install(operator.pack("new", {"model.hef": hef.read_bytes()}))
    assert (verdict["state"], verdict["active"]) == ("rejected", old)
    daemon.restart(env=hailo.install(tmp_path))
    assert daemon.status()["model"] == old
    assert daemon.now("model/state")["reason"] == verdict["reason"]


def test_a_worker_that_creeps_past_the_budget_is_replaced(daemon, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(MISCHIEF.format(trigger=str(tmp_path / "leak")))
    daemon.configure(memory={"budget_mb": 300})
    daemon.start(env={"PYTHONPATH": str(tmp_path)}).status()
    daemon.wait("telemetry", lambda report: "trend_bytes_per_hour" in report["memory"])
    (tmp_path / "leak").touch()
    assert "over the budget of 300 MB" in daemon.problem("worker_restarted")
    assert daemon.wait("telemetry", lambda r: r["memory"].get("trend_bytes_per_hour", 0) > 1e9)
    assert daemon.status(timeout=RECOVERY) and daemon.next_result()


def test_the_clock_jumps_years_either_way(daemon, tmp_path):
    library, offset = tmp_path / "clock.so", tmp_path / "offset"
    source = Path(__file__).with_name("clock.c")
    subprocess.run([need_program("cc"), "-shared", "-fPIC", "-o", library, source], check=True)
    faked = {"LD_PRELOAD": str(library), "CLOCK_OFFSET": str(offset)}
    daemon.configure(sources={"cam": standing(tmp_path)})
    year = int(daemon.start(env=faked).status()["ts"][:4])
    daemon.heard.forget()
    for years in (+10, -10):
        offset.write_text(str(years * 365 * 86_400))
        jumped = daemon.next_result(lambda r: abs(int(r["ts"][:4]) - year - years) <= 1)  # noqa: B023
        daemon.next_result(lambda r: r["seq"] > jumped["seq"] + 20, timeout=RECOVERY)  # noqa: B023
        assert daemon.ask("ping")["restarts"] == 0
    assert {status["state"] for status in daemon.messages("status")} <= {"online"}
    assert "zone_exit" not in [event["type"] for event in daemon.messages("events/cam")]


@pytest.fixture
def card(tmp_path):
    if os.geteuid():
        skip_or_fail("a mount needs root")
    (folder := tmp_path / "card").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=20m", "card", folder], check=True)
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.mark.parametrize("fault", ["full", "read-only"])
def test_a_card_that_takes_nothing(card, daemon, tmp_path, fault):
    operator = Operator(daemon)
    daemon.configure(state_dir=str(card), sources={"cam": standing(tmp_path)})
    if fault == "full":
        (card / "filler").write_bytes(bytes(20 << 20))
    else:
        subprocess.run(["mount", "-o", "remount,ro", card], check=True)
    assert str(card) in daemon.start().problem("state_unwritable")
    assert daemon.next_result() and daemon.wait("events/cam")
    verdict = operator.install(content := operator.pack("new"))
    assert verdict["state"] == "rejected"
    assert ("No space left" if fault == "full" else "Read-only") in verdict["reason"]

    subprocess.run(["mount", "-o", "remount,rw,size=30m", card], check=True)
    daemon.status(timeout=RECOVERY)
    if fault == "full":
        assert "not enough disk space" in operator.install(content)["reason"]
        (card / "filler").unlink()
    assert operator.install(content)["state"] == "active"
