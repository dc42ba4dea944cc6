"""The card that the script builds runs on a 32-bit camera, through the NNIE and no ONNX Runtime."""

import shutil
import subprocess
from collections import Counter

import pytest
import yaml

from tests.doubles.nnie import board as nnie
from tests.platforms import roots
from tests.platforms.camera import CARD, SHARED, camera, emulated_memory, plug_in_double
from tests.platforms.roots import documented
from tests.support import kit_answers
from tests.support.needs import need_program
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.arm, pytest.mark.timeout(3600)]

SERVICE = "/etc/init.d/S99edge-agent"
PATIENCE = 600
DOCUMENTED_RAM = 256e6


@pytest.fixture(scope="module")
def card():
    roots.need_emulation("armel")
    need_program("mmdebstrap")
    root = roots.place("armel")
    if not (root / "opt/edge-agent").exists():  # an earlier run was cut short
        subprocess.run(["rm", "-rf", "--one-file-system", root], check=True)
    subprocess.run([roots.CHECKOUT / "scripts/build-armel-root.sh", root], check=True)
    return root


@pytest.fixture
def board(card, kit, tmp_path):
    """Set up as the page says, but stopped, with a real model on its card."""
    source, model = kit / "models/yolo-fastest", tmp_path / "shared/yolo-fastest"
    nnie.convert(source / "yolo-fastest.onnx", model)
    for name in ("yolo-fastest.cfg", "coco.names"):
        shutil.copy(source / name, model)
    with camera(card, tmp_path) as board:
        board.do(documented("Start it on the camera", "boards/hisilicon.md"))
        board.do(f"{SERVICE} stop")
        plug_in_double(board)
        yield board
        log = board.path("/var/log/messages").read_text()
        print(log)  # which pytest shows for a test that fails
        assert "Traceback" not in log


def test_predict_gives_the_expected_answers(board, kit):
    pictures, answers = kit_answers.expected(kit, "yolo-fastest", count=2)
    for picture in pictures:
        shutil.copy(picture, board.path(CARD + SHARED))
    names = " ".join(f"{SHARED}/{picture.name}" for picture in pictures)
    results = board.do(f"{SERVICE} exec predict {SHARED}/yolo-fastest {names}")
    assert results.count('"nnie"') == len(pictures)
    assert kit_answers.differences(kit, results, answers) == []

    python = f"chroot {CARD} /opt/edge-agent/bin/python -c"
    assert board.do(f"{python} 'import sys; print(sys.implementation._multiarch)'").endswith("eabi")
    assert "No module named" in board.run(f"{python} 'import onnxruntime'").stderr


def test_the_init_script_keeps_the_daemon_running(board, kit, broker):
    shutil.copy(kit / "video/visitors.mp4", board.path(CARD + SHARED))
    settings = {
        "device_id": "pole",
        "mqtt": {"url": f"mqtt://broker:{broker.port}"},  # a name that only the firmware knows
        "model": f"{SHARED}/yolo-fastest",
        "sources": {"cam": {"url": f"{SHARED}/visitors.mp4", "loop": True, "publish": "always"}},
        "worker": {"hang_timeout": PATIENCE, "load_timeout": PATIENCE},
    }
    file, heard = board.path(f"{CARD}/etc/edge-agent/settings.yaml"), broker.listen()
    file.write_text(yaml.safe_dump(settings))

    def sees_someone(result):
        return "person" in [found["label"] for found in result["detections"]]

    board.do(f"{SERVICE} start; {SERVICE} start")
    first = heard.wait("edge/pole/detections/cam", sees_someone, PATIENCE)
    assert first["model"]["backend"] == "nnie"
    memory = sum(map(emulated_memory, board.processes("/opt/edge-agent/bin/python")), Counter())
    print({name: f"{size / 1e6:.0f} MB" for name, size in memory.items()})
    assert 0 < memory["Pss"] < 0.9 * DOCUMENTED_RAM  # the daemon's default budget

    (supervisor,) = board.processes("edge-agent run")
    supervisor.kill()
    heard.wait("edge/pole/detections/cam", lambda r: r["boot"] != first["boot"], PATIENCE)

    file.write_text(yaml.safe_dump(settings | {"group": "poles"}))
    board.do(f"{SERVICE} reload; {SERVICE} status")
    heard.wait("edge/pole/status", lambda status: status.get("group") == "poles", PATIENCE)

    heard.forget()
    board.do(documented("Remove it from the camera", "boards/hisilicon.md"))
    assert "ts" in heard.wait("edge/pole/status", lambda s: s["state"] == "offline")  # not the will
    assert board.processes("edge-agent") == []
    mounts = [line.split()[1] for line in board.do("cat /proc/mounts").splitlines()]
    assert [mount for mount in mounts if mount.startswith(CARD)] == [CARD, CARD + SHARED]


def test_it_waits_for_a_late_card_and_gives_up_on_wrong_settings(board):
    board.path(f"{CARD}/etc/edge-agent/settings.yaml").write_text("modle: x\n")
    board.do(f"mount -t tmpfs none {CARD}")
    assert "will start once" in board.do(f"{SERVICE} start 2>&1")
    board.do(f"umount {CARD}")
    wait_for(lambda: board.processes("edge-agent run"))
    wait_for(lambda: not board.processes("edge-agent"), PATIENCE)
    assert "did you mean `model`" in board.path("/var/log/messages").read_text()
    assert board.run(f"{SERVICE} status").returncode == 1
