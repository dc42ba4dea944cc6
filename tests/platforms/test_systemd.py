"""Under real systemd, the documented install gives a service that looks after itself."""

import json
import signal

import cv2
import pytest
import yaml

from tests.platforms import roots
from tests.platforms.machine import booted
from tests.platforms.roots import COMMAND, documented
from tests.support import wheels
from tests.support.models import colour_detector, colour_picture
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.systemd, pytest.mark.timeout(1800)]

PACKAGES = (
    "systemd,systemd-sysv,dbus,udev,python3-venv,mosquitto,mosquitto-clients,ca-certificates,"
    "busybox,procps"
)
SETTINGS = "/etc/edge-agent/settings.yaml"
GOOD = {
    "device_id": "gate",
    "mqtt": {"username": "gate", "password_file": "password"},
    "model": "/opt/models/colours",
    "sources": {"door": {"url": "/opt/red.png", "loop": True, "max_fps": 5}},
}


@pytest.fixture(scope="module")
def root():
    options = ["--variant=minbase", f"--include={PACKAGES}", "bookworm"]
    root = roots.cached("systemd", "debootstrap", *options)
    (root / "etc/hosts").write_text("127.0.0.1 localhost\n")
    roots.install_program(root, "Most boards")
    return root


@pytest.fixture
def board(root):
    """It has the program and a broker, but no service yet. What is written to it does not last."""
    # A container is otherwise refused even the calls that only read the clock's state.
    clock = "--system-call-filter=adjtimex clock_adjtime"
    command = roots.nspawn(root, "--boot", "--private-network", "--volatile=overlay", clock)
    with booted(command, "systemd") as board:
        wait_for(lambda: board.run("systemctl is-active mosquitto").returncode == 0)
        yield board
        log = board.do("journalctl -u edge-agent")
        print(log)  # which pytest shows for a test that fails
        assert "Traceback" not in log


@pytest.fixture
def serving(board):
    board.do(documented("3. Make it a service"))
    colour_detector(board.path("/opt/models/colours/model.onnx"))
    cv2.imwrite(str(board.path("/opt/red.png")), colour_picture(("red", 1, 2)))
    board.do("umask 027; echo secret > /etc/edge-agent/password")
    reload(board, GOOD)
    await_status(board, "online: colours on onnxruntime")
    return board


def show(board, name):
    return board.do(f"systemctl show --value --property={name} edge-agent")


def await_status(board, text):
    wait_for(lambda: text in show(board, "StatusText"), explain=lambda: show(board, "StatusText"))


def reload(board, settings):
    board.path(SETTINGS).write_text(yaml.safe_dump(settings))
    board.do(documented("4. Give it a broker, a camera and a model"))


def hear(board, topic):
    return json.loads(board.do(f"mosquitto_sub -C 1 -W 60 -t edge/gate/{topic}"))


def sees(board, source="door"):
    return [found["label"] for found in hear(board, f"detections/{source}")["detections"]]


def test_install_gives_a_ready_unprivileged_service_that_starts_at_boot(board):
    board.do(documented("3. Make it a service"))
    assert show(board, "ActiveState") == "active"
    await_status(board, "no source is set")
    assert board.do(f"ps -o user:20= -p {show(board, 'MainPID')}") == "edge-agent"
    board.do("systemctl stop edge-agent; systemctl start multi-user.target")
    wait_for(lambda: show(board, "ActiveState") == "active")

    assert board.do("systemd-analyze verify edge-agent.service 2>&1") == ""
    rating = board.do("systemd-analyze security edge-agent").splitlines()[-1]
    assert float(rating.split(": ")[1].split()[0]) <= 3.0, rating


