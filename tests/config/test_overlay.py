"""Settings from afar lie over the file, and can reach neither its secrets nor its disk."""

import json

import pytest

from agent.config.load import LocalSettings
from agent.config.public import fingerprint, public
from agent.errors import SettingsError

LINE = {"points": [[0, 0], [1, 1]]}


@pytest.fixture
def local(tmp_path):
    (tmp_path / "secret").write_text("hunter2")
    sources = {
        "door": {"url": "rtsp://me@cam/a", "password_file": tmp_path / "secret"},
        "yard": {"url": "https://me:hunter2@cam/b", "lines": {"exit": LINE, "gate": LINE}},
        "till": "https://cam/c?password=hunter2",
    }
    return LocalSettings({"sources": sources, "detect": {"conf": 0.3, "iou": 0.5}})


def door(**keys):
    return {"sources": {"door": keys}}


def test_groups_merge_null_removes_and_flags_and_variables_win(local):
    overlay = {
        "detect": {"conf": "0.4"},
        "sources": {"yard": {"lines": {"exit": None}}, "till": None},
    }
    found = local.resolve(overlay)
    assert (found.detect.conf, found.detect.iou) == (0.4, 0.5)
    assert (list(found.sources), list(found.sources["yard"].lines)) == (["door", "yard"], ["gate"])
    pinned = LocalSettings(local.file, {"detect": {"conf": 0.9}}, {"sources": {"cam0": "0"}})
    found = pinned.resolve(overlay)
    assert (found.detect.conf, list(found.sources)) == (0.9, ["cam0"])
    assert len(pinned.overrides(overlay)) == 3


REFUSED = {
    "`mqtt` cannot be set from afar": {"mqtt": {"url": "mqtt://other"}},
    "`updates` cannot": {"updates": {"locked": []}},
    "`models` cannot": {"models": {"a": "a.onnx"}},
    "`model` cannot": {"model": None},
    "password_file: a file cannot": door(password_file="other"),
    "ca_file: a file cannot": door(ca_file=None),
    "door.url: a local path": door(url="/tmp/clip.mp4"),
    "new.url: a local path": {"sources": {"new": "file:///tmp/clip.mp4"}},
    "path or camera": {"sources": {"new": 0}},
    "two ways": door(url="rtsp://me:a@b/c@cam/"),
    "covers `snapshots`": door(snapshots="request"),
    "covers `snapshots_full`": door(snapshots_full="true"),
    "did you mean `door`?": {"sources": {"dor": {"max_fps": 1}}},
    "guards a secret": {"sources": {"till": {"tls_verify": "no"}}},
}


@pytest.mark.parametrize(("error", "overlay"), REFUSED.items(), ids=REFUSED)
def test_what_may_not_come_from_afar(local, error, overlay):
    with pytest.raises(SettingsError) as refusal:
        local.resolve(overlay)
    assert error in str(refusal.value) and "hunter2" not in str(refusal.value)


def test_a_locked_key_cannot_be_removed_with_its_group(local):
    locked = LocalSettings({**local.file, "updates": {"locked": "gate"}})
    assert locked.resolve({"sources": {"yard": {"lines": {"exit": None}}}})
    with pytest.raises(SettingsError, match="covers `gate`"):
        locked.resolve({"sources": {"yard": {"lines": None}}})


def test_a_local_login_goes_only_where_the_file_sent_it(local):
    def password(name, **keys):
        return local.resolve({"sources": {name: keys}}).sources[name].address().password

    assert password("door", max_fps=1) == password("yard", tls_verify="true") == "hunter2"
    assert password("door", url="rtsp://me@other/a") is None
    assert password("yard", tls_verify="off") is None


def test_what_the_file_has_outgrown_is_left_out_and_named(local):
    overlay = {"detect": {"conf": 0.4}, "sources": {"gone": {"max_fps": 1}, "door": {"max_fps": 2}}}
    found, (why,) = local.resolve_what_fits(overlay)
    assert (found.detect.conf, found.sources["door"].max_fps) == (0.4, 2) and "`gone`" in why


def test_what_is_shown_holds_no_secret_and_the_fingerprint_ignores_addresses(local):
    more = {
        "mqtt": {"url": "mqtt://me:1/hunter2@broker", "password": "hunter2"},
        "model": "https://me:hunter2@server/hunter2",
    }
    settings = LocalSettings({**local.file, **more}).resolve()
    assert "hunter2" not in json.dumps(public(settings))
    assert fingerprint(settings) == fingerprint(local.resolve(door(url="rtsp://other/")))
    assert fingerprint(settings) != fingerprint(local.resolve(door(max_fps=1)))


def test_an_overlay_hides_no_mistake_in_the_file():
    """The next start, a rollback and a reset all need the file to be sound by itself."""
    with pytest.raises(SettingsError, match=r"detect\.conf"):
        LocalSettings({"detect": {"conf": 40}}).resolve_what_fits({"detect": {"conf": 0.4}})


def test_a_locked_source_cannot_be_removed_with_all_the_others(local):
    locked = LocalSettings({**local.file, "updates": {"locked": "door"}})
    assert locked.resolve({"sources": {"yard": None}})
    with pytest.raises(SettingsError, match="covers `door`"):
        locked.resolve({"sources": None})


def test_a_lock_that_could_match_nothing_is_refused():
    with pytest.raises(SettingsError, match="write `snapshots`"):
        LocalSettings({"updates": {"locked": ["sources.door.snapshots"]}}).resolve()


@pytest.mark.parametrize(("slip", "meant"), [("snapshot", "snapshots"), ("dor", "door")])
def test_a_mistyped_lock_is_refused(local, slip, meant):
    with pytest.raises(SettingsError, match=f"updates.locked: .*did you mean `{meant}`"):
        LocalSettings({**local.file, "updates": {"locked": ["polygon", slip]}}).resolve()


@pytest.mark.parametrize(
    ("own", "verify", "password"),
    [
        ({"url": "rtsps://me:pw@cam/"}, "false", None),
        ({"url": "https://me:pw@cam/", "tls_verify": True}, None, "pw"),
        ({"url": "rtsps://me:pw@cam/", "tls_verify": True}, None, None),
        ({"url": "rtsps://me:pw@cam/", "ca_file": "ca.pem"}, "false", None),
    ],
)
def test_a_login_is_lost_only_if_the_certificate_was_checked_and_is_no_longer(
    own, verify, password
):
    settings = LocalSettings(door(**own)).resolve(door(tls_verify=verify))
    assert settings.sources["door"].address().password == password


def test_a_local_url_that_cannot_be_read_keeps_its_check():
    local = LocalSettings(door(url="https://me:pw@cam/a?user=me@example.invalid"))
    with pytest.raises(SettingsError, match="guards a secret"):
        local.resolve(door(tls_verify="false"))
