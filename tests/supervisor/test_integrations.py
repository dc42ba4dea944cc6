"""Home Assistant's discovery and Prometheus's metrics say what the device sees."""

import json
import urllib.error
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.models import colour_detector
from tests.support.waiting import free_port, wait_for
from tests.support.walks import ROUTES, standing, walking

DISCOVERY = "homeassistant/device/edge-d1/config"
local = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def names(discovery):
    return {entity.get("name") for entity in discovery["components"].values()}


def samples_at(url):
    families = text_string_to_metric_families(local.open(f"{url}/metrics").read().decode())
    return {(s.name, *sorted(s.labels.values())): s.value for f in families for s in f.samples}


@pytest.mark.slow
def test_discovery_follows_the_labels_and_presence_lingers(daemon, broker, tmp_path):
    home = broker.listen("homeassistant/#")
    daemon.configure(sources={"cam": walking(tmp_path)}, home_assistant={"off_delay": 2})
    daemon.start("--home-assistant")
    first = home.wait(DISCOVERY)
    assert {"cam red", "cam blue", "cam hall", "cam gate in", "Model version"} <= names(first)
    on = daemon.wait("presence/cam", lambda presence: presence["labels"] == ["red"])
    daemon.now("presence/cam", lambda off: off["seq"] == on["seq"] + 1 and not off["labels"])

    daemon.stop()
    colour_detector(daemon.model, labels=["red", "green", '"}} {{ 1/0'])
    daemon.start("--home-assistant")
    second = home.wait(DISCOVERY, lambda discovery: "cam blue" not in names(discovery))
    (blue,) = [key for key, entity in first["components"].items() if entity["name"] == "cam blue"]
    assert second["components"][blue] == {"platform": "binary_sensor"}


def test_what_does_not_fit_is_left_out_and_the_topic_may_name_the_device(daemon, broker):
    home = broker.listen("homeassistant/#")
    zones = {f"z{n}": {"polygon": [[0, 0], [1, 0], [1, 1]]} for n in range(64)}
    sources = {f"c{n}": daemon.source(zones=zones, max_fps=0.2) for n in range(4)}
    daemon.configure(sources=sources, home_assistant={"enabled": True, "node_id": True})
    daemon.start().now("status", lambda status: "too_many_entities" in str(status["warnings"]))
    assert {"State", "c0 z63"} <= names(home.wait("homeassistant/device/d1/edge-d1/config"))
    assert 63_000 < len(home.heard[0].payload) <= 64_000


def test_an_alert_shows_in_both(daemon, broker, tmp_path):
    home, source = broker.listen("homeassistant/#"), standing(tmp_path)
    hall = source["zones"]["hall"] | {"alert_after": 0.5, "alert_count": 2}
    daemon.configure(sources={"cam": source | {"zones": {"hall": hall}}})
    daemon.configure(metrics={"port": (port := free_port())})
    daemon.start("--home-assistant").now("counts/cam", lambda c: c["alerts"]["hall"])
    assert daemon.now("counts/cam")["alerts"] == {"hall": ["zone_dwell"]}
    assert {"cam hall dwell alert", "cam hall crowded alert"} <= names(home.wait(DISCOVERY))
    metrics = samples_at(f"http://127.0.0.1:{port}")
    for name in ("edge_agent_zone_alert", "edge_agent_zone_alerts_total"):
        assert [metrics[name, "cam", "hall", f"zone_{n}"] for n in ("dwell", "crowded")] == [1, 0]


def test_a_route_shows_in_both_and_its_total_outlives_a_restart(daemon, broker, tmp_path):
    home, port = broker.listen("homeassistant/#"), free_port()
    daemon.configure(sources={"cam": walking(tmp_path) | ROUTES}, metrics={"port": port})
    daemon.start().now("counts/cam", lambda counts: counts.get("routes", {}).get("east"))
    daemon.stop()
    twice = {"east": {"red": {"count": 2}}, "west": {}}
    daemon.start("--home-assistant")
    counts = daemon.now("counts/cam", lambda counts: counts.get("routes") == twice)
    assert counts["unpaired_share"] == {"door": 0, "gate": None}
    assert {"cam east", "cam door unpaired"} <= names(home.wait(DISCOVERY))
    samples = samples_at(f"http://127.0.0.1:{port}")
    assert samples["edge_agent_routes_total", "cam", "east", "red"] == 2


def test_metrics_and_health(daemon, broker, tmp_path):
    url = f"http://127.0.0.1:{(port := free_port())}"
    daemon.configure(sources={"cam": walking(tmp_path)}, metrics={"port": port})
    daemon.start().now("status", lambda status: status["sources"]["cam"]["state"] == "ended")
    samples = samples_at(url)
    assert samples["edge_agent_frames_total", "cam"] == 16
    assert samples["edge_agent_line_crossings_total", "cam", "gate", "out", "red"] == 1
    assert json.load(local.open(f"{url}/healthz"))["state"] == "online"

    broker.stop()
    wait_for(lambda: "broker_down" in daemon.log)
    with pytest.raises(urllib.error.HTTPError) as unwell:
        local.open(f"{url}/healthz")
    assert (unwell.value.code, json.load(unwell.value)["problems"][0]["code"]) == (
        503,
        "broker_down",
    )


def test_named_models_show_in_both(daemon, broker, tmp_path):
    home, source = broker.listen("homeassistant/#"), standing(tmp_path)
    hall = source["zones"]["hall"] | {"when": {"hat": "red"}}
    source |= {"zones": {"hall": hall}, "classify": {"hat": {"model": "hats"}}}
    daemon.configure(sources={"cam": source}, models={"hats": "gone"})
    daemon.configure(metrics={"port": (port := free_port())})
    daemon.start("--home-assistant").next_result()
    entities = {each["name"]: each for each in home.wait(DISCOVERY)["components"].values()}
    assert "get('hats')" in entities["hats model version"]["value_template"]
    assert "get('hats')" in entities["cam hall"]["availability_template"]
    assert "hats" not in entities["cam gate in"]["availability_template"]
    assert samples_at(f"http://127.0.0.1:{port}")["edge_agent_model_runs_total", "default"] > 0
