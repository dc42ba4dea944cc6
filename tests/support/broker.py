"""A real Mosquitto on loopback, and a client that remembers what it hears."""

import contextlib
import getpass
import json
import subprocess
import threading
import time
from dataclasses import dataclass, field

import paho.mqtt.client as paho

from tests.support.needs import need_program
from tests.support.waiting import PATIENCE, free_port, is_listening, wait_for


class Broker:
    def __init__(self, folder):
        self.program = need_program("mosquitto")
        self.folder = folder
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.process = None
        self._listeners = []

    def start(self, *config):
        """`config` is further lines of mosquitto.conf."""
        base = [f"user {getpass.getuser()}", f"listener {self.port} 127.0.0.1"]
        file = self.folder / "mosquitto.conf"
        file.write_text("\n".join([*base, "allow_anonymous true", *config, ""]))
        log = self.folder / "mosquitto.log"
        with log.open("a") as out:
            self.process = subprocess.Popen([self.program, "-c", file], stdout=out, stderr=out)
        wait_for(lambda: is_listening(self.port), explain=lambda: log.read_text()[-2000:])

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def restart(self, *config):
        self.stop()
        self.start(*config)

    def listen(self, topic="edge/#", **options):
        self._listeners.append(Listener(self.port, topic, **options))
        return self._listeners[-1]

    def close(self):
        for listener in self._listeners:
            listener.close()
        self.process.kill()
        self.process.wait()


@dataclass
class Heard:
    topic: str
    payload: bytes
    retained: bool
    qos: int
    at: float = field(default_factory=time.time)


class Listener:
    """Reconnects and subscribes by itself. With a `session` name, the broker queues for it."""

    def __init__(self, port, topic, session="", prepare=None):
        self.heard = []
        subscribed = threading.Event()
        self.client = paho.Client(
            paho.CallbackAPIVersion.VERSION2, session, clean_session=not session
        )
        self.client.on_connect = lambda client, *_: client.subscribe(topic, qos=1)
        self.client.on_subscribe = lambda *_: subscribed.set()
        self.client.on_message = lambda _, __, m: self.heard.append(
            Heard(m.topic, m.payload, bool(m.retain), m.qos)
        )
        self.client.reconnect_delay_set(0.1, 0.1)
        if prepare:
            prepare(self.client)
        self.client.connect("127.0.0.1", port)
        self.client.loop_start()
        assert subscribed.wait(PATIENCE)

    def messages(self, topic):
        """The JSON heard so far on topics that match this filter."""
        found = []
        for heard in list(self.heard):
            if paho.topic_matches_sub(topic, heard.topic):
                with contextlib.suppress(ValueError):
                    found.append(json.loads(heard.payload))
        return found

    def wait(self, topic, condition=bool, timeout=PATIENCE):
        """The first message on the topic, heard since `forget`, that meets the condition."""
        return wait_for(
            lambda: next(filter(condition, self.messages(topic)), None),
            timeout,
            lambda: f"Last on {topic}: {self.messages(topic)[-3:]}",
        )

    def forget(self):
        self.heard.clear()

    def publish(self, topic, payload, retain=False):
        payload = json.dumps(payload) if isinstance(payload, dict) else payload
        self.client.publish(topic, payload, qos=1, retain=retain).wait_for_publish(PATIENCE)

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()
