"""Installing into a scratch root is safe to repeat, and never costs anyone their settings."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from agent import installer
from agent.config.load import load_settings
from agent.errors import SettingsError
from agent.installer.system import shipped
from tests.support.needs import need_program, skip_or_fail

COMMAND = Path("/opt/100% mine/bin/edge-agent")


@pytest.fixture
def system(tmp_path):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/group").write_text("root:x:0:\nvideo:x:44:\n")
    return installer.System(tmp_path, print)


@pytest.fixture
def settings(tmp_path):
    return tmp_path / "etc/edge-agent/settings.yaml"


def test_systemd_gets_an_enabled_unit_and_a_user_who_may_read_the_settings(system, settings):
    need_program("systemd-sysusers")
    if os.geteuid() != 0:
        skip_or_fail("giving files to another group needs root")
    installer.install(system, COMMAND, use_systemd=True)
    installer.install(system, COMMAND, use_systemd=True)

    units = system.root / "etc/systemd/system"
    unit = (units / "edge-agent.service").read_text()
    assert 'ExecStart="/opt/100%% mine/bin/edge-agent" run' in unit
    assert (units / "multi-user.target.wants/edge-agent.service").is_symlink()
    assert "video:x:44:edge-agent\n" in (system.root / "etc/group").read_text()
    assert "render" not in system.groups()
    assert settings.stat().st_gid == system.groups()["edge-agent"]
    assert settings.stat().st_mode & 0o777 == 0o640

    installer.uninstall(system, purge=False)
    assert list(units.rglob("edge-agent*")) == [] and settings.exists()


def test_the_init_script_names_this_install(system):
    installer.install(system, COMMAND, use_systemd=False)
    script = system.root / "etc/init.d/S99edge-agent"
    assert f"COMMAND='{COMMAND}'" in script.read_text()
    assert "usage:" in subprocess.run([script], capture_output=True, text=True).stderr


def test_settings_outlive_everything_but_a_purge(system, settings):
    installer.install(system, COMMAND, use_systemd=False)
    settings.write_text("group: mine\n")
    installer.install(system, COMMAND, use_systemd=False)
    installer.uninstall(system, purge=False)
    assert settings.read_text() == "group: mine\n"
    installer.uninstall(system, purge=True)
    assert list(system.root.rglob("*edge-agent*")) == []


def test_wrong_settings_stop_an_install_before_it_changes_anything(system, settings):
    settings.parent.mkdir()
    settings.write_text("modle: x\n")
    with pytest.raises(SettingsError, match="did you mean `model`"):
        installer.install(system, COMMAND, use_systemd=False)
    assert not (system.root / "etc/init.d").exists()


def test_the_sample_settings_load_as_they_are_and_with_every_example_in_use(tmp_path):
    file = tmp_path / "settings.yaml"
    file.write_text(shipped("settings.yaml"))
    assert load_settings(file).sources == {}
    (tmp_path / "password").write_text("secret")
    file.write_text(re.sub(r"^( *)#(?=\w)", r"\1", shipped("settings.yaml"), flags=re.M))
    assert list(load_settings(file).sources) == ["door"]
