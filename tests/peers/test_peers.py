"""The real Home Assistant shows our entities, and promtool accepts our metrics and rules."""

import json
import re
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

from tests.runtimes.workshop import CACHE
from tests.support.models import colour_detector
from tests.support.needs import need_program
from tests.support.waiting import free_port, wait_for
from tests.support.walks import standing, walking

pytestmark = [pytest.mark.peers, pytest.mark.timeout(1200)]

RULES = Path(__file__).parents[2] / "examples" / "prometheus-alerts.yml"
MARKUP = '"}} {{ 1/0'


@pytest.fixture
def shown(broker, tmp_path):
    """Waits until Home Assistant shows these states, and returns all that it shows."""
    python = (folder := CACHE / "venvs" / "home-assistant") / "bin/python"
    if not (folder / "bin/hass").exists():  # it needs a newer Python than we do
        create = [need_program("micromamba"), "create", "-y", "-p", folder, "-c", "conda-forge"]
        subprocess.run([*create, "python=3.14"], check=True)
        install = [sys.executable, "-m", "uv", "pip", "install", "--python", python]
        subprocess.run([*install, "homeassistant", "paho-mqtt", "aiohasupervisor"], check=True)
    file, log = tmp_path / "states.json", tmp_path / "home.log"
    file.write_text("{}")

    def shown(wanted):
        def states():
            return {name.removeprefix("d1 "): s for name, s in json.loads(file.read_text()).items()}

        def agree():
            return all(
                re.fullmatch(value, states().get(name, "")) for name, value in wanted.items()
            )

        wait_for(agree, 180, lambda: f"{states()}\n{log.read_text()}")
        return states()

    command = [python, Path(__file__).with_name("home.py"), tmp_path, str(broker.port)]
    with log.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out) as home:
        yield shown
        home.kill()
    assert not re.search(r"(ERROR|WARNING):homeassistant.(components|helpers)", log.read_text()), (
        log.read_text()
    )


def test_home_assistant_shows_every_entity(daemon, shown, tmp_path):
    for name in ("yard", "door"):
        (tmp_path / name).mkdir()
    sources = {"yard": standing(tmp_path / "yard"), "door": walking(tmp_path / "door", walks=2)}
    sources["dead"] = {"url": f"rtsp://127.0.0.1:{free_port()}/", "detect": {"classes": "red"}}
    colour_detector(daemon.model, labels=["red", MARKUP, "blue"], model_version="v1")
    daemon.configure(sources=sources, home_assistant={"off_delay": 1})
    daemon.start("--home-assistant")
    number = r"\d+(\.\d+)?"
    expected = {
        "State": "degraded",
        "Problem": "on",
        "Problems": ".*127.0.0.1.*",
        "Model": "colours",
        "Model version": "v1",
        "Memory": number,
        "CPU": number,
        "Temperature": f"unknown|{number}",
        **{f"{s} {label}": "off" for s in ("yard", "door") for label in ("red", MARKUP, "blue")},
        "yard red": "on",
        "yard hall": "1",
        "yard gate in": "0",
        "yard gate out": "0",
        "door hall": "0",
        "door gate in": "0",
        "door gate out": "2",
        "yard frame rate": r"[3-6]\.\d+",
        "door frame rate": "0.0",
        "dead red": "unavailable",
        "dead frame rate": "unavailable",
    }
    assert shown(expected).keys() == expected.keys()

    colour_detector(daemon.model, labels=["red", "green", "blue"], model_version="v2")
    states = shown({"Model version": "v2", "yard green": "off", f"yard {MARKUP}": ""})
    daemon.stop(signal.SIGKILL)
    shown({name: "unavailable" for name in states if MARKUP not in name})


def test_promtool_accepts_the_metrics_and_the_rules(daemon, tmp_path):
    promtool, port = need_program("promtool"), free_port()
    pit = {"polygon": [[0, 0], [1, 0], [1, 1]], "alert_count": 2}
    cam = walking(tmp_path, zones={"pit": pit})
    daemon.configure(sources={"cam": cam, "dead": "gone.mp4"}, metrics={"port": port})
    daemon.start().wait("events/cam", lambda event: event["type"] == "line_cross")
    local = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    metrics = local.open(f"http://127.0.0.1:{port}/metrics").read()
    subprocess.run([promtool, "check", "metrics"], input=metrics, check=True)
    subprocess.run([promtool, "check", "rules", RULES], check=True)
    sensors = {"edge_agent_under_voltage", "edge_agent_temperature_celsius"}  # not on every board
    used = set(re.findall(r"edge_agent_\w+", RULES.read_text()))
    assert used - sensors <= set(re.findall(r"edge_agent_\w+", metrics.decode()))
