"""Through random orders, power cuts and disk faults, settings stay whole and verdicts true."""

import random

import pytest

from agent.signing.minisign import SecretKey
from agent.supervisor.settings.machine import Apply, Save
from agent.supervisor.settings.remote import overlay_of
from tests.supervisor.settings.device import Device, digest

OVERLAYS = [{}, {}, {"url": "other"}, {"url": "wrong"}, {"bad": 1}, {"crash": 1}]
STRANGER = SecretKey.generate()


def is_harmful(overlay):
    return overlay.get("url") == "wrong" or bool(overlay.keys() & {"bad", "crash"})


class Simulation:
    def __init__(self, device, seed):
        self.device, self.random = device, random.Random(seed)
        self.sent, self.bases, self.forged = [], {}, set()
        self.kept, self.failed = [None], set()  # by digest, as the disk has had them
        self.verdicts = set()

    def order(self):
        device, choice = self.device, self.random.choice
        base = choice([device.state["in_force"]] * 3 + self.kept[-3:])
        fields = choice([{}] * 5 + [{"replaces": 2**50}, {"key": STRANGER}, {"device": "d2"}])
        payload = device.sign({**choice(OVERLAYS), "n": len(self.sent)}, base=base, **fields)
        self.sent.append(payload)
        self.bases[digest(payload)] = base
        if fields.keys() & {"key", "device"}:
            self.forged.add(digest(payload))
        device.machine.offer(payload)

    def replay(self):
        if self.sent:
            self.device.machine.offer(self.random.choice([self.sent[-1], *self.sent[-4:]]))

    def wait(self):
        self.device.now += self.random.choice([1, 10, 40])

    def rest(self):
        for _ in range(8):
            self.step()
            self.check()
            self.device.now += 10

    def upset(self):
        self.device.disk_works = self.random.random() < 0.6
        self.device.model_is_on_trial = self.random.random() < 0.2

    def step(self):
        device = self.device
        step = device.step()
        if isinstance(step, Apply) and step.new:
            assert device.disk.job.payload == step.payload, "it was tried before it was on disk"
            assert digest(step.payload) not in {*self.forged, *self.kept, *self.failed}
            assert not device.model_is_on_trial
        if isinstance(step, Save) and not device.disk_works and self.random.random() < 0.2:
            device.disk = step.record  # the write took effect, and then the power went
            device.boot()

    def check(self):
        disk, state = self.device.disk, self.device.state
        in_force = disk.in_force and digest(disk.in_force)
        assert not is_harmful(overlay_of(disk.in_force))
        if in_force != self.kept[-1]:
            assert self.bases[in_force] == self.kept[-1], "it undid another's change"
            self.kept.append(in_force)
        if disk.job and disk.job.state in ("rejected", "rolled_back"):
            self.failed.add(digest(disk.job.payload))
        if state["state"] == "active":
            assert overlay_of(disk.in_force) == self.device.overlay or self.device.machine.on_trial
            assert state["in_force"] == in_force
        if self.device.applied != disk.in_force:
            assert self.device.machine.on_trial
        self.verdicts.add(state["state"])

    def run(self):
        device = self.device
        events = [self.order, self.replay, self.wait, self.upset, device.boot, device.restart]
        for event in self.random.choices(
            [*events, self.rest, self.step], [3, 2, 3, 1, 1, 1, 2, 12], k=120
        ):
            event()
            self.check()
        device.disk_works, device.model_is_on_trial = True, False
        state = device.run(500)
        assert state["state"] in (None, "active", "rejected", "rolled_back")
        assert device.applied == device.disk.in_force and not device.machine.on_trial
        assert device.send(device.sign({"last": 1}))["state"] == "active"


@pytest.mark.parametrize(
    "seeds", [range(15), pytest.param(range(15, 150), marks=pytest.mark.faults)]
)
def test_settings_stay_whole(tmp_path, seeds):
    device, verdicts = Device(tmp_path), set()
    for seed in seeds:
        print("seed", seed)
        device.replace_board()
        (simulation := Simulation(device, seed)).run()
        verdicts |= simulation.verdicts
    assert verdicts == {None, "checking", "probation", "active", "rejected", "rolled_back"}
