"""Whatever happens to a device, in whatever order, it keeps its promises.

Most of them are checked in `device.py`, at the moment when the device acts.
"""

import random

import pytest

from agent.config import overlay as overlays
from agent.protocol.topics import model_levels
from agent.signing import orders
from agent.signing.minisign import SecretKey
from tests.simulation.device import KINDS, PROBATION, VERDICTS, camera, counting, simulated

NAMES = ("default", "default", "second")
TOPICS = ("model", "models/second", "settings", "agent")
LABELS = ("person", "bus", "coach")
ALWAYS_BAD = ("cannot be imported", "crashes", "cannot reach the broker")
STRANGER = SecretKey.generate()
# After each event: too little time for the work to end, or enough.
PAUSES = (0, 0.06, 0.12, 0.3, 0.7, 3, PROBATION + 3, 45)


def seeds(quick, thorough):
    slow = (pytest.param(seed, marks=pytest.mark.faults) for seed in range(quick, thorough))
    return pytest.mark.parametrize("seed", [*range(quick), *slow])


class Life:
    def __init__(self, device, seed):
        self.device, self.random = device, random.Random(seed)
        self.choice = self.random.choice

    def kind(self):
        return self.choice(["cpu", "chip", self.choice(list(KINDS))])

    def labels(self):
        return ["person", *self.random.sample(LABELS[1:], self.choice([1, 2]))]

    async def deploy(self):
        self.device.deploy(self.kind(), self.choice(NAMES), self.labels())
        self.device.sweep()

    async def go_back(self):
        device, name = self.device, self.choice(NAMES)
        if active := device.record(name).bundle and device.record(name).active:
            action = self.choice(["revert", "revert", "reset", "install"])
            device.order(action, None if action == "reset" else active.version, name)

    async def set(self):
        change = self.choice(
            [
                counting(self.choice(LABELS)),
                {"sources": {"door": camera(self.choice(["door", "other", "wrong", "poison"]))}},
                {"sources": {"yard": camera("yard", model=self.choice(NAMES))}},
                {"sources": {name: camera(name) for name in ("gate", "shed")}},
                {"sources": {"door": {"max_fsp": 5}}},
            ]
        )
        odd = [{"replaces": 2**50}, {"key": STRANGER}, {"device": "d2"}, {"base": "0" * 64}]
        overlay = overlays.merged(self.choice([{}, self.device.overlay]), change)
        self.device.set(overlay, **self.choice([{}] * 8 + odd))

    async def upgrade(self):
        device = self.device
        if (active := device.launcher.record.active) and self.choice([True, False]):
            device.order_release(*self.choice([("revert", active.version), ("reset",)]))
        else:
            device.upgrade(self.choice(["good", "good", *ALWAYS_BAD]))
        device.sweep()

    async def replace_the_key(self):
        device, old, new = self.device, self.device.key, SecretKey.generate()
        if not device.disk.fault and not await device.change_keys("add_key", new):
            assert not await device.change_keys("remove_key", old, signer=new)
            device.key = new

    async def move(self):
        self.device.broker.logins |= {"mqtt://a:1883": None, "mqtt://b:1883": None}
        self.device.connect(self.choice(["mqtt://a:1883", "mqtt://b:1883", "mqtt://wrong:1883"]))

    async def replay(self):
        if sent := [each for each in self.device.sent.values() if each.topic != "keys"]:
            self.device.post(self.choice(sent[-4:]))

    async def swap_local_files(self):
        path = self.choice(
            [self.device.own["model"] or "local", f"local-{len(self.device.models)}"]
        )
        self.device.configure(model=self.device.write_local(self.kind(), path, self.labels()))
        await self.device.reload()

    async def suffer(self):
        device, name = self.device, self.choice(NAMES)
        mishap = self.choice(
            [device.crash, device.hang, device.reload, device.restart, device.cut_power]
        )
        for _ in range(self.choice([1, 1, 4])):
            await (mishap(name) if mishap in (device.crash, device.hang) else mishap())
            await device.run(self.choice(PAUSES[:6]))

    async def change_the_world(self):
        device, chance = self.device, self.random.random
        device.plug(self.choice(["door", "yard", "shed"]), is_in=chance() < 0.5)
        device.scene_is_empty = chance() < 0.3
        device.broker.reach(chance() < 0.7)
        device.disk.fault = self.choice([None] * 6 + ["read", "write", "write late"])

    async def damage_a_file(self):
        device = self.device
        await device.switch_off()
        files = sorted([*device.state_dir.rglob("*s.json"), *device.state_dir.rglob("model.onnx")])
        sound = [f for f in files if f.suffix == ".onnx" or f.with_suffix(".copy").exists()]
        if sound:
            device.damage(self.choice(sound))
        device.switch_on()

    async def spoil_the_settings_file(self):
        device = self.device
        if not device.disk.fault and (device.state_dir / "last-good-settings.json").exists():
            device.file.write_text("sources: {door: {max_fsp: 5}}")
            await device.cut_power()
            await device.run(1)
            device.configure()
            await device.reload()

    async def come_to_rest(self):
        """Left in peace, it serves a usable model if it has one, and every order has a verdict."""
        device = self.device
        device.disk.fault, device.scene_is_empty = None, False
        device.broker.reach(True)
        await device.run(30)
        await device.until(self._is_at_rest, 700)

    def _is_at_rest(self):
        device = self.device
        if any(device.state(topic).get("state") not in (None, *VERDICTS) for topic in TOPICS):
            return False
        if (local := device.record().local) and not local.finished and device.held():
            return not any(map(device.works, device.held()))
        used = {source.model for source in device.worker.sources.values()}
        for name in set(NAMES):
            can_serve = name in used and any(map(device.works, device.held(name)))
            if can_serve != bool(device.serving(name)[0]) and (can_serve or name not in used):
                return False
        return bool(device.serving()[0] or "no_model" in device.problems or "default" not in used)

    async def replace_board(self):
        """It ends up with what its predecessor ran, unless it does better with the last order."""
        device = self.device
        await self.come_to_rest()
        device.sweep()
        before = self._in_force()
        await device.replace_board()
        await self.come_to_rest()
        for topic, ran, runs in zip(TOPICS, before, self._in_force(), strict=True):
            state = device.state(topic)
            last = orders.digest(device.broker.retained.get(f"edge/d/{topic}/desired", b""))
            does_better = (
                state["state"] == "active"
                and orders.digest(device.sent[state["serial"]].payload) == last
            )
            assert runs == ran or (does_better and "code" not in state), topic

    def _in_force(self):
        device = self.device
        models = device.record().bundle, device.record("second").bundle
        return [*models, device.overlay, device.launcher.launch.key]


