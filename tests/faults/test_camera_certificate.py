"""A camera that was replaced while the daemon was off is accepted from the desk."""

import re

import pytest

from tests.support.cameras import RtspCamera, certificate
from tests.support.orders import Operator
from tests.support.waiting import free_port

pytestmark = pytest.mark.faults


def test_a_changed_certificate_is_refused_and_then_accepted(daemon, broker, edge_agent, tmp_path):
    port, operator = free_port(), Operator(daemon, settings=True)
    daemon.configure(sources={"gate": f"rtsps://admin:pw@127.0.0.1:{port}/cam"})

    def camera(name):
        file, key = map(str, certificate(tmp_path, name))
        tls = {"rtspServerCert": file, "rtspServerKey": key, "rtspsAddress": f"127.0.0.1:{port}"}
        return RtspCamera(tmp_path, ("admin", "pw"), "digest", rtspEncryption="optional", **tls)

    with camera("old").start():
        daemon.start().status()
        daemon.stop()
    with camera("new").start():
        daemon.heard.forget()
        advice = re.search("`edge-agent (.*)`", daemon.start().problem("source_down"))[1]
        target = "--device", daemon.name, "--key", operator.key_file, "--broker", broker.url
        run = edge_agent(*advice.split(), *target)
        assert run.returncode == 0, run.stdout + run.stderr
        assert daemon.status()["sources"] == {"gate": {"state": "up"}}
