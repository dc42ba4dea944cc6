"""`config set` reads what was typed, and builds only on what a trusted key signed."""

from dataclasses import replace

import pytest

from agent.errors import AgentError, SettingsError
from agent.fleet.devices import Device
from agent.fleet.order_topics import OrderTopics
from agent.fleet.orders.settings.base import Base
from agent.fleet.orders.settings.edit import Edit
from agent.signing import orders
from agent.signing.minisign import SecretKey
from agent.signing.settings_orders import SettingsOrder

KEY = SecretKey.generate()


def test_values_are_yaml_and_text_stays_text(tmp_path):
    (file := tmp_path / "patch.yaml").write_text("sources: {yard: 'rtsp://cam/a'}\ngroup: a")
    words = ["group=007", "sources.yard.lines.exit=null", "detect.classes=[no, cat]"]
    (edit := Edit.setting(words, file)).check()
    assert edit.applied_to({"detect": {"conf": "0.4"}}) == {
        "detect": {"conf": "0.4", "classes": ["no", "cat"]},
        "sources": {"yard": {"url": "rtsp://cam/a", "lines": {"exit": None}}},
        "group": "007",
    }
    assert Edit.unsetting(["detect.conf"]).applied_to({"detect": {"conf": "0.4"}}) == {}


def test_what_rests_on_the_devices_own_file_is_left_to_the_device():
    zone = "{polygon: [[0, 0], [1, 0], [1, 1]], when: {helmet: bare}}"
    edit = Edit.setting(["sources.a=rtsp://cam/", f"sources.a.zones.z={zone}", "sources.b.model=b"])
    edit.check()
    with pytest.raises(SettingsError, match="unknown key `modle`"):
        replace(edit, patch={"sources": {"b": {"modle": "b"}}}).check()


@pytest.mark.parametrize(
    ("word", "error"),
    [
        ("sources.a.url=rtsp://me:1/hunter2@cam/", "two ways"),
        ("rtsp://me:hunter2@cam/?a=b", "KEY=VALUE"),
        ("sources.a.lines.exit.points=[[640,0],[640,480]]", "fractions"),
        ("detect.cnof=null", "did you mean `conf`?"),
        ("detect.conf=", "give a value"),
        ("state_dir=/tmp", "cannot be set from afar"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_sent(word, error):
    with pytest.raises(SettingsError) as refusal:
        Edit.setting([word]).check()
    assert error in str(refusal.value) and "hunter2" not in str(refusal.value)


POINTS = "points=[[0,0],[1,1]]"


@pytest.mark.parametrize(
    ("removed", "word"),
    [
        ("sources.door", "sources.door.max_fps=2"),
        ("sources.door", f"sources.door.lines.new.{POINTS}"),
        ("sources.door.lines", f"sources.door.lines.new.{POINTS}"),
        ("sources.door.lines.exit", "sources.door.lines.exit.classes=car"),
        ("sources", "sources.new=rtsp://cam/"),
        ("detect", "detect.conf=0.4"),
    ],
)
def test_what_was_removed_does_not_come_back_as_a_side_effect(removed, word):
    with pytest.raises(SettingsError, match=f"`{removed}` is removed"):
        Edit.setting([word]).applied_to(Edit.setting([f"{removed}=null"]).patch)
    with pytest.raises(SettingsError, match=f"`{removed}` is removed"):
        Edit.setting([f"{removed}=null", word])


@pytest.mark.parametrize(
    ("removed", "word"),
    [
        ("sources.door", "sources.door=rtsp://cam/"),
        ("sources.door.lines.exit", f"sources.door.lines.exit.{POINTS}"),
        ("summaries", "summaries.every=60"),
    ],
)
def test_what_was_removed_can_be_added_again(removed, word):
    edit = Edit.setting([word])
    assert edit.applied_to(Edit.setting([f"{removed}=null"]).patch) == edit.patch


def claiming(key=KEY, device="a", named=None):
    fields = {"prefix": "edge", "device": device, "serial": 1, "overlay": {"group": "x"}}
    payload = orders.sign(SettingsOrder(action="set_settings", **fields), key)
    state = {"in_force": named or orders.digest(payload)}
    return Device("a", orders={"settings": OrderTopics(in_force=payload, state=state)})


def test_only_a_sound_base_is_built_on():
    assert Base.of(claiming(), "edge", [KEY.public]).overlay == {"group": "x"}
    for device, error in [
        (claiming(key=SecretKey.generate()), "not signed by your key"),
        (claiming(device="b"), "another device"),
        (claiming(named="0" * 64), "does not hold the order"),
    ]:
        with pytest.raises(AgentError, match=error):
            Base.of(device, "edge", [KEY.public])
