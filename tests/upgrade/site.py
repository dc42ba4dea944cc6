"""A broker under a release's ACL, with devices and an operator who may run any release."""

import json
import subprocess

import yaml

from tests.support.models import colour_detector
from tests.support.needs import need_program

DEVICES = ("d1", "d2")
GROUP = "shop"
PASSWORD = "secret"


class Site:
    def __init__(self, folder, broker, make_daemon, release):
        self.folder, self.broker, self._make_daemon = folder, broker, make_daemon
        passwords = folder / "passwords"
        passwords.write_text("".join(f"{user}:{PASSWORD}\n" for user in ("operator", *DEVICES)))
        subprocess.run([need_program("mosquitto_passwd"), "-U", passwords], check=True)
        self.broker_config = [
            f"password_file {passwords}",
            f"acl_file {release.acl}",
            "persistence true",
            f"persistence_location {folder}/",
            "log_type all",  # which names what the ACL denies
        ]
        broker.restart(*self.broker_config)
        (folder / "operator.yaml").write_text(yaml.safe_dump({"mqtt": self._login("operator")}))
        self._run(release.command, "model", "keygen", "k")

    def device(self, name):
        """It trusts the operator's key, and has yet to be started."""
        updates = {"trusted_keys": [str(self.folder / "k.pub")], "probation": 0}
        daemon = self._make_daemon(name, mqtt=self._login(name), group=GROUP, updates=updates)
        daemon.heard = self.listen(f"edge/{name}/#")
        return daemon

    def listen(self, topic, **options):
        return self.broker.listen(
            topic, prepare=lambda client: client.username_pw_set("operator", PASSWORD), **options
        )

    def model(self, version):
        """The arguments of `deploy` for a colour detector that differs from every other."""
        file = colour_detector(self.folder / version / "colours" / "model.onnx", edition=version)
        return [file.parent, "--version", version]

    def deploy(self, command, *arguments):
        """The verdicts, by device."""
        flags = ["--group", GROUP, "--key", "k.key", "--timeout", "90"]
        outcomes = self._ask(command, "deploy", *arguments, *flags)
        return {outcome["device"]: outcome["state"] for outcome in outcomes}

    def fleet(self, command):
        return {row["device"]: row for row in self._ask(command, "fleet")}

    def denied(self):
        log = (self.broker.folder / "mosquitto.log").read_text()
        # The state of a named model needs the new ACL, but only once such a model is set.
        return [line for line in log.splitlines() if "Denied" in line and "/models/" not in line]

    def _login(self, user):
        return {"url": self.broker.url, "username": user, "password": PASSWORD}

    def _ask(self, *arguments):
        return json.loads(self._run(*arguments, "--config", "operator.yaml", "--json"))

    def _run(self, *arguments):
        done = subprocess.run(
            arguments, cwd=self.folder, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        assert done.returncode == 0 and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done.stdout
