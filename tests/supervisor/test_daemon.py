"""The daemon publishes what it sees, stays up whatever fails, and says why."""

import json
import os
import signal
import socket
from itertools import pairwise

import cv2
import psutil
import pytest

from tests.support.cameras import RtspCamera, write_video
from tests.support.models import colour_detector, colour_picture
from tests.support.orders import files_under
from tests.support.waiting import free_port, is_gone, wait_for


def test_results_status_and_telemetry_arrive_and_a_stop_leaves_offline(daemon):
    status = daemon.start().status()
    assert status["model"]["name"] == "colours"
    assert status["sources"] == {"cam": {"state": "up"}}
    (found,) = daemon.next_result()["detections"]
    assert (found["label"], found["box"]) == ("red", [16, 8, 24, 16])
    telemetry = daemon.wait("telemetry", lambda report: report["sources"]["cam"]["fps"] > 0)
    memory = telemetry["memory"]
    assert memory["rss_bytes"] >= memory["pss_bytes"] > memory["supervisor_pss_bytes"] > 0
    assert memory["buffer_bytes"] >= 3 * 64 * 64 * 4
    assert {"prepare", "infer", "decode"} <= telemetry["latency_ms"].keys()
    libraries = {part.path for part in psutil.Process(daemon.process.pid).memory_maps()}
    assert not [path for path in libraries if "numpy" in path or "cv2" in path]
    assert not [part for part in daemon.worker().memory_maps() if "_asyncio" in part.path]

    wait_for((daemon.state_dir / "models.json").exists)
    daemon.ask("ping")
    before, worker = files_under(daemon.state_dir), daemon.worker()
    daemon.next_result(lambda result: result["seq"] > 60)
    assert files_under(daemon.state_dir) == before, "it wrote to the card"

    assert daemon.stop() == 0
    assert "ts" in daemon.status("offline")
    assert is_gone(worker)
    numbers = [result["seq"] for result in daemon.messages("detections/cam")]
    assert all(b == a + 1 for a, b in pairwise(numbers))
    assert all(json.loads(line)["event"] for line in daemon.log.splitlines())


def test_a_killed_worker_is_replaced_and_a_killed_daemon_leaves_none(daemon):
    daemon.configure(sources={"cam": daemon.source(track=True)})
    last_track = daemon.start().next_result()["detections"][0]["track_id"]
    daemon.worker().kill()
    assert "signal 9" in daemon.problem("worker_restarted")
    assert daemon.next_result(lambda r: r["detections"][0]["track_id"] > last_track)
    assert daemon.wait("telemetry", lambda report: report["restarts"] == 1)

    worker = daemon.worker()
    worker.suspend()  # so that it cannot leave by itself
    daemon.stop(signal.SIGKILL)
    assert "ts" not in daemon.status("offline")
    wait_for(lambda: is_gone(worker))


@pytest.mark.slow
def test_a_bad_model_is_named_until_it_is_put_right(daemon):
    daemon.model.write_text("version https://git-lfs.github.com/spec/v1\n")
    daemon.start()
    assert f"{daemon.model} is a Git LFS pointer" in daemon.problem("no_model")
    daemon.model.unlink()
    daemon.wait("status", lambda status: "holds no model file" in str(status["problems"]))
    colour_detector(daemon.model)
    assert daemon.status() and daemon.next_result()


def test_a_path_that_cannot_be_read_or_is_not_utf_8_does_not_end_it(daemon):
    assert "File name too long" in daemon.start("--model", "x" * 300).problem("no_model")
    daemon.stop()
    odd = daemon.model.parent.rename(daemon.folder / os.fsdecode(b"caf\xe9"))
    daemon.start("--model", odd)
    wait_for((daemon.state_dir / "models.json").exists)
    assert daemon.next_result()


def test_each_publish_mode_sends_its_own_share(make_daemon, tmp_path):
    one, two = colour_picture(("red", 1, 1)), colour_picture(("red", 1, 1), ("blue", 5, 5))
    nothing = colour_picture()
    for index, picture in enumerate([nothing, one, one, two, nothing, nothing]):
        cv2.imwrite(str(tmp_path / f"{index}.png"), picture)
    modes = ["always", "detections", "changes", "never"]
    sources = {mode: {"url": str(tmp_path), "publish": mode, "pace": False} for mode in modes}
    daemon = make_daemon(sources=sources).start()
    ended = daemon.now(
        "status", lambda s: all(x["state"] == "ended" for x in s["sources"].values())
    )
    assert ended["state"] == "online"
    sent = {m: [r["frame"]["index"] for r in daemon.messages(f"detections/{m}")] for m in modes}
    assert sent == {
        "always": [0, 1, 2, 3, 4, 5],
        "detections": [1, 2, 3, 4],
        "changes": [0, 1, 3, 4],
        "never": [],
    }


