"""The worker, the broker and the disk around a simulated device. Each takes a little time."""

import asyncio
import concurrent.futures
import errno
import json
import time
from collections import deque
from types import SimpleNamespace

from paho.mqtt.client import topic_matches_sub

from agent.config.requirements import first_unmet
from agent.protocol import ipc, mqtt
from agent.protocol.mqtt_client import Limits
from agent.supervisor.broker.connection import BrokerConnection
from agent.supervisor.worker.process import WorkerLostError
from agent.system import records
from agent.system.tasks import first_of
from agent.vision.worker.crash_isolation import CrashIsolation

STEP = 0.05  # seconds, for anything quick
FRAME_SECONDS = 2
UP, OPENING = ipc.SourceState("up"), ipc.SourceState("down")
DOWN = ipc.SourceState("down", "source_down", "no route to host")


def describe(candidate):
    """A model's file says in JSON what it is, and how it behaves on each backend."""
    try:
        return SimpleNamespace(**json.loads(candidate.file.read_bytes()))
    except (OSError, ValueError):
        return SimpleNamespace(ways={candidate.backend: "broken"})


class Worker:
    pid = None

    def __init__(self, device):
        self.device, self.serving, self.sources = device, {}, {}
        self.loading = None  # the request that it has begun, if it is to hang there
        self._requests, self._reports = asyncio.Queue(), asyncio.Queue()
        self._isolation, self._cameras = CrashIsolation(self.report), {}
        self._with_frames, self._comparing, self._has_loaded = set(), {}, False
        self._tasks = [asyncio.create_task(job()) for job in (self._obey, self._take_frames)]

    def send(self, request):
        self._requests.put_nowait(request)

    def report(self, report):
        self._reports.put_nowait(report)

    async def receive(self):
        if isinstance(report := await self._reports.get(), Exception):
            raise report
        return report

    async def stop(self, politely):
        self.die()
        for task in self._tasks:
            assert not task.done() or task.cancelled(), task.exception()

    def die(self):
        for name in self.serving:
            self._infer(name)
        self.serving = {}
        for task in self._tasks:
            task.cancel()

    def crash(self, name=None):
        """In the model of that name, or else in none."""
        with self._isolation.take(name):
            self.report(WorkerLostError("the worker crashed"))
        self.die()

    def hang(self, name):
        self.report(ipc.Failed("inference hung", self.serving[name].id, frozenset([name])))
        self.die()

    async def _obey(self):
        while request := await self._requests.get():
            match request:
                case ipc.Setup():
                    self.report(ipc.Alive(1e9, "simulating"))
                    self._configure(request.sources)
                case ipc.Configure():
                    await asyncio.sleep(STEP)
                    self._configure(request.sources)
                    self.report(ipc.Configured(id=request.id))
                case ipc.Load():
                    await self._load(request)
                case ipc.Compare():
                    self._comparing[request.previous.name] = request
                case ipc.Unload(name):
                    self.serving.pop(name, None)
                    self._isolation.leave(name)
                case ipc.Exercise(name) if name in self.serving:
                    await asyncio.sleep(0.01)
                    self._infer(name)
                    now = time.monotonic()
                    self.report(ipc.Exercised(now - 0.01, now, id=request.id))

    def _configure(self, sources):
        for name, source in sources.items():
            if name not in self.sources or not source.captures_like(self.sources[name]):
                self._cameras[name] = OPENING
                if name in self.sources:
                    self.report(ipc.SourceChanged(name, OPENING))
        self.sources = sources

    async def _load(self, load):
        await asyncio.sleep(STEP)
        name, model, device = load.name, describe(load.candidate), self.device
        behaviour = model.ways.get(load.candidate.backend, "absent")
        device.loads.append(load)
        self.report(ipc.Loading(load.id))
        self._isolation.enter(name, load.isolation_seconds)
        with self._isolation.take(name):
            self.loading = load
        await asyncio.sleep(0 if behaviour == "absent" else 4 * STEP)
        self.loading = None
        if behaviour == "crashes":
            self.crash(name)
            return
        if refusal := self._refusal(load, model, behaviour):
            if name not in self.serving:
                self._isolation.leave(name)
            self.report(ipc.Refused(*refusal, id=load.id))
            return
        assert not (behaviour == "wrong" and model.is_deployed), "it fails its known answers"
        uncompared = load.compare and name not in self._with_frames
        if not load.compare or uncompared:
            self._with_frames.discard(name)
        self._comparing.pop(name, None)
        self.serving[name], self._has_loaded = load, True
        load.__dict__.update(model=model, behaviour=behaviour, since=time.monotonic())
        info = ipc.ModelInfo(load.candidate.name, model.title, "detect", load.candidate.backend)
        note = "not compared" if uncompared else None
        self.report(ipc.Loaded(info, model.labels, 0, note, (), uncompared, id=load.id))

    def _refusal(self, load, model, behaviour):
        reason = f"{load.candidate.file} is {behaviour}"
        if behaviour in ("absent", "broken"):
            return "absent" if behaviour == "absent" else "failed", reason
        if load.candidate.backend == "tensorrt" and load.candidate not in self.device.engines:
            return "not_built", reason
        if behaviour == "too large":
            is_alone = self.serving.keys() <= {load.name}
            return "needs_restart" if self._has_loaded and is_alone else "failed", reason
        unmet = [first_unmet(each, "detect", model.labels) for each in load.required]
        if unmet and all(unmet):
            return "unsuited", unmet[0]
        if behaviour == "blind" and load.compare and load.name in self._with_frames:
            return "blind", reason
        return ("failed", reason) if behaviour == "wrong" and load.known_answers else None

    async def _take_frames(self):
        await asyncio.sleep(STEP)
        while True:
            for name, source in self.sources.items():
                can_open = self.device.launcher.behaviour != "loses a camera"
                state = UP if can_open and self.device.is_plugged_in(source) else DOWN
                if state != self._cameras[name]:
                    self._cameras[name] = state
                    self.report(ipc.SourceChanged(name, state))
                if state == UP and source.model in self.serving:
                    self._process(name, source)
            await asyncio.sleep(FRAME_SECONDS)

    def _process(self, name, source):
        load, now = self.serving[source.model], time.monotonic()
        if "poison" in source.url:
            self.crash(source.model)
            return
        self._infer(load.name)
        timing = now - 0.01, {"infer": 0.01}
        self.report(ipc.Processed(name, 0, 0, 0, (1, 1), 0, *timing, 1, None, None, load.id))
        if self.device.scene_is_empty:
            return
        if load.behaviour != "blind":
            self._with_frames.add(load.name)
        if request := self._comparing.get(load.name):
            previous = request.previous.candidate
            if describe(previous).ways.get(previous.backend) != "blind":
                blind = "it misses everything" if load.behaviour == "blind" else None
                self.report(ipc.Compared(blind, id=self._comparing.pop(load.name).id))

    def _infer(self, name):
        if load := self.serving.get(name):
            self.device.saw_working(load)


