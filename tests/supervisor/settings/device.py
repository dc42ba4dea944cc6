"""A settings machine on a pretended device, with a disk, a camera and an operator."""

import itertools
import time

from agent.config.settings import Settings
from agent.config.sources import Source
from agent.protocol.ipc import SourceState
from agent.signing import orders, settings_orders
from agent.signing.minisign import SecretKey
from agent.signing.settings_orders import SettingsOrder
from agent.supervisor.settings.machine import Save, SettingsMachine
from agent.supervisor.settings.probation import Health
from agent.supervisor.settings.record import SettingsRecord
from agent.supervisor.settings.remote import overlay_of
from agent.supervisor.updates.verify import OrderVerifier

KEY = SecretKey.generate()
SERIALS = itertools.count(time.time_ns() // 1_000_000)
UP, DOWN = SourceState("up"), SourceState("down", "source_down", "no route to host")
CAMERAS = {url: Source(url=f"rtsp://{url}/") for url in ("own", "other", "wrong")}


class Device:
    """An overlay's `url` names its camera. `bad` has it refused, and `crash` crashes."""

    def __init__(self, folder):
        KEY.public.write(folder / "k.pub")
        updates = {"trusted_keys": [folder / "k.pub"], "settings": True, "probation": 30}
        self.settings = Settings(device_id="d1", updates=updates)
        self.verifier = OrderVerifier(self.settings)
        self.replace_board()

    def replace_board(self):
        self.disk, self.disk_works, self.model_is_on_trial = SettingsRecord(), True, False
        self.now, self.losses = 0.0, 0
        self.boot()

    def boot(self):
        self.applied = self.disk.in_force
        self.machine = SettingsMachine(self.settings, self.verifier, self.disk, self.applied)

    def restart(self):
        if (step := self.machine.stop()) and self.disk_works:
            self.disk = step.record
        self.boot()

    @property
    def state(self):
        return self.machine.state("")

    @property
    def overlay(self):
        return overlay_of(self.applied)

    def sign(self, overlay, action="set_settings", key=KEY, **fields):
        usual = {"prefix": "edge", "device": "d1", "serial": next(SERIALS)}
        fields = usual | {"base": self.state["in_force"]} | fields
        return orders.sign(SettingsOrder(action=action, overlay=overlay, **fields), key)

    def health(self):
        url = self.overlay.get("url", "own")
        self.losses += "crash" in self.overlay
        sources = {"door": DOWN if url == "wrong" else UP}
        return Health(
            {"door": CAMERAS[url]},
            sources,
            serving=True,
            losses=self.losses,
            last_loss="it crashed",
            busy=self.model_is_on_trial,
        )

    def step(self):
        machine = self.machine
        step = machine.next_step(self.health(), self.now)
        if isinstance(step, Save) and self.disk_works:
            self.disk = step.record
            machine.was_saved(step)
        elif isinstance(step, Save):
            machine.save_failed("the card is full", self.now)
        elif step and step.new and "bad" in overlay_of(step.payload):
            machine.apply_failed("unknown label")
        elif step:
            self.applied = step.payload
            machine.applied(step, None, self.now)
        return step

    def run(self, seconds=0):
        """It is woken only when it asks to be."""
        end = self.now + seconds
        for _ in range(1000):
            if self.step():
                continue
            if self.machine.wake_at > end:
                self.now = end
                return self.state
            self.now = max(self.now, self.machine.wake_at)
        raise AssertionError("it never comes to rest")

    def send(self, payload, seconds=100):
        self.machine.offer(payload)
        return self.run(seconds)


def digest(payload):
    return settings_orders.digest(payload if isinstance(payload, bytes) else payload.encode())
