"""Three boards go through a year of changes, and nobody touches their files."""

import base64
import contextlib
import json
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import wheels
from tests.support.models import colour_classifier, colour_detector
from tests.support.waiting import wait_for
from tests.year.estate import PATIENCE, Board, Desk, Door, SecuredBroker, latest

NAMES = A, B, C = "shop-1", "shop-2", "shop-3"
ALL_ACTIVE = dict.fromkeys(NAMES, "active")
RELEASE = "0.9.0"
BAD_RELEASES = {  # The three that take longest to find out are tried at the same time.
    A: ["hangs", "cannot be imported", "loses a camera"],
    B: ["cannot reach the broker", "refuses the settings", "loses a model"],
    C: ["does not hear the next upgrade", "crashes"],
}
CAMERA_PASSWORD = "--secret", "sources.door.password=camera.txt"
BROKER_PASSWORD = "--secret", "mqtt.password=logins/{device}"


class Year:
    def __init__(self, folder, stack):
        self.folder, self.stack, self.desk = folder, stack, Desk(folder / "desk")
        self.old = self.broker = SecuredBroker(folder / "old", self.desk.folder)
        self.new = SecuredBroker(folder / "new", self.desk.folder, has_tls=True)
        self.key, self.upgrade_key = "fleet", "release"
        self.secrets, self.boards, self.logs = set(), {}, []
        self.doors = {name: stack.enter_context(Door("").start()) for name in NAMES}

    def the_first_day(self):
        for key in ("fleet", "release", "safe"):
            self.desk.run("model", "keygen", key)
        self.commission()
        self.open(self.old)
        for name in NAMES:
            self.install(name, name)
        for name in NAMES:
            latest(self.broker, name, "settings/state", bool)
        colour_detector(self.desk.folder / "colours" / "model.onnx")
        colour_classifier(self.desk.folder / "shirts" / "model.onnx")
        self.succeed("deploy", "colours")
        self.succeed("deploy", "shirts", "--as", "shirts")
        self.set_camera_password("first-camera-secret")
        for name, door in self.doors.items():
            camera = f"sources.door.url=http://admin@127.0.0.1:{door.port}/stream"
            words = "config", "set", camera, *CAMERA_PASSWORD
            assert self.desk.states(*words, key=self.key, to=("--device", name)) == {name: "active"}
        rules = (
            "lines: {gate: {points: [[0.75, 0], [0.75, 1]]}}, classify: {shirt: {model: shirts}}"
        )
        door = f"sources.door={{{rules}, snapshots: request, publish: always}}"
        self.succeed("config", "set", door, "summaries.every=10", "updates.locked=[snapshots]")

    def a_good_upgrade(self):
        wheel = wheels.good(self.desk.folder, RELEASE, whole=True)
        self.succeed("upgrade", wheel, "--stages", "1,100%", key=self.upgrade_key)
        self.await_work(version=RELEASE)

    def bad_upgrades(self):
        def send(name):
            for fault in BAD_RELEASES[name]:
                version = f"0.9.{list(wheels.FAULTS).index(fault) + 1}"
                wheel, expected = wheels.bad(self.desk.folder, fault, version), wheels.FAULTS[fault]
                options = {"key": self.upgrade_key, "to": ("--device", name), "status": 1}
                state, reason = self.desk.order("upgrade", wheel, **options)[name]
                assert state == expected.verdict and expected.reason in reason, fault
                self.await_work([name], version=RELEASE)

        with ThreadPoolExecutor() as pool:
            list(pool.map(send, NAMES))

    def new_keys_while_one_board_is_off(self):
        self.boards[C].switch_off()
        latest(self.broker, C, "status", lambda status: status["state"] == "offline")
        for key in ("fleet2", "release2"):
            self.desk.run("model", "keygen", key)
        for words, key in (
            (("keys", "add", "fleet2.pub"), "fleet"),
            (("keys", "remove", "fleet.pub"), "fleet2"),
            (("keys", "add", "release2.pub", "--upgrade"), "safe"),
            (("keys", "remove", "release.pub", "--upgrade"), "release2"),
            (("config", "set", "detect.conf=0.4"), "fleet2"),
        ):
            assert self.desk.states(*words, key=key) == ALL_ACTIVE | {C: "offline"}
        self.key, self.upgrade_key = "fleet2", "release2"
        self.walk([A, B])
        self.boards[C].switch_on()
        wanted = latest(self.broker, A, "settings/state", bool)["fingerprint"]
        latest(
            self.broker,
            C,
            "settings/state",
            lambda s: (s["fingerprint"], s["state"]) == (wanted, "active"),
        )
        refused = dict.fromkeys(NAMES, "refused")
        assert self.desk.states("config", "reset", key="fleet", status=1) == refused
        assert self.desk.states("upgrade", "--reset", key="release", status=1) == refused
        assert (
            self.desk.states("deploy", "shirts", "--as", "hats", key="fleet", status=1) == refused
        )

    def new_broker_passwords(self):
        for name in NAMES:
            (self.desk.folder / "logins" / name).unlink()
        self.commission()
        too_early = self.desk.states("config", "set", *BROKER_PASSWORD, key=self.key, status=1)
        assert too_early == dict.fromkeys(NAMES, "rolled_back")
        self.await_work()
        for door in self.doors.values():
            door.walk()  # They cross while the boards are locked out.
        self.broker.take_new_passwords()
        for name in NAMES:
            latest(self.broker, name, "connection/state", lambda state: state["state"] == "active")

    def a_new_camera_password(self):
        self.set_camera_password("second-camera-secret")
        for name in NAMES:
            latest(self.broker, name, "status", lambda s: s["sources"]["door"]["state"] == "down")
        self.succeed("config", "set", *CAMERA_PASSWORD)

    def a_move_to_a_broker_with_tls(self):
        self.open(self.new)
        for door in self.doors.values():
            door.walk()
        authority = "--ca", self.new.authority.file
        self.succeed("config", "set", f"mqtt.url={self.new.url}", *authority, *BROKER_PASSWORD)
        self.old.stop()
        self.broker = self.new
        (self.desk.folder / "operator.yaml").unlink()
        self.commission()

    def a_spare_board(self):
        self.await_counts("summaries")
        self.boards[B].switch_off()
        latest(self.broker, B, "status", lambda status: status["state"] == "offline")
        shutil.rmtree(self.desk.folder / "devices" / B)
        self.commission()
        self.install(B, "spare")
        latest(self.broker, B, "settings/state", lambda state: state.get("unopened"))
        latest(
            self.broker, B, "status", lambda s: s["version"] == RELEASE and s["state"] != "offline"
        )
        self.succeed("config", "set", *CAMERA_PASSWORD, "--accept-new-device-key")
        self.desk.run("model", "keygen", "colleague")
        self.succeed("keys", "add", "colleague.pub")

    def the_last_day(self):
        self.await_counts("summaries")
        rows = json.loads(self.desk.run("fleet", "--json"))
        assert (
            len(rows) == len(NAMES) and len({row["settings"]["fingerprint"] for row in rows}) == 1
        )
        for row in rows:
            assert (row["state"], row["version"], row["address"]) == (
                "online",
                RELEASE,
                "127.0.0.1",
            )
            assert (row["fixed"], row["locked"]) == ([], ["snapshots"])
            assert [model["name"] for model in row["models"].values()] == ["colours", "shirts"]
        for name in (A, C):
            counts = latest(self.broker, name, "counts/door", bool)
            assert crossings(counts) == self.doors[name].walks
        for words in (("fleet",), ("config", "get", "--group", "shops"), ("logs", "--device", A)):
            self.desk.run(*words)
        carried = [heard.payload for each in (self.old, self.new) for heard in each.heard.heard]
        shown = [text.encode() for text in self.desk.printed]
        everything = b"\n".join([*carried, *shown, *(log.read_bytes() for log in self.logs)])
        assert len(self.secrets) == 2 + 2 + 2 * len(NAMES)  # the cameras', the desk's, the boards'
        for broker in (self.old, self.new):
            assert any(b"sealed:" in heard.payload for heard in broker.heard.heard)
        for secret in map(str.encode, self.secrets):
            assert secret not in everything and base64.b64encode(secret)[:-4] not in everything

    def commission(self):
        keys = "--trusted-key", f"{self.key}.pub", "--upgrade-key", f"{self.upgrade_key}.pub"
        boards = "--device", ",".join(NAMES), "--group", "shops", "--pictures"
        self.desk.run(
            "commission", *boards, *self.broker.flags, *keys, "--recovery-key", "safe.pub"
        )
        self.secrets |= {file.read_text().strip() for file in self.desk.folder.glob("logins/*")}

    def open(self, broker):
        broker.open()
        self.stack.callback(broker.close)

    def install(self, name, place):
        board = self.boards[name] = Board(self.desk.folder / "devices" / name, self.folder / place)
        self.stack.callback(board.switch_off)
        self.logs.append(board.log)

    def set_camera_password(self, password):
        self.secrets.add(password)
        (self.desk.folder / "camera.txt").write_text(password)
        for door in self.doors.values():
            door.login = "admin", password
            door.hang_up()

    def succeed(self, *words, key=None):
        assert self.desk.states(*words, key=key or self.key) == ALL_ACTIVE

    def await_work(self, names=NAMES, **expected):
        expected["state"] = "online"
        for name in names:
            boot = latest(self.broker, name, "status", lambda s: expected.items() <= s.items())[
                "boot"
            ]
            latest(self.broker, name, "detections/door", lambda result, b=boot: result["boot"] == b)

    def walk(self, names=NAMES):
        self.await_work(names)
        for name in names:
            self.doors[name].walk()
        wait_for(lambda: not any(door.steps for door in self.doors.values()), PATIENCE)
        self.await_counts("events")

    def await_counts(self, topic):
        """Each walk is counted once, on one broker or the other. A message may come twice."""

        def counted():
            brokers = [each for each in (self.old, self.new) if each.process]
            heard = [m for each in brokers for m in each.heard.messages(f"edge/+/{topic}/door")]
            totals = Counter(dict.fromkeys(NAMES, 0))
            for message in {(m["device"], m["id"]): m for m in heard}.values():
                totals[message["device"]] += crossings(message)
            return dict(totals)

        walked = {name: door.walks for name, door in self.doors.items()}
        wait_for(lambda: counted() == walked, explain=lambda: f"{counted()} of {walked}")


def crossings(message):
    if "lines" not in message:
        return message.get("type") == "line_cross"
    ways = message["lines"].get("gate", {})
    return sum(sum(ways.get(way, {}).values()) for way in ("in", "out"))


@pytest.mark.year
@pytest.mark.timeout(3600)
def test_three_boards_need_no_shell_for_a_year(tmp_path):
    with contextlib.ExitStack() as stack:
        year = Year(tmp_path, stack)
        for season in (
            year.the_first_day,
            year.a_good_upgrade,
            year.bad_upgrades,
            year.new_keys_while_one_board_is_off,
            year.new_broker_passwords,
            year.a_new_camera_password,
            year.a_move_to_a_broker_with_tls,
            year.a_spare_board,
        ):
            season()
            year.walk()
        year.the_last_day()