def _is_among(topic, filters):
    return topic in filters or any(
        topic_matches_sub(f, topic) for f in filters if f.endswith("+/desired")
    )


class Connection(BrokerConnection):
    """The real one, down to where it would touch the network."""

    device = None  # set on a subclass

    async def run(self, offline):
        broker = self.device.broker
        if self.device.launcher.behaviour == "cannot reach the broker":
            await asyncio.Future()
        try:
            while True:
                self._must_reconnect, settings = False, self.settings
                self.failure = broker.refusal(settings)
                self.changed.fire()
                await first_of(
                    self.changed.until(lambda: self._must_reconnect),
                    broker.changed.until(lambda: broker.refusal(settings) != self.failure),  # noqa: B023
                    asyncio.Event().wait() if self.failure else self._stay_connected(broker),
                )
                self.client = broker.client = None
        finally:
            self.client = None

    async def _stay_connected(self, broker):
        self._incoming, self._joined = deque(), set()
        self.client = broker.client = self
        self.limits, self.error = Limits(30, retain=True), None
        for topic in self._retained:
            self._queue_retained(topic)
        self.changed.fire()
        await first_of(self._subscribe(), self._receive(broker))

    async def put(self, topic, payload):
        await asyncio.sleep(self.device.broker.latency)

    async def tell(self, other, topic):
        """All addresses lead to the same retained messages, as after the desk has copied them."""

    async def _subscribe(self):
        await self.subscriptions.start(self)
        await self.subscriptions.maintain(self)

    async def _receive(self, broker):
        while await broker.changed.until(lambda: self._incoming or not broker.is_reachable):
            if not broker.is_reachable:
                break
            await asyncio.sleep(broker.latency)
            self._incoming.popleft()()

    async def subscribe(self, topics, qos):
        self._joined.update(topics)
        broker = self.device.broker
        for topic in broker.shuffled(
            [t for t in broker.retained if broker.retained[t] and _is_among(t, topics)]
        ):
            self.deliver(topic, retained=True)
        return {}

    async def unsubscribe(self, topics):
        self._joined.difference_update(topics)
        if self.topics("none") not in topics:
            return
        answer = asyncio.Event()
        self._incoming.append(answer.set)
        self.device.broker.changed.fire()
        try:
            await asyncio.wait_for(answer.wait(), 60)
        except asyncio.TimeoutError:
            raise mqtt.MqttError("no answer") from None

    def deliver(self, topic, retained):
        if _is_among(topic, self._joined):
            payload = self._encode(topic, self.device.broker.retained[topic])
            self._incoming.append(lambda: self.subscriptions.dispatch(topic, payload, retained))
            self.device.broker.changed.fire()

    def _queue_retained(self, topic):
        if self.client and self.device.disk.has_power:
            self.device.publish(topic, self._retained[topic])
            if topic.endswith("/agent/state"):  # a new release listens for its own
                self.deliver(topic, retained=False)


