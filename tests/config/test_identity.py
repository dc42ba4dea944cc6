"""A board keeps its default device id, and a card that is cloned to another board gets its own."""

import hashlib
import json
import shutil
import socket
from pathlib import Path

import pytest

from agent.config import identity
from agent.config.settings import Settings

FIXTURES = Path(__file__).parents[1] / "fixtures"
CARD, SERIAL = "sys/block/mmcblk0/device/cid", "sys/firmware/devicetree/base/serial-number"


def id_from(sign):
    return f"pi-{hashlib.sha256(sign.encode()).hexdigest()[:6]}"


@pytest.fixture
def boot(tmp_path, monkeypatch):
    """The id at a start on a board with these network chips. Those named `enx…` are on USB."""
    root = tmp_path / "root"
    monkeypatch.setenv("EDGE_AGENT_HOST_ROOT", str(root))

    def boot(card="", serial="", name="pi", keep=True, **chips):
        monkeypatch.setattr(socket, "gethostname", lambda: name)
        shutil.rmtree(root, ignore_errors=True)
        files = {"etc/machine-id": "cloned", CARD: card, SERIAL: serial}
        for chip, address in chips.items():
            files[f"sys/class/net/{chip}/address"] = address
            files[f"sys/class/net/{chip}/addr_assign_type"] = "0"
        for file, text in files.items():
            (root / file).parent.mkdir(parents=True, exist_ok=True)
            (root / file).write_text(text)
        for chip in chips:
            device = root / "sys/devices" / ("usb1" if "enx" in chip else "platform") / chip
            device.mkdir(parents=True)
            (root / "sys/class/net" / chip / "device").symlink_to(device)
        identity.find.cache_clear()
        device_id = Settings(state_dir=tmp_path / "state").device_id
        if keep:
            identity.keep(tmp_path / "state")
        return device_id

    return boot


@pytest.mark.parametrize(
    ("board", "sign"),
    [
        ({"serial": "s", "eth0": "a"}, "s"),
        ({"eth0": "a", "enx1": "u"}, "u"),
        ({"eth0": "a", "wlan0": "w"}, "a"),
        ({"card": "c"}, "cloned"),
    ],
)
def test_a_device_that_is_upgraded_keeps_the_id_that_it_had(boot, board, sign):
    assert boot(**board) == boot(**board) == id_from(sign)


@pytest.mark.parametrize(
    "starts",
    [
        [{"eth0": "a"}, {"eth0": "a", "enx1": "u"}, {"eth0": "a", "enx2": "v"}, {"enx2": "v"}],
        [{"eth0": "a", "enx1": "u"}, {"eth0": "a"}],
        [{"eth0": "a", "wlan0": "w"}, {"eth0": "a"}, {"wlan0": "w"}, {}],
        [{}, {"enx1": "u"}, {}],
        [{"enx1": "u", "card": "c"}, {"enx2": "v", "card": "c"}],
        [{"eth0": "a"}, {"eth0": "a", "name": "renamed", "card": "new"}],
    ],
    ids=["added", "removed", "late drivers", "no other address", "swapped", "renamed"],
)
def test_a_board_keeps_its_id(boot, starts):
    assert len({boot(**board) for board in starts}) == 1


@pytest.mark.parametrize(
    ("original", "clone"),
    [
        ({"serial": "s"}, {"serial": "t"}),
        ({"eth0": "a"}, {"eth0": "b"}),
        ({"eth0": "a"}, {"enx1": "u"}),
        ({"eth0": "a", "enx1": "u"}, {"eth0": "b", "enx1": "u"}),
        ({"enx1": "u", "card": "c"}, {"enx2": "v", "card": "d"}),
    ],
    ids=["serial", "chip", "other kind", "adapter taken along", "adapters alone"],
)
def test_a_clone_gets_an_id_of_its_own_and_keeps_it(boot, original, clone):
    assert boot(**original) != boot(**clone) == boot(**clone, enx0="added")


def test_format_1_is_read_and_left_untouched(boot, tmp_path):
    (tmp_path / "state").mkdir()
    shutil.copy(FIXTURES / "identity-1.json", file := tmp_path / "state/identity.json")
    assert boot(eth0="a", enx1="u") == "shop-0a1b2c"
    written = file.stat().st_mtime_ns
    assert boot(eth0="a") == "shop-0a1b2c" and file.stat().st_mtime_ns == written


def test_a_damaged_record_is_replaced(boot, tmp_path):
    boot(eth0="a")
    for file in (tmp_path / "state").iterdir():
        file.write_text("{")
    assert boot(eth0="a") == boot(eth0="a", enx1="u") == id_from("a")


def test_where_nothing_can_be_written_a_reload_still_keeps_the_id(boot, tmp_path):
    first = boot(eth0="a", keep=False)
    (tmp_path / "root/sys/class/net/eth0/address").write_text("b")
    assert Settings(state_dir=tmp_path / "state").device_id == first


def test_doctor_shows_the_id_that_was_kept(boot, edge_agent, tmp_path):
    kept = boot(eth0="a")
    boot(eth0="a", enx1="u", keep=False)
    variables = {"EDGE_AGENT_STATE_DIR": str(tmp_path / "state")}
    report = json.loads(edge_agent("doctor", "--json", env=variables).stdout)
    assert [f["detail"] for f in report["system"] if f["subject"] == "device_id"] == [kept]
