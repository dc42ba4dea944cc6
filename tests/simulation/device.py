"""A whole device in virtual time: the real daemon, over a scripted worker, broker and disk.

It knows the truth about every model and camera, and checks each write, deletion and verdict
against that.
"""

import asyncio
import contextlib
import functools
import hashlib
import inspect
import json
import random
import shutil
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from agent.config import overlay as overlays
from agent.fleet import devices
from agent.fleet.orders.kinds.keys import KeysRequest
from agent.models import bundle
from agent.models.store import Store
from agent.protocol.topics import chunk_topic, model_levels
from agent.signing import orders, secrets
from agent.signing.connection_orders import ConnectionOrder
from agent.signing.minisign import SecretKey
from agent.signing.settings_orders import SettingsOrder
from agent.supervisor.orders.kinds.model_releases import ModelRecord
from agent.supervisor.orders.kinds.settings import SettingsRecord, overlay_of
from agent.supervisor.service import Service
from agent.supervisor.serving.events import Built
from agent.system import logs, memory
from agent.system.tasks import Signal
from tests.simulation import scripted
from tests.simulation.launcher import Launcher
from tests.support import wheels
from tests.support.virtual_time import in_virtual_time

PROBATION = 10
KEY, RECOVERY = SecretKey.generate(), SecretKey.generate()
HOME = "mqtt://localhost:1883"
EPOCH = 1_800_000_000
VERDICTS = ("active", "rejected", "rolled_back")
LABELS = ("person", "bus")
SUFFIXES = {"hailo": "hef", "rknn": "rknn", "nnie": "wk", "tensorrt": "onnx", "onnxruntime": "onnx"}
KINDS = {  # of model: how it behaves on each backend
    "cpu": {"onnxruntime": "good"},
    "chip": {"hailo": "good", "onnxruntime": "good"},
    "no chip": {"rknn": "absent", "onnxruntime": "good"},
    "wrong on the chip": {"hailo": "wrong", "onnxruntime": "good"},
    "blind on the chip": {"hailo": "blind", "onnxruntime": "good"},
    "too large": {"nnie": "too large", "onnxruntime": "good"},
    "engine": {"tensorrt": "good", "onnxruntime": "good"},
    "wrong engine": {"tensorrt": "wrong", "onnxruntime": "good"},
    "blind": {"onnxruntime": "blind"},
    "broken": {"onnxruntime": "broken"},
    "crashes": {"onnxruntime": "crashes"},
}
LINE = {"points": [[0.5, 0], [0.5, 1]]}


def camera(host, **more):
    """Any but `wrong` is there while it is plugged in. The frames of `poison` crash the worker."""
    return {"url": f"rtsp://{host}/", "lines": {"exit": LINE}, **more}


def counting(label, source="door"):
    return {"sources": {source: {"lines": {"exit": {"classes": [label]}}}}}


