"""A whole device around the serving machine: a scripted worker, a fake clock, a disk that fails.

It does the driver's job one step at a time, so that a test decides what happens in between. It
knows the truth about every file, and checks each of the machine's actions against that.
"""

import itertools
import json
import math
from collections import Counter, deque
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from agent.config.settings import Updates
from agent.models.discovery import text_digest
from agent.models.record import Record, Stored
from agent.protocol import ipc
from agent.signing.orders import BundleRef, Order
from agent.supervisor.serving import actions, events
from agent.supervisor.serving.machine import ServingMachine
from agent.supervisor.serving.release import Release
from agent.supervisor.updates.verify import spend_serial

PROBATION = 30
VERDICTS = ("active", "rejected", "rolled_back")
# What each kind of model holds: a backend, and how that file behaves.
KINDS = {
    "cpu": [("onnxruntime", "good")],
    "chip": [("hailo", "good"), ("onnxruntime", "good")],
    "no chip": [("rknn", "absent"), ("onnxruntime", "good")],
    "wrong on the chip": [("hailo", "wrong"), ("onnxruntime", "good")],
    "blind on the chip": [("hailo", "blind"), ("onnxruntime", "good")],
    "too large": [("nnie", "too large"), ("onnxruntime", "good")],
    "engine": [("tensorrt", "good"), ("onnxruntime", "good")],
    "wrong engine": [("tensorrt", "wrong"), ("onnxruntime", "good")],
    "broken": [("onnxruntime", "broken")],
    "crashes": [("onnxruntime", "crashes")],
}


class Verifier:
    """Signatures have tests of their own. The rule for serials is the real one."""

    def open(self, payload):
        return Order.model_validate_json(payload), "key"

    def spend(self, order, key, record):
        return spend_serial(order.serial, key, [key], record, None)


@dataclass
class Worker:
    requests: deque
    alive: bool = True
    used: bool = False
    serving: actions.Load | None = None
    since: float = 0


