"""A real daemon takes a good release, and comes back from each kind of bad one."""

import shutil
import signal

import pytest

from agent import __version__
from agent.signing import orders
from tests.support import wheels
from tests.support.upgrades import Upgrader
from tests.support.waiting import wait_for
from tests.support.walks import walking
from tests.support.web import file_server

pytestmark = [pytest.mark.releases, pytest.mark.timeout(600)]

PATIENCE = 30  # seconds for which the device waits for a release that gives no sign


@pytest.fixture
def upgrader(daemon):
    daemon.configure(sources={"cam": daemon.source(timeout=2, max_fps=2)})
    return Upgrader(daemon)


def succeed(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def releases(daemon):
    return sorted(path.name for path in daemon.state_dir.glob("releases/*"))


def test_the_desk_upgrades_reverts_and_resets(upgrader, daemon, broker, edge_agent, tmp_path):
    daemon.start().status()
    whole = wheels.good(tmp_path, "0.9.0", whole=True, headers=["Requires-Dist: extra>=2"])
    extra = wheels.build(tmp_path, "2", {"extra.py": ""}, name="extra")
    assert __version__ in succeed(upgrader.command(whole, extra, "--dry-run"))
    assert "needs extra>=2" in upgrader.command(whole).stdout
    succeed(upgrader.command(whole, extra, "--stages", "100%"))
    upgrader.await_release("0.9.0")
    assert "0.9.0" in succeed(edge_agent("fleet", "--broker", broker.url))

    needs_no_extra = "import importlib.util; assert not importlib.util.find_spec('extra')"
    second = wheels.good(tmp_path, "0.9.1", code=needs_no_extra)
    with file_server(second.read_bytes()) as server:
        succeed(upgrader.command(second, "--url", server.url))
    upgrader.await_release("0.9.1")

    succeed(upgrader.command("--revert"))
    upgrader.await_release("0.9.0")
    daemon.restart(signal.SIGKILL)
    upgrader.await_release("0.9.0")
    succeed(upgrader.command("--reset"))
    upgrader.await_release(__version__)
    wait_for(lambda: releases(daemon) == [])


@pytest.mark.parametrize("fault", wheels.BAD_RELEASES)
def test_a_bad_release_is_left_with_its_reason(upgrader, daemon, fault):
    if fault in wheels.SILENT:
        daemon.configure(worker={"load_timeout": PATIENCE})
    daemon.start().status()
    verdict, expected = upgrader.install(upgrader.bad(fault)), wheels.FAULTS[fault]
    assert verdict["state"] == expected.verdict and expected.reason in verdict["reason"], verdict
    upgrader.await_release(__version__)
    wait_for(lambda: releases(daemon) == [])


def test_bad_input_is_refused_and_changes_nothing(upgrader, daemon):
    boot = daemon.start().status()["boot"]
    taken = upgrader.write(action="reset")
    upgrader.post(replayed := orders.sign(taken, upgrader.key))
    upgrader.verdict(taken)
    for fault, expected in wheels.BAD_WHEELS.items():
        verdict = upgrader.install(upgrader.bad(fault))
        assert verdict["state"] == "rejected" and expected.reason in verdict["reason"], verdict
    assert "replayed" in upgrader.refusal(replayed)["refused"]["reason"]
    by_model_key = orders.sign(upgrader.write(upgrader.good()), upgrader.models.key)
    assert upgrader.models.key.public.id in upgrader.refusal(by_model_key)["refused"]["reason"]
    wait_for(lambda: releases(daemon) == [])
    assert daemon.status()["boot"] == boot and not list(daemon.folder.rglob("out.py"))


def test_what_a_release_counted_is_delivered_after_its_rollback(upgrader, daemon, tmp_path):
    walk = walking(tmp_path, loop=True, pace=False, max_fps=16)
    daemon.configure(
        sources={"cam": walk}, summaries={"every": 10}, worker={"load_timeout": PATIENCE}
    )
    daemon.start().status()
    assert upgrader.install(upgrader.bad("cannot reach the broker"))["state"] == "rolled_back"
    connected = {status["boot"] for status in daemon.messages("status")}
    for topic in ("events/cam", "summaries/cam"):
        daemon.wait(topic, lambda message: message["boot"] not in connected)


def test_a_probation_outlives_reloads_and_stops_but_not_power_cuts(daemon):
    upgrader = Upgrader(daemon, probation=600)
    daemon.start().status()
    upgrader.stock(content := upgrader.good())
    upgrader.reached(sent := upgrader.send(content), "probation")
    boot = daemon.status()["boot"]
    daemon.process.send_signal(signal.SIGHUP)
    daemon.now("status", lambda status: status["boot"] != boot and status["state"] == "online")
    for number in [signal.SIGTERM] * 3 + [signal.SIGKILL] * 3:
        upgrader.reached(sent, "probation")
        daemon.restart(number)
    assert "went down 3 times" in upgrader.verdict(sent)["reason"]
    upgrader.await_release(__version__)


def test_a_revert_withdraws_a_release_on_probation(daemon):
    upgrader = Upgrader(daemon, probation=600)
    daemon.start().status()
    upgrader.stock(content := upgrader.good())
    upgrader.reached(upgrader.send(content), "probation")
    assert upgrader.verdict(upgrader.send(content, "revert"))["state"] == "active"
    upgrader.await_release(__version__)


def test_a_damaged_release_is_replaced_and_a_spare_board_follows(upgrader, daemon):
    daemon.start().status()
    assert upgrader.install(content := upgrader.good())["state"] == "active"
    next(daemon.state_dir.glob("releases/*/agent/__init__.py")).unlink()
    assert "its files are missing" in daemon.restart().problem("release_not_started")
    assert upgrader.install(content)["state"] == "active"
    upgrader.await_release("0.9.0")

    assert upgrader.install(upgrader.bad("cannot be imported"))["state"] == "rejected"
    daemon.stop()
    shutil.rmtree(daemon.state_dir)
    daemon.heard.forget()
    daemon.start().wait("agent/state", lambda s: s["state"] == "rejected" and s["bundle"])
    upgrader.await_release("0.9.0")
