import contextlib
import json
import subprocess

import pytest

from agent.demo import DETECTOR
from agent.models import bundle
from agent.signing import orders
from agent.signing.minisign import SecretKey
from benchmarks.fleet_devices import simulate
from tests.support.daemon import COMMAND
from tests.support.models import colour_detector
from tests.support.waiting import wait_for


class Site:
    """An operator's key and bundles, and all that passes on the broker."""

    def __init__(self, folder, broker, stack):
        self.folder, self.broker, self._stack = folder, broker, stack
        key = SecretKey.generate()
        key.write(folder / "fleet.key")
        key.public.write(folder / "fleet.pub")
        self.updates = {"trusted_keys": [str(folder / "fleet.pub")], "probation": 0}
        self.listener = broker.listen("edge/#")
        self.targets = ["--group", "gates"]

    def simulate(self, devices, probation=0, serving="0"):
        settings = {"mqtt": {"url": self.broker.url}, "group": "gates", "model": DETECTOR}
        updates = self.updates | {"probation": probation}
        folder = self.folder / next(iter(devices))
        process = self._stack.enter_context(simulate(folder, devices, **settings, updates=updates))
        self.wait_until_serving(dict.fromkeys(devices, serving))
        return process

    def start(self, version, *flags, url=None, **model):
        folder, archive = self.folder / version, self.folder / f"{version}.tar.gz"
        colour_detector(folder / "model.onnx", **model)
        bundle.pack(bundle.gather(folder), archive, "colours", version)
        return self.command(archive, *flags, url=url)

    def command(self, *flags, url=None):
        command = [COMMAND, "deploy", *self.targets, "--json", *flags]
        command += ["--key", self.folder / "fleet.key", "--broker", url or self.broker.url]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = self._stack.enter_context(subprocess.Popen(command, **pipes))
        self._stack.callback(process.kill)
        return process

    def finish(self, process):
        """The exit status, and each device's verdict."""
        output, errors = process.communicate(timeout=150)
        print(errors, output)
        self.errors = errors
        self.reasons = {row["device"]: row["reason"] for row in json.loads(output)}
        return process.returncode, {row["device"]: row["state"] for row in json.loads(output)}

    def deploy(self, *arguments, **options):
        return self.finish(self.start(*arguments, **options))

    def wait_until_serving(self, versions):
        def serving():
            statuses = self.listener.messages("edge/+/status")
            latest = {s["device"]: s["model"] and s["model"]["version"] for s in statuses}
            return {name: latest.get(name) for name in versions}

        wait_for(lambda: serving() == versions, explain=serving)

    def orders(self):
        sent = [heard for heard in list(self.listener.heard) if heard.topic.endswith("/desired")]
        return [orders.claimed(heard.payload) for heard in sent]

    def stages(self):
        """The devices by the serial of their install, which none got while another was unproven."""
        stages, unproven = {}, {}
        for heard in list(self.listener.heard):
            if heard.topic.endswith("/desired"):
                if (sent := orders.claimed(heard.payload)).action == "install":
                    assert set(unproven.values()) <= {sent.serial}
                    stages.setdefault(sent.serial, set()).add(sent.device)
                    unproven[sent.device] = sent.serial
            elif heard.topic.endswith("/model/state"):
                said = json.loads(heard.payload)
                judged = said["state"] in ("active", "rejected", "rolled_back")
                if judged and unproven.get(said["device"]) == said["serial"]:
                    del unproven[said["device"]]
        return [" ".join(sorted(names)) for names in stages.values()]


@pytest.fixture
def site(tmp_path, broker):
    with contextlib.ExitStack() as stack:
        yield Site(tmp_path, broker, stack)
