"""`edge-agent fleet` lists every device, the unwell first, whatever else is on the broker."""

import json
import subprocess

import pytest

from agent.errors import SettingsError
from agent.fleet.devices import read_device_list
from tests.fleet.boards import MODEL, install_order
from tests.fleet.retained_relay import no_retained_for_wildcards
from tests.support.daemon import COMMAND

DOWN = [{"code": "source_down", "message": "no route to host", "source": "door"}]


@pytest.fixture
def fleet(edge_agent, broker):
    return lambda *flags, url=broker.url: edge_agent("fleet", "--broker", url, *flags)


def rows(done):
    assert done.returncode == 0, done.stderr
    return {row["device"]: row for row in json.loads(done.stdout)}


def test_the_unwell_come_first_with_their_reasons(fleet, boards):
    boards.add("gate-10", "gate-2", "gate-30")
    boards.add("gate-40", state="degraded", problems=DOWN)
    boards.add("gate-50", state="offline", model=None)
    boards.say("gate-30", "model/desired", install_order("gate-30", 9), retain=True)
    verdict = {"serial": 9, "state": "rolled_back", "reason": "it crashed"}
    boards.say("gate-30", "model/state", verdict, retain=True)
    boards.say("gate-30", "agent/state", verdict | {"reason": "it hung"}, retain=True)
    done = fleet()
    well = "gates yolov8n 7 hailo 12.5 150 MB 61 °C 1.0"
    assert [" ".join(line.split()) for line in done.stdout.splitlines()] == [
        "DEVICE STATE GROUP MODEL BACKEND FPS MEMORY TEMP AGENT PROBLEMS",
        "gate-50 offline gates - - - - - 1.0",
        f"gate-40 degraded {well} door: no route to host",
        f"gate-30 online {well} update rolled back: it crashed; upgrade rolled back: it hung",
        f"gate-2 online {well}",
        f"gate-10 online {well}",
    ]
    assert done.stderr == "5 devices: 1 offline, 1 degraded, 3 online\n"


def test_it_says_what_an_offline_device_ran_and_whose_settings_differ(fleet, boards):
    boards.add("a", "b", settings_fingerprint="11")
    boards.add("odd", settings_fingerprint="22")
    boards.add("alone", settings_fingerprint="33", group="yards")
    boards.add("away", state="offline", model=None, remote_settings=True)
    for kind, fields in {
        "model/state": {"ts": "2027-01-01T08:00:00.000Z", "active": MODEL},
        "counts/door": {"ts": "2027-01-02T09:30:00.000Z"},
        "settings/state": {"fingerprint": "11", "state": "rolled_back", "reason": "no camera"},
    }.items():
        boards.say("away", kind, fields, retain=True)
    notes = {line.split()[0]: line.split("  ")[-1] for line in fleet().stdout.splitlines()}
    assert notes["away"] == (
        "last ran yolov8n 7; newest retained message 2027-01-02T09:30:00Z; "
        "settings rolled back: no camera"
    )
    assert [name for name, note in notes.items() if "settings differ" in note] == ["odd"]


def test_a_group_is_listed_and_pinged_alone(fleet, boards):
    boards.add("a", "mute")
    boards.add("b", group="yards")
    boards.running.remove("mute")
    done = fleet("--group", "gates", "--json")
    assert {name: row["fps"] for name, row in rows(done).items()} == {"a": 12.5, "mute": None}
    assert "1 did not answer a ping" in done.stderr
    assert sorted(boards.commands) == [("a", "ping"), ("mute", "ping")]


def test_more_devices_than_mosquitto_would_queue_are_all_listed(fleet, boards):
    boards.add(*(f"d{number}" for number in range(1500)), state="offline")
    assert len(rows(fleet("--json"))) == 1500


