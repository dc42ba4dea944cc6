"""Only a sound release for this board is unpacked, and the desk refuses what no board could run."""

import pytest

from agent.upgrades import wheels
from tests.support import wheels as making

SEEN_AT_THE_DESK = ("truncated", "not edge-agent", "leaves its folder")


@pytest.mark.parametrize("fault", making.BAD_WHEELS)
def test_a_bad_wheel_is_refused_before_anything_is_written(fault, tmp_path):
    wheel, reason = making.bad(tmp_path, fault), making.FAULTS[fault].reason
    with pytest.raises(wheels.WheelError, match=reason):
        wheels.unpack(wheel, tmp_path / "release")
    if fault in SEEN_AT_THE_DESK:
        with pytest.raises(wheels.WheelError, match=reason):
            wheels.pack([wheel], tmp_path / "bundle")
    assert list(tmp_path.iterdir()) == [wheel]


@pytest.mark.parametrize("path", ["/etc/out", "a/../../out", "..\\out", "x.data/purelib/../out"])
def test_no_path_leaves_the_folder(path, tmp_path):
    with pytest.raises(wheels.WheelError, match="leaves its folder"):
        wheels.unpack(making.good(tmp_path, files={path: ""}), tmp_path / "release")


def test_a_requirement_travels_with_the_release_in_any_order(tmp_path):
    ours = making.good(tmp_path, "1.2", headers=["Requires-Dist: Ex_Tra>=2"])
    files = {"ex_tra-2.data/platlib/extra.py": "x = 1", "ex_tra-2.data/scripts/tool": ""}
    extra = making.build(tmp_path, "2", files, name="ex-tra")
    assert wheels.pack([ours, extra], one := tmp_path / "one") == "1.2"
    wheels.pack([extra, ours], other := tmp_path / "other")
    assert one.read_bytes() == other.read_bytes()
    assert wheels.unpack(one, folder := tmp_path / "release") == "1.2"
    assert (folder / "extra.py").read_text() == "x = 1" and not list(folder.rglob("tool"))


def test_a_library_that_the_board_has_must_be_new_enough(tmp_path):
    with pytest.raises(wheels.WheelError, match=r"needs pydantic>=99, and would find \d"):
        wheels.check(making.good(tmp_path, headers=["Requires-Dist: pydantic>=99"]))


def test_a_release_from_before_upgrades_is_refused(tmp_path):
    old = making.build(tmp_path, "0.2.0", {"agent/__init__.py": ""})
    with pytest.raises(wheels.WheelError, match="could not take the next upgrade"):
        wheels.pack([old], tmp_path / "bundle")
