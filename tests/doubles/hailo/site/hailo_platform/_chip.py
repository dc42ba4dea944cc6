"""The simulated chip: its faults, its one queue of work, and the handles that are out."""

import collections
import contextlib
import fcntl
import json
import os
import signal
import struct
import threading
import time
import weakref
from pathlib import Path

FOLDER = Path(os.environ["HAILO_DOUBLE"])
BOARD = json.loads((FOLDER / "board.json").read_text())
RELEASE = tuple(map(int, BOARD["version"].split(".")))
LINE = RELEASE[0]
DEVICE_ID = "0001:01:00.0"
RUNS = {"hailo8": ("hailo8", "hailo8l"), "hailo8l": ("hailo8l",), "hailo10h": ("hailo10h",)}

live = {
    kind: weakref.WeakSet() for kind in ("vdevices", "devices", "models", "configured", "bindings")
}
deadlocks = []  # the calls that would have stalled a real chip


def fault(model=None):
    try:
        kind, _, victim = (FOLDER / "fault").read_text().strip().partition(":")
    except FileNotFoundError:
        return ""
    return kind if victim in ("", model) else ""


def claim(shared):
    """A file whose lock keeps other processes off the chip, or None if one of them has it."""
    file = (FOLDER / "board.json").open()
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return file.close()
    return file


def remote_call(name):
    """Whether it is answered. A 10H's calls hold the GIL, which a frame's callback needs first."""
    if LINE == 5 and any(pipeline.in_flight for pipeline in list(live["configured"])):
        deadlocks.append(name)
        return False
    return True


def segfault():
    os.kill(os.getpid(), signal.SIGSEGV)
    time.sleep(60)


class Scheduler:
    """Runs one job at a time. A model keeps the chip for a batch, and then the next has it."""

    def __init__(self):
        self.history = collections.deque(maxlen=100)  # the name of each job's model
        self._changed = threading.Condition()
        self._ring, self._burst, self._busy = [], 0, False

    @contextlib.contextmanager
    def turn(self, pipeline):
        with self._changed:
            if pipeline not in self._ring:
                self._ring.append(pipeline)
            self._changed.wait_for(lambda: not self._busy and self._ring[0] is pipeline)
            self._busy = True
            self.history.append(pipeline.name)
        try:
            while fault() == "busy":
                time.sleep(0.005)
            yield
        finally:
            with self._changed:
                self._busy, self._burst = False, self._burst + 1
                # With no batch size, it goes on for as long as it has frames.
                if pipeline.in_flight == 1 or self._burst == pipeline.batch_size:
                    self._ring.pop(0)
                    self._burst = 0
                self._changed.notify_all()

    def leave(self, pipeline):
        with self._changed:
            if pipeline in self._ring:
                self._ring.remove(pipeline)
                self._changed.notify_all()

    def waiting(self):
        return len(self._ring)


class Timeline:
    """Books jobs of a set length back to back, so that a busy host does not slow the chip."""

    def __init__(self):
        self._lock = threading.Lock()
        self._jobs, self._busy, self._first, self._free = 0, 0.0, 0.0, 0.0
        self._report = None

    def book(self, seconds):
        """Return the time at which a job submitted now ends."""
        with self._lock:
            now = time.monotonic()
            self._first = self._first or now
            self._free = max(now, self._free) + seconds
            self._jobs += 1
            self._busy += seconds
            self._report = self._report or os.open(FOLDER / "usage", os.O_WRONLY | os.O_CREAT)
            usage = struct.pack("qdd", self._jobs, self._busy, self._free - self._first)
            os.pwrite(self._report, usage, 0)
            return self._free


scheduler, timeline = Scheduler(), Timeline()
