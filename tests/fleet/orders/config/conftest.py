import json

import pytest

from agent.signing.minisign import SecretKey

LINE = {"points": [[0.9, 0], [0.9, 1]]}


class Shops:
    """Real daemons in one group, and their operator."""

    def __init__(self, broker, make_daemon, edge_agent, folder):
        self.broker, self._make, self._run, self.folder = broker, make_daemon, edge_agent, folder
        self.key = self.new_key("fleet")

    def new_key(self, name):
        key = SecretKey.generate()
        key.write(self.folder / f"{name}.key")
        key.public.write(self.folder / f"{name}.pub")
        return key

    def add(self, name, probation=0, **sources):
        keys = [str(file) for file in self.folder.glob("*.pub")]
        updates = {"trusted_keys": keys, "settings": True, "probation": probation}
        daemon = self._make(name, group="shops", updates=updates)
        daemon.configure(sources={"door": daemon.source(lines={"exit": LINE}), **sources})
        return daemon

    def run(self, *words):
        return self._run(*words, "--broker", self.broker.url)

    def config(self, *words, key="fleet"):
        """Its exit status, and each device's state. The reasons are kept."""
        chosen = [] if "--device" in words else ["--group", "shops"]
        done = self.run("config", *words, *chosen, "--key", self.folder / f"{key}.key", "--json")
        assert done.stdout, done.stderr
        verdicts = json.loads(done.stdout)
        self.reasons = {each["device"]: each["reason"] for each in verdicts}
        return done.returncode, {each["device"]: each["state"] for each in verdicts}

    def remote(self, daemon):
        """What it has from afar, by key."""
        items = daemon.ask("config")["items"]
        return {".".join(item["key"]): item["value"] for item in items if item["remote"]}


@pytest.fixture
def shops(broker, make_daemon, edge_agent, tmp_path):
    return Shops(broker, make_daemon, edge_agent, tmp_path)
