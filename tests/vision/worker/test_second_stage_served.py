"""In a real daemon, a classifier is a model like any other, and its troubles are its own."""

import signal
from itertools import pairwise

import cv2
import pytest

from tests.doubles.hailo import board as hailo
from tests.support.models import colour_classifier, colour_picture
from tests.support.orders import Operator
from tests.support.waiting import wait_for

HELMETS = ("bare", "cap", "worn")
EVERYWHERE = [[0, 0], [1, 0], [1, 1], [0, 1]]


@pytest.fixture
def site(daemon):
    """A red object, which is bare, and a blue one, which is not."""
    cells = colour_picture(("red", 1, 2), ("blue", 5, 5))
    cv2.imwrite(str(daemon.picture), cv2.resize(cells, (256, 256)))
    daemon.helmets = colour_classifier(daemon.folder / "helmets/model.onnx", HELMETS)
    daemon.keys = {
        "classify": {"helmet": {"model": "helmets", "interval": 0.3}},
        "zones": {"pit": {"polygon": EVERYWHERE, "when": {"helmet": "bare"}}},
    }
    daemon.configure(models={"helmets": "helmets"}, sources={"cam": daemon.source(**daemon.keys)})
    return daemon


def helmets(result):
    found = result["detections"]
    return {
        each["label"]: each.get("attributes", {}).get("helmet", {}).get("label") for each in found
    }


def wait_for_helmets(daemon, red="bare", blue="worn", **options):
    return daemon.next_result(lambda r: helmets(r) == {"red": red, "blue": blue}, **options)


def test_attributes_reach_results_events_and_telemetry_and_outlast_a_reload(site):
    assert list(site.start().status()["models"]) == ["default", "helmets"]
    wait_for_helmets(site)
    entered = site.wait("events/cam")
    assert (entered["label"], entered["attributes"]["helmet"]["label"]) == ("red", "bare")
    telemetry = site.now("telemetry", lambda t: t["models"]["helmets"]["fps"])
    assert telemetry["sources"]["cam"]["crops_classified"] > 0

    site.configure(sources={"cam": site.source(**site.keys, tiles="1x1", publish="always")})
    site.process.send_signal(signal.SIGHUP)
    site.now("telemetry", lambda t: "tiles_run" in t["sources"]["cam"])
    wait_for_helmets(site)
    assert site.messages("events/cam") == [entered]


@pytest.mark.faults
def test_a_classifier_is_swapped_or_refused_while_the_detector_publishes(site, broker, edge_agent):
    site.configure(sources={"cam": site.source(**site.keys, motion=False)})  # The scene is still.
    operator = Operator(site, probation=1)
    site.start().status()
    wait_for_helmets(site)
    site.now("telemetry", lambda t: t["sources"]["cam"].get("crops_classified", 0) > 20)
    to = "--as", "helmets", "--device", "d1", "--key", operator.key_file, "--broker", broker.url

    def deploy(name, labels, *flags):
        file = colour_classifier(site.folder / name / "model.onnx", labels)
        done = edge_agent("deploy", file.parent, *to, *flags)
        return done.returncode, done.stdout + done.stderr

    assert "unknown label `bare`" in deploy("renamed", ("none", "cap", "worn"))[1]
    assert "misses" in deploy("muddled", HELMETS[::-1])[1]
    assert "needs a classifier" in edge_agent("deploy", site.model.parent, *to).stdout
    assert deploy("better", ("bare", "cap", "hard hat"))[0] == 0
    wait_for_helmets(site, blue="hard hat")
    indexes = [result["frame"]["index"] for result in site.messages("detections/cam")]
    assert max(after - before for before, after in pairwise(indexes)) <= 20  # one second
    assert (len(site.messages("events/cam")), site.ask("ping")["restarts"]) == (1, 0)


@pytest.mark.faults
@pytest.mark.parametrize("fault", ["crash", "hang", "fail"])
def test_a_classifier_that_keeps_failing_is_set_aside_and_the_detector_goes_on(site, fault):
    compiled = hailo.convert(site.helmets, site.folder / "compiled")
    site.configure(models={"helmets": str(compiled.parent)}, worker={"hang_timeout": 2})
    site.start(env=hailo.install(site.folder / "board")).status()
    wait_for_helmets(site)
    (site.folder / "board/fault").write_text(f"{fault}:helmets")
    assert site.problem("no_model", timeout=90).startswith("helmets: ")
    wait_for_helmets(site, None, None, timeout=30)
    status = wait_for(lambda: (now := site.messages("status")[-1])["models"]["default"] and now)
    assert all(problem["message"].startswith("helmets: ") for problem in status["problems"])
