"""Old and new tools each work on a fleet of old and new devices, under the old broker ACL."""

import pytest

from tests.support.daemon import COMMAND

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
