"""A real broker and a real daemon in a scratch folder, and readings of their processes."""

import contextlib
import json
import subprocess
import tempfile
import time
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import psutil

from agent.system import memory
from tests.support.broker import Broker
from tests.support.daemon import Daemon

KIT = Path(__file__).resolve().parents[2] / "shared" / "kit"


@contextlib.contextmanager
def rig(**settings):
    """Yields a daemon that has yet to be started, and its broker."""
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Broker(Path(folder))) as broker,
    ):
        broker.start()
        daemon = Daemon(Path(folder), broker, **settings)
        try:
            yield daemon, broker
        finally:
            if daemon.process and daemon.process.poll() is None:
                daemon.stop()


class Reading(NamedTuple):
    """Of a process and its children."""

    at: float
    cpu: float  # seconds
    own_cpu: float  # of the parent alone
    megabytes: float  # PSS
    own_megabytes: float
    descriptors: int
    threads: int

    @classmethod
    def of(cls, process):
        family = [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
        cpu = [sum(member.cpu_times()[:2]) for member in family]
        sizes = [memory.usage(member.pid).pss / 1e6 for member in family]
        descriptors = sum(member.num_fds() for member in family)
        threads = sum(member.num_threads() for member in family)
        return cls(time.time(), sum(cpu), cpu[0], sum(sizes), sizes[0], descriptors, threads)

    def __str__(self):
        return f"{self.megabytes:.1f} MB PSS, {self.descriptors} files, {self.threads} threads"


def private_megabytes(process):
    """Of the supervisor and the worker. PSS moves whenever others map the same libraries."""
    family = [parent := psutil.Process(process.pid), *parent.children()]
    return [(m.memory_info().rss - m.memory_info().shared) / memory.MB for m in family]


def results(listener, since=0, until=float("inf")):
    """What was heard on `detections`, as it came."""
    heard = list(listener.heard)
    return [one for one in heard if "/detections/" in one.topic and since <= one.at <= until]


def delay(heard):
    """Seconds from a frame's capture to its result's arrival."""
    captured = datetime.fromisoformat(json.loads(heard.payload)["ts"].replace("Z", "+00:00"))
    return heard.at - captured.timestamp()


def clip(folder, width, height, rate=10):
    """Thirty seconds of the kit's video, with a visitor in them, as H.264."""
    file = folder / f"{width}x{height}-{rate}.mp4"
    source = ["-ss", "5", "-t", "30", "-i", KIT / "video/visitors.mp4"]
    changes = ["-vf", f"scale={width}:{height},setpts=N/{rate}/TB", "-r", str(rate)]
    subprocess.run(
        ["ffmpeg", "-v", "error", "-y", *source, *changes, "-c:v", "libx264", file], check=True
    )
    return str(file)