class Disk(concurrent.futures.Executor):
    """The thread that does the orders' work on the disk. A power cut drops what it has not done."""

    def __init__(self, on_write):
        self.fault = None  # or "read", "write", or "write late": after the bytes have landed
        self.has_power = True
        self._on_write, self._free_at, self._boot = on_write, 0, 0
        self._read, self._write = records.read, records.write

    def submit(self, work, *arguments):
        outcome, loop, boot = concurrent.futures.Future(), asyncio.get_running_loop(), self._boot
        outcome.set_running_or_notify_cancel()

        def do():
            try:
                if not self.has_power or boot != self._boot:
                    raise OSError(errno.EIO, "the power is off")
                outcome.set_result(work(*arguments))
            except AssertionError as error:
                loop.call_exception_handler({"message": "a promise is broken", "exception": error})
                outcome.set_exception(error)
            except Exception as error:
                outcome.set_exception(error)

        self._free_at = max(self._free_at, loop.time()) + STEP
        loop.call_at(self._free_at, do)
        return outcome

    def cut_power(self):
        self.has_power, self._boot = False, self._boot + 1

    def read(self, file, shape):
        if self.fault == "read":
            raise OSError(errno.EIO, "Input/output error")
        return self._read(file, shape)

    def write(self, file, record):
        if self.fault != "write":
            self._on_write(file, record)
            self._write(file, record)
        if self.fault in ("write", "write late"):
            raise OSError(errno.ENOSPC, "No space left on device")

    def peek(self, file, shape):
        """The truth, whatever the fault."""
        try:
            return self._read(file, shape) or shape()
        except records.DamagedRecordError:
            return shape()