def test_rtsp_works_beside_a_dead_camera_and_no_password_gets_out(make_daemon, tmp_path):
    video = tmp_path / "red.mp4"
    write_video(video, [colour_picture(("red", 1, 2), ("green", 4, n % 8)) for n in range(40)])
    with RtspCamera(tmp_path, login=("me", "hunter2")) as camera:
        dead = f"rtsp://me:hunter2@127.0.0.1:{free_port()}/stream"
        daemon = make_daemon(sources={"live": camera.start(video=video).url, "dead": dead}).start()
        result = daemon.next_result(lambda result: len(result["detections"]) == 2, "live")
        assert {found["label"] for found in result["detections"]} == {"red", "green"}
        assert "127.0.0.1" in daemon.problem("source_down")
    assert not any(b"hunter2" in heard.payload for heard in daemon.heard.heard)
    assert "hunter2" not in daemon.log


def test_reload_takes_good_settings_refuses_bad_ones_and_tells_systemd(daemon, edge_agent):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0edge-agent-test-{free_port()}")
        systemd.settimeout(60)

        def told(word):
            return wait_for(lambda: word in systemd.recv(4096).decode())

        address = "@" + systemd.getsockname()[1:].decode()
        daemon.start(env={"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "30000000"})
        assert told("READY=1") and told("WATCHDOG=1") and told("STATUS=online: colours")

        second = edge_agent("run", "--config", daemon.config)
        assert second.returncode == 1
        assert f"another edge-agent is using {daemon.state_dir}" in second.stderr

        daemon.configure(group="no spaces")
        daemon.process.send_signal(signal.SIGHUP)
        assert "group" in daemon.problem("bad_settings")
        assert told("RELOADING=1") and told("READY=1") and daemon.next_result()

        daemon.configure(group="gates")
        daemon.process.send_signal(signal.SIGHUP)
        daemon.now("status", lambda s: (s["state"], s["group"]) == ("online", "gates"))
        assert len(psutil.Process(daemon.process.pid).children()) == 1


@pytest.mark.parametrize("damage", ["unwritable", "garbled"])
def test_a_ruined_state_directory_does_not_stop_results_or_events(daemon, damage):
    everywhere = {"polygon": [[0, 0], [1, 0], [1, 1], [0, 1]]}
    daemon.configure(sources={"cam": daemon.source(zones={"all": everywhere})})
    if damage == "unwritable":
        daemon.state_dir.write_text("a file, where even root can make no folder")
    else:
        daemon.state_dir.mkdir()
        for name in ("models.json", "outbox.db"):
            (daemon.state_dir / name).write_bytes(b"\xff junk " * 999)
    daemon.start()
    assert daemon.wait("events/cam")["type"] == "zone_enter"
    assert daemon.next_result()
    if damage == "unwritable":
        assert str(daemon.state_dir) in daemon.problem("state_unwritable")
    else:
        assert "models.damaged" in daemon.problem("state_damaged")
        assert "outbox.damaged" in daemon.problem("outbox_damaged")
        assert (daemon.state_dir / "outbox.damaged").read_bytes() == b"\xff junk " * 999


def test_a_stray_agent_module_in_the_working_directory_is_not_imported(daemon, monkeypatch):
    (daemon.folder / "agent.py").write_text("raise SystemExit(7)")
    monkeypatch.chdir(daemon.folder)
    assert daemon.start().next_result()


def test_the_kits_people_are_seen_with_flags_alone(daemon, kit):
    daemon.config.write_text(f"mqtt: {{url: '{daemon.settings['mqtt']['url']}'}}")
    model, pictures = kit / "models/yolov8n", next((kit / "coco").rglob("*.jpg")).parent
    daemon.start(
        *[
            "--model",
            model,
            "--source",
            pictures,
            "--device-id",
            "d1",
            "--state-dir",
            daemon.state_dir,
        ]
    )
    result = daemon.next_result(lambda r: "person" in [d["label"] for d in r["detections"]], "cam0")
    assert result["model"]["name"] == "yolov8n"
