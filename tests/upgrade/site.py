"""A broker with logins and an ACL, a device, and an operator who runs the same release."""

import json
import subprocess

import yaml

from tests.support.models import colour_detector
from tests.support.needs import need_program

PASSWORD = "secret"


class Site:
    def __init__(self, folder, broker, release):
        self.folder, self.broker, self._command = folder, broker, release.command
        passwords = folder / "passwords"
        passwords.write_text("".join(f"{user}:{PASSWORD}\n" for user in ("operator", "d1")))
        subprocess.run([need_program("mosquitto_passwd"), "-U", passwords], check=True)
        broker.stop()
        self.start_broker(release.source)
        (folder / "operator.yaml").write_text(yaml.safe_dump({"mqtt": self._login("operator")}))
        subprocess.run([self._command, "model", "keygen", folder / "k"], check=True)

    def start_broker(self, source):
        """Under the ACL of this source tree."""
        self.broker.start(
            f"password_file {self.folder / 'passwords'}",
            f"acl_file {source / 'systemd/mosquitto.acl'}",
            "persistence true",
            f"persistence_location {self.folder}/",
            "log_type all",  # which names what the ACL denies
        )

    def device(self, make_daemon):
        """It trusts the operator's key, and has yet to be started."""
        updates = {"trusted_keys": [str(self.folder / "k.pub")], "probation": 0}
        daemon = make_daemon("d1", mqtt=self._login("d1"), updates=updates)
        daemon.heard = self.listen("edge/d1/#")
        return daemon

    def listen(self, topic, **options):
        return self.broker.listen(
            topic, prepare=lambda client: client.username_pw_set("operator", PASSWORD), **options
        )

    def model(self, version):
        """The arguments of `deploy` for a colour detector that differs from every other."""
        file = colour_detector(self.folder / version / "colours" / "model.onnx", edition=version)
        return [file.parent, "--version", version]

    def order(self, *arguments):
        """Send one, which must become active."""
        outcomes = self.ask(*arguments, "--device", "d1", "--key", "k.key", "--timeout", "90")
        assert [outcome["state"] for outcome in outcomes] == ["active"]

    def ask(self, *arguments):
        return json.loads(self.run(*arguments, "--json"))

    def run(self, *arguments):
        command = [self._command, *arguments, "--config", "operator.yaml"]
        done = subprocess.run(
            command, cwd=self.folder, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        assert done.returncode == 0 and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done.stdout

    def denied(self):
        log = (self.broker.folder / "mosquitto.log").read_text()
        return [line for line in log.splitlines() if "Denied" in line]

    def _login(self, user):
        return {"url": self.broker.url, "username": user, "password": PASSWORD}