@seeds(8, 50)
@simulated
async def test_whatever_has_happened_it_takes_a_correct_next_order(device, seed):
    life = Life(device, seed)
    second = device.write_local(life.kind(), "second")
    await device.start(
        life.choice([life.kind(), "cpu", None]), 1, models={"second": second}, model=None
    )
    events = {life.deploy: 6, life.go_back: 3, life.set: 6, life.replay: 1, life.suffer: 5}
    events |= {
        life.upgrade: 3,
        life.replace_the_key: 2,
        life.move: 2,
        life.swap_local_files: 2,
        life.change_the_world: 4,
        life.damage_a_file: 1,
    }
    events |= {life.spoil_the_settings_file: 1, life.come_to_rest: 1, life.replace_board: 1}
    for event in life.random.choices(list(events), list(events.values()), k=25):
        print(event.__name__)
        await event()
        await device.run(life.choice(PAUSES))
    await life.come_to_rest()
    assert len(device.stored()) <= 4

    device.plug("door", True)
    await device.run(5)
    device.set({}, "reset_settings")
    assert await device.verdict("settings") == "active", device.state("settings")
    for name in ("default", "second"):
        title = device.deploy("chip", name, LABELS)
        assert await device.verdict(model_levels(name)) == "active", device.history[-1]
        assert device.held(name)[0] == title
    device.upgrade()
    assert await device.verdict("agent") == "active", device.history[-1]


@seeds(8, 40)
@simulated
async def test_orders_that_are_valid_as_signed_end_active_whenever_they_arrive(device, seed):
    """Each order suits those before it. The device is away for some, and hears only the newest."""
    life, label, labels = Life(device, seed), "person", ["person", "bus"]
    await device.start()
    for _ in range(3):
        device.broker.reach(False)
        newest = {}
        for _ in range(life.choice([2, 3, 5])):
            if life.choice([True, False]):
                labels = sorted({label, life.choice(LABELS)})
                device.deploy(life.choice(["cpu", "chip", "no chip"]), labels=labels)
            else:
                device.set(counting(label := life.choice(labels)))
            newest[device.sent[device.serial].topic] = device.sent[device.serial]
            await device.run(life.choice(PAUSES[:6]))
        device.broker.latency = life.choice([0.01, 0.3, 2])
        device.broker.reach(True)
        for mishap in life.random.choices([device.reload, device.restart, device.cut_power], k=2):
            await device.run(life.choice(PAUSES))
            device.plug("door", life.choice([True, False]))
            await mishap()
        for topic in newest:
            assert await device.verdict(topic) == "active", device.history[-3:]
        await device.run(1)
        assert "rule_idle" not in device.problems
