"""Old and new tools each work on a fleet of old and new devices, under the old broker ACL."""

import pytest

from agent.protocol.topics import chunk_topic
from tests.support.daemon import COMMAND
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.upgrade, pytest.mark.timeout(600)]

ALL_ACTIVE = {"d1": "active", "d2": "active"}


@pytest.mark.parametrize("tools", ["old", "new"])
def test_deploy_and_fleet_work_on_old_and_new_devices(site, old_release, tools):
    command = old_release.command if tools == "old" else COMMAND
    old = site.device("d1").start(command=[old_release.command])
    new = site.device("d2").start()
    local = old.status()["model"]["version"]
    new.status()

    def assert_serving(version):
        for daemon in (old, new):
            assert daemon.next_result()["model"]["version"] == version
        rows = site.fleet(command)
        listed = {name: (row["state"], row["model"]["version"]) for name, row in rows.items()}
        assert listed == dict.fromkeys(ALL_ACTIVE, ("online", version))

    assert_serving(local)
    assert site.deploy(command, *site.model("1"), "--canary", old.picture) == ALL_ACTIVE
    assert_serving("1")
    assert site.deploy(command, *site.model("2"), "--stages", "1,100%") == ALL_ACTIVE
    assert_serving("2")
    assert site.deploy(command, "--revert") == ALL_ACTIVE
    assert_serving("1")
    assert site.deploy(command, "--reset") == ALL_ACTIVE
    assert_serving(local)


def test_named_models_neither_disturb_old_devices_nor_suffer_from_old_tools(site, old_release):
    """The old ACL refuses their topics, which must hold up nothing else."""
    old = site.device("d1").start(command=[old_release.command])
    new = site.device("d2")
    sources = {"cam": new.source(), "yard": new.source(model="second")}
    new.configure(models={"second": new.settings["model"]}, sources=sources)
    old.status(), new.start().status()
    chunk = chunk_topic("edge", "0" * 64, 0, named=True)
    new.heard.publish(chunk, b"not fetched yet", retain=True)
    assert site.deploy(old_release.command, *site.model("1")) == ALL_ACTIVE
    chunks = site.listen("edge-models/#")
    assert wait_for(lambda: chunks.heard)[0].topic == chunk
    assert new.next_result(source="cam")["model"]["version"] == "1"
    assert new.next_result(source="yard")["model"]["version"] != "1"
    assert {row["state"] for row in site.fleet(old_release.command).values()} == {"online"}


def test_config_and_logs_say_that_an_old_device_is_too_old(site, old_release, edge_agent):
    site.device("d1").start(command=[old_release.command]).status()
    for words in (["config", "get"], ["config", "set", "group=a", "--key", "k.key"], ["logs"]):
        flags = ["--device", "d1", "--config", "operator.yaml"]
        done = edge_agent(*words, *flags, cwd=site.folder)
        assert done.returncode == 1 and "(0.1.0) is too old" in done.stdout + done.stderr
