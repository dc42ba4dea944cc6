"""The shipped ACL lets the operator audit a device, and a viewer collect its summaries."""

import contextlib
import json
import subprocess

import pytest

from agent.fleet.audit.folder import Folder
from agent.fleet.report.database import Database
from tests.fleet.audit.clips import GATE, walks
from tests.support.daemon import COMMAND
from tests.support.orders import Operator
from tests.support.waiting import wait_for


@pytest.mark.operator
def test_nothing_is_denied(daemon, broker, edge_agent, request):
    def login(user):
        return {"url": broker.url, "username": user}

    def desk(user):
        (file := daemon.folder / f"{user}.yaml").write_text(json.dumps({"mqtt": login(user)}))
        return "--config", file

    broker.restart(f"acl_file {request.config.rootpath}/systemd/mosquitto.acl", "log_type all")
    operator, folder = Operator(daemon), Folder(daemon.folder / "audit")
    door = {"url": str(walks(daemon.folder, 2)), "loop": True, "lines": GATE, "audit": True}
    daemon.configure(mqtt=login("d1"), sources={"door": door}, summaries={"every": 2})
    daemon.start()
    log = broker.folder / "mosquitto.log"
    wait_for(lambda: "edge/d1/summaries/door" in log.read_text())

    what = "--device", "d1", "--source", "door", "--clips", 1, "--length", 1, "--over", 1
    where = "--output", folder.path, "--key", operator.key_file, *desk("operator")
    done = edge_agent("audit", "record", *what, *where)
    assert done.returncode == 0, done.stderr
    assert len(folder.read().clips) == 1

    database = Database(daemon.folder / "fleet.db", writes=True)
    collect = [COMMAND, "collect", "--db", database.file, *desk("viewer")]
    with subprocess.Popen(collect) as process, contextlib.ExitStack() as stack:
        stack.callback(process.terminate)
        wait_for(lambda: database.asked_up_to().get("d1"))
    assert "Denied" not in log.read_text()
