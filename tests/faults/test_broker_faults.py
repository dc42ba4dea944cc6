"""Whatever the broker or the link does, the device is back within 15 s of the fault's end."""

import os
import signal
import subprocess
import time

import pytest

from agent.supervisor.broker.sender import MAX_RESULT_SECONDS
from tests.support.certificates import Authority
from tests.support.daemon import COMMAND
from tests.support.needs import need_program, skip_or_fail
from tests.support.waiting import RECOVERY, free_port, wait_for

pytestmark = pytest.mark.faults


def logged(daemon, text):
    return wait_for(lambda: text in daemon.log, 90)


def is_back(daemon, broker):
    """A new subscriber is told that it is online, and gets results from the same worker."""
    daemon.heard = broker.listen()
    daemon.status(timeout=RECOVERY)
    assert daemon.next_result() and daemon.wait("model/state") and daemon.wait("counts/cam")
    return daemon.wait("telemetry")["restarts"] == 0


def test_absent_at_start_then_killed_and_back_without_retained_messages(daemon, broker):
    broker.stop()
    logged(daemon.start(), '"serving"')
    broker.start()
    assert is_back(daemon, broker)
    broker.process.kill()
    logged(daemon, "the connection was lost")
    time.sleep(MAX_RESULT_SECONDS + 1)  # results outlast a shorter outage
    broker.start()
    assert is_back(daemon, broker)
    assert daemon.wait("telemetry")["results_dropped"] > 0


def test_frozen_past_the_keepalive(daemon, broker):
    daemon.configure(mqtt={"url": broker.url, "keepalive": 3})
    daemon.start().status()
    broker.process.send_signal(signal.SIGSTOP)
    logged(daemon, "broker_down")
    broker.process.send_signal(signal.SIGCONT)
    wait_for(lambda: daemon.log.count('"connected"') == 2, RECOVERY)
    assert is_back(daemon, broker)


def test_refusing_the_password(daemon, broker):
    broker.restart("allow_anonymous false")
    logged(daemon.start(), "it refused the login")
    broker.restart()
    assert is_back(daemon, broker)


@pytest.mark.parametrize(
    ("flaw", "cause"), [({"days": -1}, "has expired"), ({"address": "127.0.0.9"}, "mismatch")]
)
def test_a_bad_certificate(daemon, broker, tmp_path, flaw, cause):
    authority, port = Authority(tmp_path), free_port()
    broker.restart(*authority.listener(port, **flaw))
    files = map(str, [authority.file, *authority.issue("d1")])
    own = dict(zip(["ca_file", "cert_file", "key_file"], files, strict=True))
    daemon.configure(mqtt={"url": f"mqtts://127.0.0.1:{port}", **own})
    logged(daemon.start(), cause)
    broker.restart(*authority.listener(port))
    assert is_back(daemon, broker)


@pytest.fixture
def uplink():
    """A namespace for the device, and a function that runs `ip` with words on the outer end."""
    if os.geteuid():
        skip_or_fail("a network namespace needs root")
    name, program = f"edge{os.getpid()}", need_program("ip")

    def ip(words):
        subprocess.run([program, *words.split()], check=True)

    ip(f"netns add {name}")
    try:
        ip(f"link add {name} type veth peer name uplink netns {name}")
        ip(f"addr add 198.18.0.1/30 dev {name}")
        ip(f"-n {name} addr add 198.18.0.2/30 dev uplink")
        ip(f"-n {name} link set uplink up")
        ip(f"link set {name} up")
        yield [program, "netns", "exec", name], lambda state: ip(f"link set {name} {state}")
    finally:
        ip(f"netns delete {name}")


@pytest.mark.parametrize("noticed", [False, True])
def test_a_half_open_link(uplink, daemon, broker, noticed):
    inside, set_link = uplink
    listener = f"listener {(port := free_port())} 198.18.0.1"
    broker.restart(listener)
    daemon.configure(mqtt={"url": f"mqtt://198.18.0.1:{port}"})
    daemon.heard = broker.listen()
    daemon.start(command=[*inside, COMMAND]).status()
    set_link("down")
    broker.restart(listener)  # its goodbye reaches nobody
    if noticed:
        logged(daemon, "broker_down")
    set_link("up")
    assert is_back(daemon, broker)


def test_two_boards_with_one_id_are_told_so(make_daemon):
    first, _ = make_daemon().start(), make_daemon().start()
    assert "also uses the id d1" in first.problem("duplicate_device_id", timeout=90)