def test_reload_takes_good_settings_and_refuses_bad_ones(serving):
    pid = show(serving, "MainPID")
    assert sees(serving) == ["red"]

    reload(serving, GOOD | {"modle": "x"})
    await_status(serving, "did you mean `model`")
    refused = serving.run(f"{COMMAND} install")  # its restart would blind the board
    assert refused.returncode == 2 and "did you mean `model`" in refused.stderr
    assert sees(serving) == ["red"]

    reload(serving, GOOD | {"sources": {"yard": GOOD["sources"]["door"]}})
    assert sees(serving, "yard") == ["red"]
    await_status(serving, "online")
    assert (show(serving, "MainPID"), show(serving, "ActiveState")) == (pid, "active")


def test_the_watchdog_replaces_a_frozen_daemon_and_spares_a_working_one(serving):
    boot = hear(serving, "status")["boot"]
    (supervisor,) = serving.processes("edge-agent run")
    supervisor.send_signal(signal.SIGSTOP)
    wait_for(lambda: show(serving, "NRestarts") == "1")
    assert "Watchdog timeout" in serving.do("journalctl -u edge-agent")
    assert sees(serving) == ["red"]
    assert hear(serving, "status")["boot"] != boot

    serving.do("systemctl stop mosquitto")  # which is no fault of the daemon's
    started = int(show(serving, "ActiveEnterTimestampMonotonic"))
    wait_for(lambda: int(show(serving, "WatchdogTimestampMonotonic")) - started > 35e6)
    assert show(serving, "NRestarts") == "1"


def test_it_upgrades_and_rolls_back_inside_the_sandbox(serving):
    serving.do(f"cd /etc/edge-agent; {COMMAND} model keygen release; chmod 644 release.pub")
    # The probation outlasts the watchdog, which the launcher must feed meanwhile.
    reload(serving, GOOD | {"updates": {"upgrade_keys": ["release.pub"], "probation": 35}})
    wait_for(lambda: hear(serving, "status").get("remote_upgrades"))
    pid, folder = show(serving, "MainPID"), serving.path("/opt")
    upgrade = f"{COMMAND} upgrade --device gate --key /etc/edge-agent/release.key"

    serving.do(f"{upgrade} /opt/{wheels.good(folder, '0.9.0', whole=True).name}")
    assert hear(serving, "status")["version"] == "0.9.0" and sees(serving) == ["red"]
    bad = wheels.bad(folder, "exits as for wrong settings", "0.9.1", whole=True)
    failed = serving.run(f"{upgrade} /opt/{bad.name}")
    assert failed.returncode == 1 and "it exited with status 2" in failed.stdout
    assert hear(serving, "status")["version"] == "0.9.0" and sees(serving) == ["red"]
    assert (show(serving, "MainPID"), show(serving, "NRestarts")) == (pid, "0")

    serving.do("systemctl restart edge-agent")
    assert sees(serving) == ["red"] and hear(serving, "status")["version"] == "0.9.0"
    as_root = serving.do(f"systemctl stop edge-agent; {COMMAND} --version")
    assert as_root != "0.9.0"


def test_a_stop_is_clean(serving):
    serving.do("systemctl stop edge-agent")
    assert (show(serving, "Result"), show(serving, "ActiveState")) == ("success", "inactive")
    assert serving.processes("/opt/edge-agent") == []
    status = hear(serving, "status")
    assert status["state"] == "offline" and "ts" in status  # a will has no time
    log = serving.do("journalctl -u edge-agent")
    assert '"stopped"' in log and "SIGKILL" not in log and "crashed" not in log


def test_wrong_settings_run_as_they_last_were_or_else_are_not_retried(serving):
    serving.path(SETTINGS).write_text("modle: x\n")
    serving.do("systemctl restart edge-agent")
    assert "bad_settings" in serving.do("journalctl -u edge-agent")
    serving.do("systemctl stop edge-agent; rm /var/lib/edge-agent/last-good-settings.*")
    assert serving.run("systemctl restart edge-agent").returncode != 0
    assert (show(serving, "ActiveState"), show(serving, "ExecMainStatus")) == ("failed", "2")


