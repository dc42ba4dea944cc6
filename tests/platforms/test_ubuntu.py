"""The documented install works with the Python and pip of Ubuntu 22.04, which JetPack 6 has too.

Ubuntu's own builds are not used. Python comes from conda-forge, and the packages from PyPI.
"""

import json
import subprocess

import cv2
import pytest

from tests.platforms.roots import CHECKOUT, documented
from tests.support.models import colour_detector, colour_picture
from tests.support.needs import need_program

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]

IN_A_NEW_VENV = "pip==22.0.2 setuptools==59.6.0"
ON_THE_SYSTEM = (
    f"{IN_A_NEW_VENV} wheel==0.37.1 packaging==21.3 pyparsing==2.4.7 cryptography==3.4.8 "
    "numpy==1.21.5 psutil==5.9.0 click==8.0.3 chardet==4.0.0"
)


def shell(commands):
    subprocess.run(["sh", "-exc", commands], stdin=subprocess.DEVNULL, check=True)


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    system = tmp_path_factory.mktemp("ubuntu") / "usr"
    shell(f"{need_program('micromamba')} create -y -q -p {system} -c conda-forge python=3.10 pip")
    shell(f"{system}/bin/python -m pip install -q {ON_THE_SYSTEM}")
    return system / "bin/python"


@pytest.fixture
def follow(python, tmp_path, monkeypatch):
    """Runs documented commands in `tmp_path`. Their venv starts with Ubuntu's pip."""
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "edge-agent").symlink_to(CHECKOUT)

    def run(commands):
        make_venv, rest = commands.split("\n", 1)
        script = f"{make_venv}\n/opt/edge-agent/bin/pip install -q {IN_A_NEW_VENV}\n{rest}"
        script = script.replace("/opt/edge-agent", f"{tmp_path}/venv")
        shell(script.replace("/usr/bin/python3", str(python)))

    return run


def labels_of_a_red_picture(folder):
    colour_detector(folder / "colours/model.onnx")
    cv2.imwrite(str(folder / "red.png"), colour_picture(("red", 1, 2)))
    output = subprocess.check_output(["venv/bin/edge-agent", "predict", "colours", "red.png"])
    return [found["label"] for found in json.loads(output)["detections"]]


def test_the_steps_for_most_boards_work_even_if_pip_is_not_upgraded(follow, tmp_path):
    steps = documented("Most boards").splitlines()
    follow("\n".join(step for step in steps if "--upgrade pip" not in step))
    assert labels_of_a_red_picture(tmp_path) == ["red"]


def test_the_steps_for_a_jetson_work_and_keep_numpy_1_for_later_installs(follow, tmp_path):
    follow(documented("Install", "boards/jetson.md", block=1))
    assert labels_of_a_red_picture(tmp_path) == ["red"]
    shell("venv/bin/pip install -q --upgrade numpy")
    code = "import numpy; print(numpy.__version__)"
    assert subprocess.check_output(["venv/bin/python", "-c", code]).startswith(b"1.")
