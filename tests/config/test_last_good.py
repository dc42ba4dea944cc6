"""A settings file that was good before runs as it last was, and a missing file costs little."""

import shutil
import signal
from pathlib import Path

import pytest

from agent.config import last_good
from agent.config.load import LocalSettings
from tests.support.cameras import HttpCamera
from tests.support.waiting import wait_for

FIXTURES = Path(__file__).parents[1] / "fixtures"
GOOD = "state_dir: my state  # on the card\nmodel: models/a\ngroup: good\n"


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path / "default"))
    return tmp_path / "s.yaml"


def accept(file, text, **flags):
    file.write_text(text)
    local = LocalSettings.read(file, flags)
    last_good.keep(file, local, local.resolve().state_dir)
    return local.resolve()


@pytest.mark.parametrize("text", [GOOD, "model: models/a"])
@pytest.mark.parametrize("now", [None, "", "{[", "state_dir: elsewhere\nmodle: x"])
def test_it_is_found_whatever_became_of_the_file(file, text, now):
    accepted = accept(file, text)
    file.unlink() if now is None else file.write_text(now)
    assert last_good.recall(file, {}).resolve() == accepted


@pytest.mark.parametrize("text", [GOOD, '{"group": "a",\n "state_dir": "my state", "model": "m"}'])
def test_on_a_read_only_root_the_text_leads_to_it(file, tmp_path, text):
    (tmp_path / "default").write_text("a file, where even root can make no folder")
    accepted = accept(file, text)
    file.write_text(f"# state_dir: old\n{text}\n\t[")
    assert last_good.recall(file, {}).resolve() == accepted


@pytest.mark.parametrize("moved", ["state_dir: other", "group: in-the-default-one"])
def test_it_follows_the_state_directory(file, moved):
    accept(file, GOOD)
    accepted = accept(file, moved)
    file.unlink()
    assert last_good.recall(file, {}).resolve() == accepted


def test_variables_and_flags_are_those_of_this_start(file, tmp_path, monkeypatch):
    accept(file, GOOD, state_dir=tmp_path / "given", device_id="then")
    assert not (tmp_path / "default").exists()
    monkeypatch.setenv("EDGE_AGENT_STATE_DIR", str(tmp_path / "given"))
    found = last_good.recall(file, {"model": "/now"}).resolve()
    assert (found.group, found.model, found.device_id != "then") == ("good", "/now", True)


def test_another_file_does_not_get_it(file, tmp_path):
    state_dir = accept(file, GOOD).state_dir
    assert last_good.recall(tmp_path / "other.yaml", {"state_dir": state_dir}) is None


def test_it_is_private_and_is_written_only_when_a_setting_changed(file):
    copy = accept(file, GOOD).state_dir / last_good.FILE
    before = copy.stat()
    accept(file, GOOD + "# a comment")
    assert (copy.stat().st_mtime_ns, before.st_mode & 0o777) == (before.st_mtime_ns, 0o600)


def test_a_folder_s_name_need_not_be_utf_8(file):
    (folder := file.parent / "caf\udce9").mkdir()
    assert accept(folder / "s.yaml", GOOD) == last_good.recall(folder / "s.yaml", {}).resolve()


def test_format_1_is_read(tmp_path):
    shutil.copy(FIXTURES / "last-good-settings-1.json", tmp_path / last_good.FILE)
    found = last_good.recall(Path("/etc/gate/settings.yaml"), {"state_dir": tmp_path}).resolve()
    assert (found.group, found.model) == ("gates", "/etc/gate/models/a")


def test_a_start_runs_what_a_reload_last_accepted_until_the_file_is_mended(daemon):
    def reload(group):
        daemon.configure(group=group)
        daemon.process.send_signal(signal.SIGHUP)

    daemon.start().status()
    reload("accepted")
    wait_for(lambda: "reloaded the settings" in daemon.log)
    daemon.config.write_text("")  # as a power cut may leave it
    assert "is empty" in daemon.restart().problem("bad_settings")
    assert daemon.next_result() and daemon.now("status")["group"] == "accepted"
    reload("mended")
    assert daemon.status()["group"] == "mended"


def test_missing_password_files_cost_only_what_needs_them_until_they_appear(daemon, broker):
    with HttpCamera(login=("me", "secret")) as camera:
        camera.start()
        yard = {"url": camera.mjpeg_url.replace(":secret", ""), "password_file": "camera"}
        mqtt = {"url": broker.url, "username": "me", "password_file": "broker"}
        everywhere = {"all": {"polygon": [[0, 0], [1, 0], [1, 1], [0, 1]]}}
        daemon.configure(mqtt=mqtt, sources={"cam": daemon.source(zones=everywhere), "yard": yard})
        daemon.start()
        causes = [f"{daemon.folder / name}: No such file" for name in ("broker", "camera")]
        wait_for(lambda: all(text in daemon.log for text in ("broker_down", *causes)))
        (daemon.folder / "broker").write_text("secret")
        assert daemon.wait("events/cam")["type"] == "zone_enter"
        assert "password_file" in daemon.problem("source_down")
        (daemon.folder / "camera").write_text("secret")
        daemon.status()
