"""The most cameras that one box counts rightly: this tree, the last release and Ultralytics.

python -m benchmarks.doors [ours=N] [release=N] [ultralytics=N] [--once] [--empty] [--seed S]

Each search starts at N cameras. One run takes about 110 s, and has one crossing at each door.
"""

import argparse
import contextlib
import json
import os
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

from agent.config.settings import MAX_SOURCES
from benchmarks.door_cameras import CYCLE, RATE, Doors
from benchmarks.rig import Reading, rig
from benchmarks.trials import DETECTOR
from tests.runtimes import workshop
from tests.support.daemon import COMMAND
from tests.support.releases import RELEASES, Release
from tests.support.waiting import wait_for

STARTS = {"ours": 48, "release": 17, "ultralytics": 4}
STEP = 1.15  # from one number of cameras to the next
ENOUGH = 0.95  # of the crossings
LINES = {"exit": {"points": [[0.7, 0], [0.7, 1]], "classes": ["person"]}}
SETTLING, EMPTY_SECONDS = 6, 30  # seconds
EARLY, LATE = 2, 7  # seconds by which an event may miss its crossing


class Run(NamedTuple):
    cameras: int
    counted: int
    true: int
    invented: int
    starved: int  # cameras that said so at some time
    cores: float
    megabytes: float

    @property
    def is_right(self):
        return self.counted >= ENOUGH * self.true and not self.invented


@contextlib.contextmanager
def edge_agent(command, env, urls):
    """Every setting but the line is the default."""
    sources = {f"door{n}": {"url": url, "lines": LINES} for n, url in enumerate(urls)}
    with rig(model=str(DETECTOR), sources=sources, telemetry={}) as (daemon, _):
        daemon.start(command=[command], env=env)

        def is_ready(status):
            return status["model"] and {s["state"] for s in status["sources"].values()} == {"up"}

        daemon.wait("status", is_ready, timeout=300)
        yield daemon.process, daemon.heard


@contextlib.contextmanager
def ultralytics(urls):
    with rig() as (daemon, broker):
        script = Path(__file__).with_name("peer_doors.py")
        command = [workshop.venv("peer") / "python", script, DETECTOR, str(broker.port), *urls]
        env = workshop.user_env(workshop.QUIET)
        env["OPENCV_FFMPEG_CAPTURE_OPTIONS"] = "rtsp_transport;tcp"
        with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL) as process:
            try:
                wait_for(
                    lambda: (
                        process.poll() is not None or len(daemon.messages("counts/+")) == len(urls)
                    ),
                    300,
                )
                assert process.returncode is None, "Ultralytics has stopped"
                yield process, daemon.heard
            finally:
                process.kill()


def measure(contestant, cameras, seed, busy):
    with Doors(cameras, seed, busy) as doors, contestant(doors.urls) as (process, listener):
        doors.restart()
        time.sleep(SETTLING)
        before = Reading.of(process)
        time.sleep(EARLY + CYCLE / RATE + LATE if busy else EMPTY_SECONDS)
        after = Reading.of(process)
    heard = [each for each in listener.heard if before.at <= each.at <= after.at]
    counted = true = invented = 0
    for door in range(cameras):
        events = [each for each in heard if each.topic.endswith(f"/events/door{door}")]
        for crossing in doors.crossings(door, after.at + EARLY) if busy else ():
            match = next((each for each in events if is_report_of(crossing, each)), None)
            events = [each for each in events if each is not match]
            if 0 <= crossing - before.at - EARLY < CYCLE / RATE:
                true, counted = true + 1, counted + bool(match)
        invented += len(events)
    statuses = [json.loads(each.payload) for each in heard if each.topic.endswith("/status")]
    starved = {p["source"] for s in statuses for p in s["problems"] if "starved" in p["code"]}
    cores = (after.cpu - before.cpu) / (after.at - before.at)
    return Run(cameras, counted, true, invented, len(starved), cores, after.megabytes)


def is_report_of(crossing, event):
    is_out = json.loads(event.payload)["direction"] == "out"
    return is_out and -EARLY <= event.at - crossing <= LATE


def search(run, cameras):
    """Step up while it counts rightly, or down until it does."""
    rising = run(cameras).is_right
    while rising and cameras < MAX_SOURCES:
        more = min(max(cameras + 1, round(cameras * STEP)), MAX_SOURCES)
        if not run(more).is_right:
            break
        cameras = more
    while not rising and (cameras := min(cameras - 1, round(cameras / STEP))):
        if run(cameras).is_right:
            break
    return cameras


def compare(starts, options, folder):
    contestants = {"ours": partial(edge_agent, COMMAND, {}), "ultralytics": ultralytics}
    if "release" in starts:
        command = Release.install(RELEASES[-1], folder).command
        contestants["release"] = partial(edge_agent, command, {"PYTHONPATH": ""})

    def run(name, cameras):
        result = measure(contestants[name], cameras, options.seed, busy=not options.empty)
        row = "{} | {} of {} | {} | {} | {:.3f} | {:.0f}".format(*result)
        print(f"| {name} | {row} |", flush=True)
        return result

    print("| | Cameras | Counted | Invented | Starved | Cores | Memory, MB |")
    print("|---|---|---|---|---|---|---|")
    if options.once or options.empty:
        for name, cameras in starts.items():
            run(name, cameras)
    else:
        most = {name: search(partial(run, name), cameras) for name, cameras in starts.items()}
        print(f"\nThe most cameras: {most}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("starts", nargs="*", metavar="NAME=N")
    parser.add_argument("--once", action="store_true", help="run at N cameras, with no search")
    parser.add_argument("--empty", action="store_true", help="the same, with nobody at the doors")
    parser.add_argument("--seed", type=int, default=0, help="of the doors' offsets")
    options = parser.parse_args()
    given = {name: int(number) for name, number in (each.split("=") for each in options.starts)}
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as scratch:
        compare(given or STARTS, options, Path(scratch))
