"""On Debian 12 arm64, as on a Raspberry Pi, the documented install keeps the system's NumPy."""

import os
import subprocess
from functools import partial

import psutil
import pytest

from tests.platforms import roots
from tests.platforms.roots import COMMAND
from tests.support import kit_answers

pytestmark = [pytest.mark.arm, pytest.mark.timeout(3600)]

# A Pi has old copies of these, which pip then keeps or hides.
PACKAGES = (
    "ca-certificates,python3-venv,python3-numpy,python3-cryptography,python3-psutil,python3-yaml,"
    "python3-rich,python3-pydantic,python3-paho-mqtt,python3-typing-extensions"
)
EMULATED = {"hang_timeout": 600, "load_timeout": 600}
CORTEX_A72 = (
    "processor\t: {}\nFeatures\t: fp asimd\nCPU implementer\t: 0x41\nCPU architecture: 8\n"
    "CPU variant\t: 0x0\nCPU part\t: 0xd08\nCPU revision\t: 3\n\n"
)


@pytest.fixture(scope="module")
def root():
    roots.need_emulation("arm64")
    options = ["--variant=apt", "--architectures=arm64", f"--include={PACKAGES}", "bookworm"]
    root = roots.cached("arm64", "mmdebstrap", *options)
    roots.install_program(root, "Raspberry Pi OS Bookworm")
    return root


@pytest.fixture
def on_pi(root, tmp_path):
    """Makes commands to run there. QEMU 7 shows the PC's cpuinfo, which crashes ONNX Runtime."""
    cpuinfo = tmp_path / "cpuinfo"
    cpuinfo.write_text("".join(map(CORTEX_A72.format, range(os.cpu_count()))))
    options = ["--volatile=overlay", "--as-pid2", f"--bind-ro={cpuinfo}:/qemu/proc/cpuinfo"]
    return partial(roots.nspawn, root, *options, "--setenv=QEMU_LD_PREFIX=/qemu")


def output(command):
    return subprocess.check_output(command, stdin=subprocess.DEVNULL, text=True)


def test_the_systems_numpy_is_the_one_in_use(on_pi):
    code = "import numpy, cv2, onnxruntime, av; print(numpy.__version__, numpy.__file__)"
    version, file = output(on_pi("/opt/edge-agent/bin/python", "-c", code)).split()
    assert version.startswith("1.24.") and file.startswith("/usr/lib/python3/")


def test_predict_gives_the_expected_answers(on_pi, kit):
    pictures, answers = kit_answers.expected(kit, "yolo-fastest", count=2)
    command = [COMMAND, "predict", kit / "models/yolo-fastest", *pictures]
    results = output(on_pi(f"--bind-ro={kit}", *command))
    assert results.count('"onnxruntime"') == len(pictures)
    assert kit_answers.differences(kit, results, answers) == []


def test_the_daemon_publishes_what_it_sees(on_pi, daemon):
    daemon.configure(worker=EMULATED)
    daemon.start(command=on_pi(f"--bind={daemon.folder}", COMMAND))
    try:
        result = daemon.next_result(timeout=600)
        assert [found["label"] for found in result["detections"]] == ["red"]
        assert daemon.status()["model"]["backend"] == "onnxruntime"
    finally:
        for init in psutil.Process(daemon.process.pid).children():
            init.kill()  # killing systemd-nspawn would leave the daemon behind