def test_junk_hides_no_device_and_cannot_drive_the_terminal(fleet, boards):
    boards.say_junk("junk", retain=True)
    boards.add("well")
    odd = [{"code": "x", "message": "\x1b]0;title\x07[red]two\nlines \ud800"}, 7]
    boards.add("[bold]odd", state="degraded", problems=odd, model={"name": 5}, news={"a": 1})
    done = fleet()
    assert done.returncode == 0, done.stderr
    lines = {line.split()[0]: line for line in done.stdout.splitlines()}
    assert lines.keys() - {"junk"} == {"DEVICE", "[bold]odd", "well"}
    assert lines["[bold]odd"].endswith("]0;title [red]two lines ?")
    assert "\x1b" not in done.stdout


def test_watching_follows_changes_and_outlives_the_broker(broker, boards):
    boards.add("a")
    command = [COMMAND, "fleet", "--watch", "--json", "--broker", broker.url]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as watcher:

        def sees(**states):
            listings = map(json.loads, watcher.stdout)
            assert states in ({row["device"]: row["state"] for row in rows} for rows in listings)

        try:
            sees(a="online")
            boards.add("a", state="degraded", problems=DOWN)
            sees(a="degraded")
            broker.restart()
            sees(a="unknown")
            boards.add("a", "b")
            sees(a="online", b="online")
        finally:
            watcher.kill()


def test_a_retired_device_is_forgotten_and_a_running_one_is_not(fleet, boards, broker):
    boards.add("running")
    boards.add("retired", state="offline")
    for kind in ("model/state", "counts/door", "counts/removed", "presence/door"):
        boards.say("retired", kind, {"serial": 1}, retain=True)
    boards.say("retired", "model/desired", install_order("retired", 1), retain=True)
    refused = fleet("--forget", "retired", "--forget", "running")
    assert refused.returncode == 1
    assert "running is still running" in refused.stderr
    assert fleet("--forget", "retired").stdout == "Forgot retired.\n"

    kept = broker.listen()
    kept.publish("edge/last", {"after": "all that is retained"})
    kept.wait("edge/last")
    assert {heard.topic for heard in kept.heard if heard.retained} == {"edge/running/status"}


def test_a_list_of_devices_does_without_wildcards(fleet, boards, broker, tmp_path):
    names = [f"d{number}" for number in range(15)]
    boards.add(*names, "unlisted")
    (tmp_path / "devices").write_text("\n".join([*names, "absent"]))
    with no_retained_for_wildcards(broker) as url:
        assert "try --devices FILE" in fleet(url=url).stderr
        listed = rows(fleet("--devices", tmp_path / "devices", "--json", url=url))
    found = {name: (row["state"], row["fps"]) for name, row in listed.items()}
    assert found == dict.fromkeys(names, ("online", 12.5)) | {"absent": ("unknown", None)}


def test_a_broker_that_is_down_is_named(fleet, broker):
    broker.stop()
    done = fleet()
    assert done.returncode == 1
    assert done.stderr.startswith(f"edge-agent: cannot connect to {broker.url}")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a\n\n# the yard\nb  # new\na\n", ["a", "b"]),
        ('\ufeffDevice,Site\r\n"a",north\r\nb,south\r\n', ["a", "b"]),
        ("site;name;device\nnorth;Gate;a\n;Yard;b\n", ["a", "b"]),
        ("Values\ndevice,site\na,north\n", "line 2: remove the rows above"),
        ("a\nedge/+\n", "line 2"),
        ("# nobody\n", "names no device"),
    ],
)
def test_device_lists(tmp_path, text, expected):
    (file := tmp_path / "devices").write_bytes(text.encode())
    if isinstance(expected, list):
        assert read_device_list(file) == expected
    else:
        with pytest.raises(SettingsError, match=expected):
            read_device_list(file)


def test_it_gives_addresses_and_says_what_cannot_be_changed_from_afar(fleet, boards):
    boards.add("a", "b", fixed=["release", "keys"], address="10.0.0.7")
    boards.add("c", "free", fixed=[])
    boards.say("c", "settings/state", {"locked": ["snapshots"]}, retain=True)
    done = fleet()
    assert [line.split()[-1] for line in done.stdout.splitlines()[1:]] == 2 * ["10.0.0.7"] + [
        "-"
    ] * 2
    assert done.stderr.splitlines()[1:] == [
        "Not changeable from afar on a, b: release, keys",
        "Not changeable from afar on c: snapshots (locked)",
    ]