def simulated(test):
    """The test gets a `device` that has yet to be started."""

    @in_virtual_time
    async def live(stack, **arguments):
        device = Device(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        for target, double in device.doubles().items():
            stack.enter_context(mock.patch(target, double))
        try:
            await test(device, **arguments)
        finally:
            await device.switch_off()

    def run(**arguments):
        with contextlib.ExitStack() as stack:
            live(stack, **arguments)

    # Pytest is to look for no fixture of that name.
    signature = inspect.signature(test)
    run.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
    return run


class Broker:
    def __init__(self):
        self.retained, self.client, self.changed = {}, None, Signal()
        self.is_reachable, self.reached_at, self.latency = True, 0, scripted.STEP
        self.logins = {HOME: None}  # the password at each address

    def refusal(self, settings):
        if not self.is_reachable or settings.name() not in self.logins:
            return "no route to the broker"
        is_known = settings.address().password == self.logins[settings.name()]
        return None if is_known else "it refused the login"

    def reach(self, is_reachable):
        if is_reachable and not self.is_reachable:
            self.reached_at = time.monotonic()
        self.is_reachable = is_reachable
        self.changed.fire()

    def shuffled(self, topics):
        return random.sample(list(topics), len(topics))

    def retain(self, topic, payload):
        self.retained[topic] = payload
        if self.client:
            self.client.deliver(topic, retained=False)


class Device:
    def __init__(self, folder):
        self.folder, self.state_dir, self.file = folder, folder / "state", folder / "settings.yaml"
        self.broker, self.disk = Broker(), scripted.Disk(self._check_write)
        self.unplugged, self.scene_is_empty, self.cameras_changed_at = set(), False, 0
        self.worker, self.task, self.handlers, self.engines, self.loads = None, None, {}, set(), []
        self.models, self.sent, self.serial = {}, {}, 0  # by title; by serial; the last
        self.key = KEY  # the one that the operator signs with
        self.launcher, self.upgrade_key = Launcher(self), SecretKey.generate()
        self.history = []  # of (topic, state)
        self._forget_promises()
        KEY.public.write(folder / "k.pub")
        RECOVERY.public.write(folder / "safe.pub")
        self.upgrade_key.public.write(folder / "release.pub")
        updates = {"trusted_keys": ["k.pub"], "settings": True, "probation": PROBATION}
        updates |= {"access": True, "recovery_keys": ["safe.pub"], "upgrade_keys": ["release.pub"]}
        self.own = {"device_id": "d", "state_dir": "state", "sources": {"door": camera("door")}}
        self.own |= {"updates": updates | {"stall_timeout": 20}, "telemetry": {"interval": 86_400}}

    def doubles(self):
        loop, real_prune = asyncio.get_running_loop(), Store.prune
        loop.add_signal_handler = self.handlers.__setitem__

        async def build(request):
            await asyncio.sleep(40)
            self.engines.add(request.candidate)
            return Built(request.candidate, None)

        def prune(store, keep):
            self._check_prune(store, keep)
            real_prune(store, keep)

        connection = type("Connection", (scripted.Connection,), {"device": self})
        return {
            "time.monotonic": loop.time,
            "time.time": lambda: EPOCH + loop.time(),
            "os.fsync": lambda descriptor: None,
            "agent.config.defaults.state_dir": lambda: self.state_dir,
            "agent.supervisor.daemon.BrokerConnection": connection,
            "agent.supervisor.orders.kinds.agent.Launch.current": lambda: self.launcher.launch,
            "agent.supervisor.orders.kinds.agent_files._run": self.launcher.run_child,
            "agent.supervisor.orders.record._disk_thread": lambda: self.disk,
            "agent.supervisor.serving.engine_build.build": build,
            "agent.supervisor.monitoring.telemetry.Telemetry.run": lambda _: asyncio.Event().wait(),
            "agent.supervisor.publishing.outbox_sender.OutboxSender.open": mock.AsyncMock(),
            "agent.supervisor.publishing.outbox_sender.OutboxSender.run": lambda _: (
                asyncio.Event().wait()
            ),
            "agent.system.memory.usage": lambda pid: memory.Usage(0, 0),
            "agent.system.records.read": self.disk.read,
            "agent.system.records.write": self.disk.write,
            "agent.system.logs.threshold": logs.threshold,
            "agent.models.store.Store.prune": prune,
        }

    # What people and the world do.

    async def start(self, local="cpu", seconds=5, **settings):
        if local:
            settings["model"] = self.write_local(local)
        self.configure(**settings)
        self.switch_on()
        await self.run(seconds)

    def configure(self, **settings):
        self.own |= settings
        self.file.write_text(json.dumps(self.own))

    def switch_on(self):
        async def start_worker():
            await asyncio.sleep(scripted.STEP)
            self.worker = scripted.Worker(self)
            return self.worker

        def serve():
            self.disk.has_power, self._last_worked = True, {}
            return Service(self.file, {}, start_worker).run()

        self.task = self.launcher.start(serve)

    def stop_writing(self):
        if self.disk.has_power:
            self.disk.cut_power()
            self._count_power_cut()

    async def switch_off(self):
        self.stop_writing()
        if self.task:
            self.task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await self.task

    async def cut_power(self):
        await self.switch_off()
        self.switch_on()

    async def restart(self):
        await asyncio.sleep(0)
        self.handlers[signal.SIGTERM]()
        await self.task
        if self.disk.fault:  # so the clean stop left no trace
            self._count_power_cut()
        self.switch_on()

    async def reload(self):
        await asyncio.sleep(0)
        self.handlers[signal.SIGHUP]()

    async def crash(self, name="default"):
        if self.worker and name in self.worker.serving:
            self.worker.crash(name)

    async def hang(self, name="default"):
        if self.worker and name in self.worker.serving:
            self.worker.hang(name)

    async def replace_board(self):
        await self.switch_off()
        shutil.rmtree(self.state_dir)
        self._forget_promises()
        self.switch_on()

    def plug(self, host, is_in):
        self.unplugged = self.unplugged - {host} if is_in else self.unplugged | {host}
        self.cameras_changed_at = time.monotonic()

    def damage(self, file):
        file.write_bytes(b"\0" + file.read_bytes()[1:])

    def write_local(self, kind, path="local", labels=LABELS):
        shutil.rmtree(self.folder / path, ignore_errors=True)
        self.local = self._write_model(self.folder / path, kind, labels, is_deployed=False)
        return path

    async def run(self, seconds):
        await asyncio.wait([self.task], timeout=seconds)
        assert not self.task.done(), self.task.result()

    async def until(self, condition, seconds=300):
        end = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < end, (self.history[-4:], self.problems)
            await self.run(0.05 if end - time.monotonic() > seconds - 3 else 0.5)

    # What the operator does.

    def deploy(self, kind="cpu", name="default", labels=LABELS, post=True):
        """Returns the release's title."""
        folder, archive = self.folder / "packing", self.folder / "bundle.tar.gz"
        shutil.rmtree(folder, ignore_errors=True)
        title = self._write_model(folder, kind, labels, is_deployed=True)
        bundle.pack(bundle.gather(folder, known_answers=folder), archive, "m", title)
        content = archive.read_bytes()
        sha256 = hashlib.sha256(content).hexdigest()
        ref = orders.BundleRef(name="m", version=title, size=len(content), sha256=sha256)
        self.models[title].__dict__.update(ref=ref, content=content)
        self.order("install", title, name, post)
        return title

    def order(self, action, title=None, name="default", post=True):
        model = self.models[title] if title else None
        fields = {"model": None if name == "default" else name, "bundle": model and model.ref}
        order = orders.Order(action=action, **fields, **self._address())
        return self._sign(model_levels(name), order, self.key, post)

    def upgrade(self, behaviour="good"):
        """Returns the release's bundle."""
        version, files = f"1.{len(self.models)}", {"agent/upgrades/launcher.py": ""}
        content = wheels.build(self.folder, version, files).read_bytes()
        sha256 = hashlib.sha256(content).hexdigest()
        ref = orders.BundleRef(name="agent", version=version, size=len(content), sha256=sha256)
        self.models[version] = SimpleNamespace(ref=ref, content=content)
        self.launcher.behaviours[sha256] = behaviour
        self.order_release("install", version)
        return ref

    def order_release(self, action, version=None):
        fields = {"bundle": version and self.models[version].ref, **self._address()}
        order = orders.AgentOrder(action=action, software="edge-agent", **fields)
        return self._sign("agent", order, self.upgrade_key, post=True)

    def set(self, overlay, action="set_settings", key=None, post=True, **fields):
        fields = self._address() | {"base": self.state("settings").get("in_force")} | fields
        return self._sign(
            "settings",
            SettingsOrder(action=action, overlay=overlay, **fields),
            key or self.key,
            post,
        )

    def connect(self, url=None, password=None):
        order = ConnectionOrder(url=url, username="d", **self._address())
        if password:
            key = bytes.fromhex(self.broker.retained["edge/d/status"]["device_key"])
            context = order.password_context(self.state("connection")["broker"])
            order = order.model_copy(
                update={"password": secrets.seal(key, None, password, context)}
            )
        return self._sign("connection", order, self.key, post=True)

    async def change_keys(self, action, key, signer=None, key_list="trusted", **options):
        """As the real desk does, from what the broker holds. Returns why it cannot."""
        seen = devices.Device("d", status={"state": "offline"})
        held = {t: p for t, p in self.broker.retained.items() if t.startswith("edge/d/") and p}
        for topic, content in held.items():
            payload = content if isinstance(content, bytes) else json.dumps(content).encode()
            seen.take(topic.removeprefix("edge/d/"), payload)
        signer = signer or self.key
        request = KeysRequest(action, key.public, key_list, signer, **options)
        signed = {t: p for t, p in held.items() if isinstance(p, bytes) and "/keys/" not in t}
        is_signed_again = action == "remove_key" and request.signs_again
        request._retained_orders = mock.AsyncMock(
            return_value={"d": signed} if is_signed_again else {}
        )
        publish = mock.AsyncMock(
            side_effect=lambda topic, payload, retain: self.broker.retain(topic, payload)
        )
        watcher = SimpleNamespace(settings=SimpleNamespace(prefix="edge"), publish=publish)
        if skipped := await request.prepare(watcher, [seen]):
            return skipped["d"]
        await request.upload(watcher)
        order = request.order(seen, **self._address())
        self._sign("keys", order, signer, post=True, **request.beside(seen))
        return None

    def post(self, sent):
        if getattr(sent.order, "action", "") == "install":
            model = self.models[sent.order.bundle.version]
            topic = chunk_topic("edge", model.ref.sha256, 0, named="/" in sent.topic)
            self.broker.retain(topic, model.content)
        self.broker.retain(f"edge/d/{sent.topic}/desired", sent.payload)

    def sweep(self):
        """As `deploy` does, it keeps only the bundles that a retained message names."""
        named = b"".join(
            payload if isinstance(payload, bytes) else json.dumps(payload).encode()
            for topic, payload in self.broker.retained.items()
            if topic.endswith(("/state", "/in_force", "/desired"))
        )
        for topic in [topic for topic in self.broker.retained if topic.startswith("edge-models")]:
            if topic.split("/")[-2].encode() not in named:
                del self.broker.retained[topic]

    async def verdict(self, topic="model", seconds=300):
        """Of the order that was signed last for that topic."""
        serial = max(serial for serial, sent in self.sent.items() if sent.topic == topic)
        state = functools.partial(self.state, topic)
        await self.until(
            lambda: (state().get("serial"), state().get("state") in VERDICTS) == (serial, True),
            seconds,
        )
        return state()["state"]

    # What can be seen.

    def state(self, topic="model"):
        return self.broker.retained.get(f"edge/d/{topic}/state") or {}

    @property
    def problems(self):
        status = self.broker.retained.get("edge/d/status", {"problems": []})
        return {problem["code"]: problem["message"] for problem in status["problems"]}

    def serving(self, name="default"):
        """The title and the backend of the model in the worker."""
        load = self.worker and self.worker.serving.get(name)
        return (load.model.title, load.candidate.backend) if load else (None, None)

    def folder_of(self, name="default"):
        return self.state_dir if name == "default" else self.state_dir / "named" / name

    def record(self, name="default"):
        return self.disk.peek(self.folder_of(name) / "models.json", ModelRecord)

    @property
    def settings_record(self):
        return self.disk.peek(self.state_dir / "settings.json", SettingsRecord)

    @property
    def overlay(self):
        return overlay_of(self.settings_record.in_force, self.state_dir)

    def stored(self, name="default"):
        """The titles of the whole models on the card, by their keys."""
        files = self.folder_of(name).glob("models/*/model.onnx")
        return {
            file.parent.name: json.loads(file.read_bytes())["title"]
            for file in files
            if not file.read_bytes().startswith(b"\0")
        }

    def held(self, name="default"):
        return [self.stored(name).get(model.key) for model in self.record(name).models]

    def works(self, title):
        return title is not None and self.models[title].ways["onnxruntime"] in ("good", "blind")

    def is_plugged_in(self, source):
        return source.url.split("/")[2] not in {"wrong", *self.unplugged}

    def cameras_up(self, overlay):
        sources = overlays.laid_over(self.own, overlay)["sources"]
        return {n for n, s in sources.items() if self.is_plugged_in(SimpleNamespace(**s))}

    # What the scripted parts tell it.

    def saw_working(self, load):
        self._first_served.setdefault(load.model.title, load.since)
        self._last_worked[load.name] = load.model.title

    def publish(self, topic, content):
        before, self.broker.retained[topic] = self.broker.retained.get(topic), content
        is_checked = "/keys/" not in topic and "/connection/" not in topic
        if topic.endswith("/state") and content and content != before and is_checked:
            self.history.append((topic := topic[len("edge/d/") : -len("/state")], content))
            if content["state"] in VERDICTS:
                self._check_verdict(topic, content)

    # The promises.

    def _check_write(self, file, new):
        if not isinstance(new, ModelRecord | SettingsRecord):
            return
        old = self.disk.peek(file, type(new))
        if new.job and new.job.serial != (old.job and old.job.serial):
            sent = self.sent[new.job.serial]
            assert sent.is_genuine, "a forged order was taken"
            assert new.job.serial not in self._accepted, "an order was accepted twice"
            self._accepted.add(new.job.serial)
        assert max(new.serials.values(), default=0) >= max(old.serials.values(), default=0)
        is_kept = new.job and new.job.state == "active" and new.in_force != old.in_force
        is_kept = is_kept and not (
            old.job and old.job.finished and old.job.serial == new.job.serial
        )
        if not is_kept or new.job.inherited or new.in_force != new.job.payload:
            return
        order = self.sent[new.job.serial].order
        if order.action == "set_settings" and old.in_force:
            base = orders.digest(old.in_force.encode())
            assert order.base == base, "it undid a colleague's change"
        if order.action == "install" and new.active != old.active:
            served = time.monotonic() - self._first_served[order.bundle.version]
            assert served >= PROBATION, "it was kept with no probation"

    def _check_prune(self, store, keep):
        name = next(
            n for n in ("default", "second") if store.folder("k").parents[1] == self.folder_of(n)
        )
        record = self.record(name)
        assert record.models or not self._lost, "files were deleted on the word of a lost record"
        assert {model.key for model in record.models} <= set(keep), "a named model was deleted"
        stored, last = self.stored(name), self._last_worked.get(name)
        if last in stored.values() and self.serving(name)[0] == last:
            assert last in map(stored.get, keep), "the model last known to work was deleted"

    def _check_verdict(self, topic, state):
        serial, reason = state["serial"], state["reason"] or ""
        if "cannot write" in reason:  # the one verdict that the disk cannot hold
            assert state["state"] == "rejected"
            return
        name = topic.removeprefix("models/") if topic != "model" else "default"
        record = self.settings_record if topic == "settings" else self.record(name)
        record = self.launcher.record if topic == "agent" else record
        order, job = self.sent[serial].order, record.job
        is_final = not (state.get("comparing") or state.get("code") == "unsuited")
        if is_final:
            assert self._verdicts.setdefault(serial, state["state"]) == state["state"]
            assert job.serial > serial or job.state == state["state"], "a restart would undo it"
        if (job.serial, job.state, order.action) == (serial, "active", "install"):
            held = record.active.key if topic == "agent" else record.bundle
            assert held == order.bundle.sha256, "a restart would undo the verdict"
        if "went down" in reason:
            assert self._power_cuts[serial] >= 3, "clean restarts were held against the order"
        is_new = (topic, serial) not in self._judged
        self._judged.add((topic, serial))
        is_calm = (
            time.monotonic() - self.cameras_changed_at > 30
            and self.broker.reached_at < self.sent[serial].at
        )
        if is_new and is_calm and topic == "settings" and reason.startswith("the source"):
            back, changed = self.cameras_up(self.overlay), self.cameras_up(order.overlay)
            assert not back < changed, "a rollback left less working than the change did"

    def _count_power_cut(self):
        models = self.record(), self.record("second")
        for record in (*models, self.settings_record, self.launcher.record):
            self._power_cuts[record.job and record.job.serial] += 1

    def lose_record(self, file):
        for each in (file, file.with_suffix(".copy")):
            self.damage(each)
        self._accepted, self._verdicts, self._lost = set(), {}, file.name == "models.json"

    def _forget_promises(self):
        self._accepted, self._verdicts, self._judged, self._lost = set(), {}, set(), False
        self._first_served, self._power_cuts, self._last_worked = {}, Counter(), {}

    def _write_model(self, folder, kind, labels, is_deployed):
        title = f"{kind} {len(self.models)}"
        facts = {"title": title, "labels": labels, "ways": KINDS[kind], "is_deployed": is_deployed}
        self.models[title] = SimpleNamespace(**facts)
        folder.mkdir()
        for backend in KINDS[kind]:
            (folder / f"model.{SUFFIXES[backend]}").write_text(json.dumps(facts))
        return title

    def _address(self):
        self.serial = max(self.serial + 1, int(time.time() * 1000))
        return {"prefix": "edge", "device": "d", "serial": self.serial}

    def _sign(self, topic, order, key, post, **beside):
        is_genuine = key is self.key and (order.prefix, order.device) == ("edge", "d")
        sent = SimpleNamespace(topic=topic, order=order, is_genuine=is_genuine, at=time.monotonic())
        sent.payload, self.sent[order.serial] = orders.sign(order, key, **beside), sent
        if post:
            self.post(sent)
        return sent