class Device:
    def __init__(self, local="cpu", camera=True):
        self.camera = camera
        self.now, self.serials = 0.0, itertools.count(1)
        self.kinds, self.names = {}, {}  # by key
        self.record, self.stored, self.damaged, self.engines = Record(), set(), set(), set()
        self.disk_fault = None  # or "read", "write", or "write late": after the bytes have landed
        self.misread = False  # a good model may have seemed unusable
        self.orders, self.accepted = {}, Counter()
        self.retained = None
        self.verdicts, self.power_cuts, self.seconds_served = {}, Counter(), Counter()
        self.path, self.local = "/models/a", self._new_model("local", local)
        self.start()

    # What people and the world do.

    def start(self):
        self.machine = ServingMachine(
            Updates(probation=PROBATION), Verifier(), self.path, itertools.count(1)
        )
        self.shown, self.wake_at, self.worker, self.last_worked = actions.Show(), 0, None, None
        self.inferring = None
        self.disk_queue, self.builds, self.cancelled = deque(), deque(), set()
        self.losses, self.restarts, self.watched = Counter(), Counter(), None
        self.tell(events.Tick())
        if self.retained:
            self.tell(events.OrderOffered(self.retained))

    def reload(self):
        for action in self.machine.handle(events.Stopping(), self.now):
            self._carry_out(action)
        saves = [work for work in self.disk_queue if work.func == self._save]
        for save in saves:  # the disk's thread finishes these
            save()
        if self.disk_fault and self.record.job:  # so the clean stop left no trace
            self.power_cuts[self.record.job.serial] += 1
        self._end_worker()
        self.start()

    def reload_live(self):
        self.tell(events.Reloaded())

    def cut_power(self):
        if self.record.job:
            self.power_cuts[self.record.job.serial] += 1
        self._end_worker()
        self.start()

    def deploy(self, kind):
        key = self._new_model(f"release {len(self.kinds)}", kind)
        self.send("install", key)
        return key

    def send(self, action, key=None):
        bundle = key and BundleRef(name=self.names[key], version="1", size=1, sha256=key)
        order = Order(
            prefix="e", device="d", serial=next(self.serials), action=action, bundle=bundle
        )
        self.orders[order.serial] = order
        self.offer(order)

    def offer(self, order):
        self.retained = order.model_dump_json(by_alias=True).encode()
        self.tell(events.OrderOffered(self.retained))

    def replace_local_files(self, kind):
        self.local = self._new_model(f"local {len(self.kinds)}", kind)
        return self.local

    def crash(self):
        """Nobody knows until the next step."""
        self._end_worker()

    def hang(self):
        """In the serving model, whatever else is being loaded."""
        if self.worker and self.worker.alive and (serving := self.worker.serving):
            self._lose_worker("inference hung", serving.id)

    def frame(self):
        if self.camera and self.serving:
            load = self.worker.serving
            self._infer(load)
            timing = self.now - 0.01, {"infer": 0.01}
            self.tell(ipc.Processed("cam", 0, 0, 0, (1, 1), 0, *timing, 1, None, None, load.id))

    def step(self):
        """Let one thing that is under way happen. False if there is none."""
        if self.wake_at <= self.now:
            self.wake_at = math.inf
            self.tell(events.Tick())
        elif self.disk_queue:
            if event := self.disk_queue.popleft()():
                self.tell(event)
        elif self.worker is None:
            self.worker = Worker(deque())
            self.tell(events.WorkerStarted())
        elif not self.worker.alive:
            self._lose_worker("the worker crashed")
        elif self.worker.requests:
            self._answer(self.worker.requests.popleft())
        else:
            return self._look_at_local_files()
        return True

    def run(self, seconds=0):
        """Let all that is under way happen, and so much time pass."""
        until = self.now + seconds
        for _ in range(20_000):
            if self.step():
                continue
            self.frame()
            if self.now >= until:
                return
            if self.builds and until - self.now >= 60:
                self.finish_build()
            else:
                self.now = min(self.wake_at, until)
        raise AssertionError("the machine never comes to rest")

    def finish_build(self):
        if self.builds:
            self.engines.add(candidate := self.builds.popleft())
            self.tell(events.Built(candidate, None))

    # What can be seen.

    @property
    def serving(self):
        """The key and the backend of the model in the worker."""
        load = self.worker and self.worker.alive and self.worker.serving
        return (load.candidate.digest, load.candidate.backend) if load else None

    @property
    def problems(self):
        return dict(self.shown.problems.values())

    @property
    def held(self):
        return [model.key for model in (self.record.active, self.record.previous) if model]

    def works(self, key):
        return key not in self.damaged and KINDS[self.kinds[key]][-1][1] == "good"

    # The driver's part.

    def tell(self, event):
        for action in self.machine.handle(event, self.now):
            self._carry_out(action)

    def _carry_out(self, action):
        match action:
            case actions.Load() | actions.Unload() | ipc.Exercise() | actions.RestartWorker():
                self.worker.requests.append(action)
            case actions.Build(candidate):
                self.builds.append(candidate)
            case actions.Cancel(number):
                self.cancelled.add(number)
            case actions.WakeAt(time):
                self.wake_at = time
            case actions.Show():
                self._check_shown(action)
                self.shown = action
            case _:
                work = {
                    actions.ReadRecord: self._read,
                    actions.Save: self._save,
                    actions.Prune: self._prune,
                }.get(type(action), self._prepare)
                self.disk_queue.append(partial(work, action))

    def _look_at_local_files(self):
        state = self.shown.state
        wanted = self.shown.wanted and state and not state["bundle"]
        seen, self.watched = self.watched, self.local if wanted else None
        if self.watched in (None, seen):
            return False
        for settled in (False, True):
            self.tell(events.LocalFilesSeen(self.path, self.local, settled))
        return True

    # The disk.

    def _new_model(self, name, kind):
        key = text_digest(name)
        self.kinds[key], self.names[key] = kind, name
        return key

    def _examine(self, stored):
        key, folder = stored.key, Path("/store", stored.key)
        if key in self.damaged or key not in self.stored or self.disk_fault == "read":
            self.misread |= self.disk_fault == "read"
            return Release(stored, [], folder, stored.name, error="the stored copy is damaged")
        candidates = [
            ipc.Candidate(folder / behaviour, backend, folder, stored.name, key)
            for backend, behaviour in KINDS[self.kinds[key]]
        ]
        answers = folder / "answers" if stored.deployed else None
        return Release(stored, candidates, folder, stored.name, answers)

    def _read(self, action):
        if self.disk_fault == "read":
            return events.ReadFailed("cannot read models.json")
        held = filter(None, [self.record.active, self.record.previous])
        return events.RecordRead(self.record, list(map(self._examine, held)))

    def _save(self, action):
        if self.disk_fault != "write":
            self._check_saved(action.record)
            self.record = Record.model_validate(json.loads(action.record.model_dump_json()))
        if self.disk_fault in ("write", "write late"):
            return events.SaveFailed(action.record, "cannot write models.json")
        return events.Saved(action.record)

    def _prune(self, action):
        assert set(self.held) <= set(action.keep), "a model that the record names was deleted"
        if self.last_worked and self.works(self.last_worked):
            assert self.last_worked in action.keep, "the model last known to work was deleted"
        self.stored &= set(action.keep)
        if self.inferring in self.held:  # it has passed, so it is the one to keep from now on
            self.last_worked = self.inferring
        return events.Pruned()

    def _prepare(self, action):
        if action.id in self.cancelled:
            return None
        match action:
            case actions.Examine(_, stored):
                return events.Prepared(action.id, self._examine(stored))
            case actions.Fetch(_, bundle):
                key, origin = bundle.sha256, {"version": bundle.version}
            case actions.CopyLocal():
                key, origin = self.local, {"source": self.path}
        if self.disk_fault == "read":
            return events.PrepareFailed(action.id, "Input/output error")
        self.stored.add(key)
        self.damaged.discard(key)
        stored = Stored(key=key, contents=key, name=self.names[key], **origin)
        return events.Prepared(action.id, self._examine(stored))

    # The worker.

    def _answer(self, request):
        if isinstance(request, actions.Load):
            self.tell(ipc.Loading(request.id))
        match request:
            case actions.RestartWorker(reason):
                self.restarts[reason] += 1
                assert self.restarts[reason] <= 1 + len(self.orders), (
                    "a healthy worker is restarted"
                )
                self.worker.serving = None
                self._lose_worker(reason)
            case actions.Unload():
                self._count_time()
                self.worker.serving = self.last_worked = self.inferring = None
            case ipc.Exercise():
                self._infer(self.worker.serving)
                self.tell(ipc.Exercised(self.now - 0.01, self.now, id=request.id))
            case actions.Load(_, candidate) if candidate.file.name == "crashes":
                self._lose_worker("the worker crashed")
            case actions.Load() if refusal := self._refusal(request):
                self.tell(ipc.Refused(refusal, str(request.candidate.file), id=request.id))
            case actions.Load(number, candidate):
                deployed = self.names[candidate.digest].startswith("release")
                assert not (deployed and candidate.file.name == "wrong"), "it fails its answers"
                self._count_time()
                self.worker.serving, self.worker.since, self.worker.used = request, self.now, True
                info = ipc.ModelInfo(candidate.name, "1", "detect", candidate.backend)
                self.tell(ipc.Loaded(info, ["person"], 0, id=number))
                self.frame()

    def _refusal(self, load):
        candidate, behaviour = load.candidate, load.candidate.file.name
        if behaviour == "absent":
            return "absent"
        if candidate.digest not in self.stored - self.damaged or behaviour == "broken":
            return "failed"
        if candidate.backend == "tensorrt" and candidate not in self.engines:
            return "not_built"
        if behaviour == "blind" and load.compare:
            return "blind"
        if behaviour == "too large":
            return "needs_restart" if self.worker.used else "failed"
        return "failed" if behaviour == "wrong" and load.known_answers else None

    def _infer(self, load):
        self.inferring = load and load.candidate.digest
        if self.inferring in self.held:
            self.last_worked = self.inferring

    def _count_time(self):
        """The time for which a model has served, over all its files, is what probation is about."""
        if self.serving:
            self.seconds_served[self.serving[0]] += self.now - self.worker.since
            self.worker.since = self.now

    def _end_worker(self):
        self._count_time()
        if self.worker:
            self.worker.alive = False

    def _lose_worker(self, reason, model=None, blame="sole"):
        self._end_worker()
        if (load := self.worker.serving) and blame == "sole":
            self.losses[load.candidate.digest] += 1
        self.worker = self.last_worked = self.inferring = None
        before = str(self.problems)
        self.tell(events.WorkerLost(reason, model, blame))
        set_aside = "keeps failing" in str(self.problems) and "keeps failing" not in before
        if set_aside and load and load.candidate.digest in self.held:
            assert self.losses[load.candidate.digest] >= 3, "a model got another one's strikes"

    # The promises.

    def _check_saved(self, new):
        old = self.record
        order = new.job and self.orders[new.job.serial]
        if order and order.serial != (old.job and old.job.serial):
            self.accepted[order.serial] += 1
            assert self.accepted[order.serial] == 1, "an order was accepted twice"
        assert new.serials.get("key", 0) >= old.serials.get("key", 0), "serials were forgotten"
        if new.active == old.active:
            return
        if any(self.orders[n].action != "install" for n in self.orders if n >= self._unsaved()):
            self.last_worked = None  # going back leaves a model on purpose
        elif new.active.deployed or self._had_a_choice(old):
            self._count_time()
            assert self.seconds_served[new.active.key] >= PROBATION, "it was kept with no probation"

    def _had_a_choice(self, record):
        """Local files skip probation where nothing else could serve."""
        return record.active and self.works(record.active.key) and not (self.losses or self.misread)

    def _unsaved(self):
        """The first serial whose verdict the disk does not hold."""
        job = self.record.job
        return job.serial + job.finished if job else 0

    def _check_shown(self, shown):
        state = shown.state
        if not state or state["state"] not in VERDICTS:
            return
        serial, reason, job = state["serial"], state["reason"] or "", self.record.job
        if "cannot write" in reason:  # the one verdict that the disk cannot hold
            assert state["state"] == "rejected"
            return
        assert self.verdicts.setdefault(serial, state["state"]) == state["state"]
        assert job.serial > serial or (job.serial, job.state) == (serial, state["state"])
        order = self.orders[serial]
        if (job.serial, job.state, order.action) == (serial, "active", "install"):
            assert self.record.bundle == order.bundle.sha256, "a restart would undo the verdict"
        if "went down" in reason:
            assert self.power_cuts[serial] >= 3, "clean reloads were held against the model"
