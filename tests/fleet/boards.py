"""What boards would put on a broker, for tests of the tools that read it."""

import json

from agent.signing import minisign, orders
from tests.support.waiting import wait_for

MODEL = {"name": "yolov8n", "version": "7", "task": "detect", "backend": "hailo"}
SHAPES = {
    "zones": {"hall": [[0.6, 0.6], [0.9, 0.6], [0.9, 0.9], [0.6, 0.9]]},
    "lines": {"exit": [[0.95, 0.1], [0.95, 0.5]]},
    "snapshots": False,
}
JUNK = [
    b"\xff\xfe\x00",
    b"null",
    b"[]",
    b'"online"',
    b"{}",
    b'{"state": "online"',
    b'{"state": {"a": 1}, "problems": 3, "sources": [], "memory": "x", "frame": 1, "order": 2}',
    b'{"state": "asleep", "serial": 1e999, "type": 5, "latency_ms": {"a": NaN}}',
    b"[" * 60_000,
    b'{"state": "online", "group": "%s"}' % (b"x" * 200_000),
    b'{"serial": %s}' % (b"9" * 5_000),
]
TOPICS = ["status", "model/state", "model/desired", "telemetry", "events/door", "counts/door"]
TOPICS += ["detections/door", "reply/x", "status/deeper", ""]


def status(state="online", **fields):
    sources = {"door": {"state": "up"}}
    usual = {"problems": [], "group": "gates", "version": "1.0", "model": MODEL, "sources": sources}
    return {"schema": 1, "state": state, **usual, **fields}


def telemetry(fps=12.5, uptime=60):
    return {
        "uptime": uptime,
        "memory": {"pss_bytes": 150_000_000, "rss_bytes": 190_000_000},
        "temperature": {"cpu": 48.0, "npu": 61.2},
        "sources": {"door": {"fps": fps}},
        "latency_ms": {"prepare": 2.0, "infer": 9.5},
    }


def result(**found):
    frame = {"index": 5, "width": 640, "height": 360}
    return {"source": "door", "frame": frame, "model": MODEL, **found}


def install_order(device, serial, version="8"):
    bundle = orders.BundleRef(name="yolov8n", version=version, size=1, sha256="0" * 64)
    order = orders.Order(
        prefix="edge", device=device, serial=serial, action="install", bundle=bundle
    )
    return orders.sign(order, minisign.SecretKey.generate())


class Boards:
    """One client that speaks for any number of devices, and answers their commands."""

    def __init__(self, broker):
        self.listener = broker.listen("edge/+/cmd/+")
        self.listener.client.message_callback_add("edge/+/cmd/+", self._answer)
        self.commands = []  # as (device, command)
        self.running = set()
        self.shapes = SHAPES
        self.snapshot = None
        self.readings = {}  # by device, in place of the usual telemetry
        self.clocks = {}  # the `ts` and `clock_synced` in each device's answers

    def add(self, *names, state="online", **fields):
        wait_for(self.listener.client.is_connected)  # as after a restart of the broker
        payload = json.dumps(status(state, **fields))
        self.running = self.running - set(names) if state == "offline" else self.running | {*names}
        sent = [self.listener.client.publish(f"edge/{n}/status", payload, 1, True) for n in names]
        for message in sent:
            message.wait_for_publish(60)

    def say(self, name, kind, payload, retain=False):
        self.listener.publish(f"edge/{name}/{kind}", payload, retain)

    def say_junk(self, name, retain=False):
        for kind in TOPICS:
            for payload in JUNK:
                self.say(name, kind, payload, retain)

    def _answer(self, client, _, message):
        _, name, _, command = message.topic.split("/")
        self.commands.append((name, command))
        if name in self.running:
            answers = {
                "ping": telemetry() | self.readings.get(name, {}),
                "watch": {"watching": {"door": self.shapes}},
                "snapshot": {"source": "door", "snapshot": self.snapshot},
            }
            request = json.loads(message.payload)
            reply = {"id": request["id"], "tag": request["tag"], "ok": command in answers}
            reply |= answers.get(command, {"code": "unknown_command", "error": "no such thing"})
            reply |= self.clocks.get(name, {})
            client.publish(f"edge/{name}/reply/{reply['id']}", json.dumps(reply))

    def answer_orders(self, verdicts):
        """Each answers an install with the state that `verdicts` holds for it, or else `active`."""

        def answer(client, _, message):
            order = orders.claimed(message.payload)
            state = verdicts.get(order.device, "active") if order.action == "install" else "active"
            reason = "it is blind" if state == "rejected" else None
            report = json.dumps({"serial": order.serial, "state": state, "reason": reason})
            if order.device in self.running:
                client.publish(f"edge/{order.device}/model/state", report, retain=True)

        self.listener.client.message_callback_add("edge/+/model/desired", answer)
        self.listener.client.subscribe("edge/+/model/desired")
