"""A desk, brokers with the shipped ACL, and boards that start from commissioned folders."""

import json
import os
import shutil
import signal
import subprocess
from collections import deque
from pathlib import Path

import cv2
import numpy as np
import yaml

from tests.support.broker import Broker
from tests.support.cameras import HttpCamera
from tests.support.certificates import Authority
from tests.support.daemon import COMMAND
from tests.support.models import colour_picture
from tests.support.waiting import free_port, wait_for

ACL = Path(__file__).parents[2] / "systemd" / "mosquitto.acl"
PATIENCE = 400  # seconds, as three boards share the machine
LOAD_TIMEOUT = 60  # seconds for which a board waits for a release that gives no sign


class Door(HttpCamera):
    """A camera with a login, in whose view a red cell walks from left to right when asked."""

    def __init__(self, password):
        super().__init__(("admin", password), rate=2)
        self.steps, self.walks = deque(), 0
        self._random = np.random.default_rng(0)
        self._floor = self._random.integers(0, 60, (64, 64, 1), np.uint8)

    def walk(self):
        self.walks += 1
        self.steps.extend([[("red", 3, column)] for column in range(8)] + [[]] * 8)

    def next_jpeg(self):
        picture = colour_picture(*(self.steps.popleft() if self.steps else ()))
        grain = self._floor + self._random.integers(0, 4, (64, 64, 1), np.uint8)
        picture = np.where(picture == 114, picture + grain, picture)
        return cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, 100])[1].tobytes()


class SecuredBroker(Broker):
    """With an `authority`, boards and the desk reach it over TLS. `heard` gets all it carries."""

    def __init__(self, folder, desk, has_tls=False):
        folder.mkdir()
        super().__init__(folder)
        self._desk, self._tls, self.flags = desk, [], ["--broker", self.url]
        if has_tls:
            self.authority, port = Authority(folder), free_port()
            self._tls, self.url = self.authority.listener(port)[:-1], f"mqtts://127.0.0.1:{port}"
            self.flags = ["--broker", self.url, "--ca", self.authority.file]

    def open(self):
        passwords = shutil.copy(self._desk / "broker" / "passwords", self.folder)
        rules = "allow_anonymous false", f"password_file {passwords}", f"acl_file {ACL}"
        self.start(*rules, *self._tls)
        login = "operator", (self._desk / "logins" / "operator").read_text().strip()
        self.heard = self.listen("#", prepare=lambda client: client.username_pw_set(*login))

    def take_new_passwords(self):
        shutil.copy(self._desk / "broker" / "passwords", self.folder)
        self.process.send_signal(signal.SIGHUP)


class Board:
    """Once it has left the desk, it can only be switched on and off."""

    def __init__(self, commissioned, folder):
        self._file = shutil.copytree(commissioned, folder) / "settings.yaml"
        settings = yaml.safe_load(self._file.read_text())
        settings["updates"]["probation"] = 3
        settings |= {"state_dir": "state", "worker": {"load_timeout": LOAD_TIMEOUT}}
        self._file.write_text(yaml.safe_dump(settings))
        self.log = folder / "log"
        self.switch_on()

    def switch_on(self):
        with self.log.open("a") as log:
            self._process = subprocess.Popen(
                [COMMAND, "run", "--config", self._file],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def switch_off(self):
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()


class Desk:
    def __init__(self, folder):
        folder.mkdir()
        self.folder, self.printed = folder, []

    def run(self, *words, status=0):
        done = subprocess.run(
            [COMMAND, *map(str, words)],
            cwd=self.folder,
            env=os.environ | {"EDGE_AGENT_CONFIG": "operator.yaml"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=2 * PATIENCE,
        )
        self.printed.append(done.stdout + done.stderr)
        print("$", *words, "\n" + self.printed[-1][-3000:], flush=True)
        assert done.returncode == status
        return done.stdout

    def order(self, *words, key, to=("--group", "shops"), status=0):
        """Return each device's state and reason."""
        flags = *to, "--key", f"{key}.key", "--timeout", PATIENCE, "--json"
        verdicts = json.loads(self.run(*words, *flags, status=status))
        return {each["device"]: (each["state"], each["reason"]) for each in verdicts}

    def states(self, *words, **options):
        return {name: state for name, (state, _) in self.order(*words, **options).items()}


def latest(broker, name, topic, condition):
    """Wait until the device's last message on the topic meets the condition."""

    def last():
        return broker.heard.messages(f"edge/{name}/{topic}")[-1:]

    return wait_for(lambda: next(filter(condition, last()), None), PATIENCE, lambda: f"{last()}")