def test_the_sandbox_leaves_devices_and_readings_but_not_the_system(board):
    probe = """
import ctypes, os, socket
open("/dev/video0", "r+b"), open("/dev/renderD128", "r+b"), open("/proc/meminfo")
socket.socket(socket.AF_NETLINK, socket.SOCK_RAW)
assert ctypes.CDLL(None).adjtimex(ctypes.create_string_buffer(512)) >= 0
assert os.access("/var/lib/edge-agent", os.W_OK)
assert not os.access("/srv/open", os.W_OK) and not os.path.exists("/home/open")
"""
    board.path("/opt/probe.py").write_text(probe)
    board.do("""
        mknod -m 660 /dev/video0 c 1 3; chgrp video /dev/video0
        mknod -m 660 /dev/renderD128 c 1 3; chgrp render /dev/renderD128
        mkdir -m 777 /srv/open /home/open /etc/systemd/system/edge-agent.service.d
    """)
    drop_in = board.path("/etc/systemd/system/edge-agent.service.d/probe.conf")
    drop_in.write_text("[Service]\nExecStartPre=/usr/bin/python3 /opt/probe.py\n")
    board.do(f"{COMMAND} install")
    assert show(board, "ActiveState") == "active"


def test_a_second_daemon_is_refused_the_state_directory(serving):
    second = serving.run(f"timeout 60 {COMMAND} run --config {SETTINGS}")
    assert second.returncode == 1 and "another edge-agent is using" in second.stderr
    assert sees(serving) == ["red"]


def test_installing_again_restarts_and_uninstalling_keeps_what_is_yours(serving):
    pid = show(serving, "MainPID")
    serving.do(documented("3. Make it a service"))
    assert show(serving, "MainPID") != pid
    assert sees(serving) == ["red"]

    serving.do(documented("Uninstall"))
    assert show(serving, "LoadState") == "not-found"
    assert serving.processes("/opt/edge-agent") == []
    assert serving.do("find /etc/systemd -name 'edge-agent*'") == ""
    assert yaml.safe_load(serving.path(SETTINGS).read_text()) == GOOD
    assert list(serving.path("/var/lib/edge-agent").rglob("model.onnx"))


def test_purging_leaves_nothing(serving):
    serving.do(f"{COMMAND} uninstall --purge")
    assert serving.do("find /etc /var/lib -name 'edge-agent*'") == ""
    assert serving.run("grep edge-agent /etc/passwd /etc/group").stdout == ""


def test_installs_that_could_not_work_are_refused_with_the_fix(board):
    board.do(f"cp {COMMAND} /home/edge-agent")
    for command, fix in {
        f"setpriv --reuid=nobody {COMMAND} install": f"run: sudo {COMMAND} install",
        "/home/edge-agent install": "the service cannot see /home",
        f"chmod 700 /opt/edge-agent; {COMMAND} install": "chmod -R o+rX /opt/edge-agent",
    }.items():
        refused = board.run(command)
        assert refused.returncode == 1 and fix in refused.stderr
    assert not board.path("/etc/edge-agent").exists()


def test_the_documented_service_of_collect_fills_its_database(serving):
    unit = "systemd/edge-agent-collect.service"
    serving.do("mkdir /opt/systemd; echo 127.0.0.1 broker >> /etc/hosts")
    serving.path(f"/opt/{unit}").write_text((roots.CHECKOUT / unit).read_text())
    serving.do("cd /opt\n" + documented("As a service", "collect.md"))
    assert serving.do("systemd-analyze verify edge-agent-collect.service 2>&1") == ""

    door = GOOD["sources"]["door"] | {"lines": {"front": {"points": [[0.5, 0], [0.5, 1]]}}}
    reload(serving, GOOD | {"sources": {"door": door}, "summaries": {"every": 2}})
    report = f"{COMMAND} report --db /var/lib/edge-agent-collect/fleet.db"
    wait_for(
        lambda: "front" in serving.run(report).stdout,
        explain=lambda: serving.do("journalctl -u edge-agent-collect"),
    )
    serving.do("systemctl stop edge-agent-collect")
    assert serving.do("systemctl show --value --property=Result edge-agent-collect") == "success"
