"""A real daemon's settings from afar meet power cuts, reloads, updates and a damaged card."""

import json
import shutil
import signal
import sys
from pathlib import Path

import pytest

from agent.config.load import LocalSettings
from agent.signing import orders, settings_orders
from agent.signing.settings_orders import SettingsOrder
from agent.supervisor.orders.kinds.settings import FILE, SettingsRecord, stored_overlay
from agent.system import records
from tests.support.orders import SERIALS, VERDICTS, Operator
from tests.support.waiting import wait_for

TESTS = Path(__file__).parents[2]
OLD, NEW = ({"detect": {"conf": conf, "iou": conf}} for conf in (0.3, 0.4))


def send(operator, overlay):
    daemon = operator.daemon
    fields = {"prefix": "edge", "device": daemon.name, "serial": next(SERIALS)}
    base = daemon.now("settings/state")["in_force"]
    order = SettingsOrder(action="set_settings", overlay=overlay, base=base, **fields)
    daemon.heard.publish(daemon.topic("settings/desired"), orders.sign(order, operator.key), True)
    return order


def reached(daemon, order, *states):
    states = states or VERDICTS
    return daemon.wait(
        "settings/state", lambda s: s["serial"] == order.serial and s["state"] in states
    )


def in_force(daemon, key):
    return {".".join(item["key"]): item["value"] for item in daemon.ask("config")["items"]}.get(key)


def test_the_stored_format_opens(tmp_path):
    shutil.copy(TESTS / "fixtures" / "settings-1.json", tmp_path / FILE)
    held = records.read(tmp_path / FILE, SettingsRecord)
    local = LocalSettings({"state_dir": tmp_path})
    assert stored_overlay(local, local.resolve()) == {"detect": {"conf": "0.4"}}
    assert held.job.serial == settings_orders.claimed(held.in_force.encode()).serial


@pytest.mark.faults
def test_a_cut_before_every_step_leaves_the_old_settings_or_the_new(daemon):
    operator = Operator(daemon, settings=True)
    daemon.start().status()
    reached(daemon, send(operator, OLD), "active")
    daemon.stop()
    order, file = send(operator, NEW), daemon.state_dir / FILE
    before, found = file.read_bytes(), []
    local = LocalSettings.read(daemon.config, {})
    # Only this file's steps are counted, as its draft starts with a dot.
    cutter = [sys.executable, TESTS / "support" / "power_cut.py", daemon.state_dir / ".settings"]

    # Two files are written three times. Opening one takes two steps; then it is synced and renamed.
    for step in range(1, 25):
        for each in (file, file.with_suffix(".copy")):
            each.write_bytes(before)
        daemon.start(command=[*cutter, daemon.folder / f"steps-{step}", str(step)])
        assert wait_for(daemon.process.poll) == -signal.SIGKILL
        found.append(stored_overlay(local, local.resolve()))
        daemon.heard.forget()
        daemon.start()
        assert reached(daemon, order)["state"] == "active"
        assert in_force(daemon, "detect.conf") == in_force(daemon, "detect.iou") == 0.4
        daemon.stop(signal.SIGKILL)
        found.append(stored_overlay(local, local.resolve()))
    assert found == [OLD, NEW] * 20 + [NEW, NEW] * 4
    assert file.stat().st_mode & 0o077 == 0


@pytest.mark.faults
def test_they_outlast_reloads_a_wrong_order_and_a_damaged_record(daemon):
    operator = Operator(daemon, settings=True, probation=3)
    daemon.configure(sources={"cam": daemon.source(), "yard": daemon.source()})
    daemon.start().status()
    order = send(operator, NEW | {"log_level": "debug", "sources": {"yard": {"max_fps": 5}}})
    reached(daemon, order, "probation")
    daemon.configure(outbox={"rate": 9})  # which needs a restart
    daemon.process.send_signal(signal.SIGHUP)
    assert reached(daemon, order)["state"] == "active"
    assert in_force(daemon, "outbox.rate") == 9 and in_force(daemon, "detect.conf") == 0.4

    daemon.configure(sources={"cam": daemon.source(max_fps=10)})
    daemon.process.send_signal(signal.SIGHUP)
    (warning,) = daemon.now("status", lambda status: status["warnings"])["warnings"]
    assert "`yard`" in warning["message"] and in_force(daemon, "detect.conf") == 0.4
    wait_for(lambda: "debug" in json.dumps(daemon.ask("logs")["items"]))

    daemon.stop()
    for file in daemon.state_dir.glob("settings.*"):
        file.write_text("{")
    daemon.configure(sources={"cam": daemon.source(), "yard": daemon.source()})
    daemon.heard.forget()
    assert "set aside" in daemon.start().problem("state_damaged")
    assert reached(daemon, order)["state"] == "active"  # the broker had kept it

    forbidden = reached(daemon, send(operator, {"updates": {"trusted_keys": []}}))
    assert forbidden["state"] == "rejected" and in_force(daemon, "detect.conf") == 0.4


@pytest.mark.faults
def test_a_model_and_settings_take_turns_and_a_crash_undoes_the_settings(daemon):
    operator = Operator(daemon, settings=True, probation=3)
    daemon.start().status()
    operator.stock(content := operator.pack("new", edition="2"))
    update = operator.send(content)
    operator.reached(update, "probation")
    order = send(operator, NEW)
    reached(daemon, order, "probation")
    assert operator.verdict(update, timeout=1)["state"] == "active"

    daemon.worker().kill()
    assert (
        "the model stopped: the worker crashed" in reached(daemon, order, "rolled_back")["reason"]
    )
    assert daemon.next_result()["model"]["version"] == "2" and in_force(daemon, "detect.iou") == 0.7


@pytest.mark.faults
def test_a_reload_that_is_refused_for_a_damaged_key_changes_nothing(daemon):
    Operator(daemon, settings=True)
    daemon.start().status()
    (daemon.folder / "k.pub").write_text("")
    daemon.configure(detect={"iou": 0.1})
    daemon.process.send_signal(signal.SIGHUP)
    assert "trusted_keys" in daemon.problem("bad_settings")
    assert in_force(daemon, "detect.iou") == 0.7
