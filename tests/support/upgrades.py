"""An operator who holds a device's upgrade key, and can send it any file as a release."""

import hashlib
import subprocess

from agent.signing import orders
from agent.signing.minisign import SecretKey
from tests.support import wheels
from tests.support.daemon import COMMAND
from tests.support.orders import SERIALS, Operator

PATIENCE = 300  # seconds, as an upgrade starts half a dozen processes


class Upgrader(Operator):
    """`key` signs upgrades. `models` is an operator with the key for models and settings."""

    state_topic = "agent/state"

    def __init__(self, daemon, probation=0, **updates):
        self.models = Operator(daemon, probation, upgrade_keys=["release.pub"], **updates)
        self.daemon, self.folder, self.model = daemon, daemon.folder, "default"
        self.key, self.key_file = SecretKey.generate(), self.folder / "release.key"
        self.key.write(self.key_file)
        self.key.public.write(self.folder / "release.pub")

    def good(self, version="0.9.0", **options):
        return wheels.good(self.folder, version, **options).read_bytes()

    def bad(self, fault):
        return wheels.bad(self.folder, fault, "0.6.6").read_bytes()

    def write(self, content=None, action="install"):
        bundle = content and orders.BundleRef(
            name="edge-agent",
            version="any",
            size=len(content),
            sha256=hashlib.sha256(content).hexdigest(),
        )
        target = {"prefix": "edge", "device": self.daemon.name, "serial": next(SERIALS)}
        return orders.AgentOrder(action=action, software="edge-agent", bundle=bundle, **target)

    def post(self, payload):
        self.daemon.heard.publish(self.daemon.topic("agent", "desired"), payload, retain=True)

    def reached(self, sent, *states, timeout=PATIENCE):
        return super().reached(sent, *states, timeout=timeout)

    def command(self, *arguments):
        """Run `edge-agent upgrade` to its end."""
        daemon = self.daemon
        flags = ["--device", daemon.name, "--key", self.key_file, "--config", daemon.config]
        return subprocess.run(
            [COMMAND, "upgrade", *arguments, *flags],
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )

    def await_release(self, version):
        """It runs that release with no launcher beside it, and its camera gives results."""
        self.daemon.now("status", lambda s: (s["state"], s["version"]) == ("online", version))
        self.daemon.next_result()
        assert not self.daemon.worker().children()
