"""Changing settings from afar: the gap in another camera's results, and the time for a fleet.

python -m benchmarks.settings gap
python -m benchmarks.settings fleet [DEVICES]
"""

import itertools
import json
import math
import os
import sys
import time
from collections import Counter

import psutil

from agent.demo import DETECTOR
from agent.demo.scene import Scene
from benchmarks.fleet import PROBATION, PROCESSES, STAGES, Fleet, set_up
from benchmarks.fleet_devices import simulate
from tests.support.cameras import RtspCamera, write_video
from tests.support.daemon import Daemon
from tests.support.waiting import wait_for

GAP_SECONDS, FLEET_SECONDS = 0.5, 60  # the targets


def change(fleet, *settings):
    flags = "--group", "gates", "--key", fleet.key, "--stages", STAGES
    status, verdicts, seconds = fleet.run("config", "set", *settings, *flags)
    return status, Counter(verdict["state"] for verdict in verdicts), seconds


def gap(stack, folder, broker, updates):
    """Two real daemons, each with a looping clip, whose line is moved, and an RTSP camera."""
    still, walk = folder / "still.mp4", folder / "walk.mp4"
    street = Scene(objects=24)
    street.write_video(walk, 10)
    write_video(still, [street.picture(5)] * 300, preset="ultrafast", tune="zerolatency", g="10")
    camera = stack.enter_context(RtspCamera(folder)).start(video=still)
    daemons = []
    for name in "ab":
        (folder / name).mkdir()
        daemon = Daemon(
            folder / name, broker, name, group="gates", updates=updates, model=str(DETECTOR)
        )
        line = {"exit": {"points": [[0.5, 0], [0.5, 1]]}}
        door = {"url": str(walk), "loop": True, "lines": line}
        daemon.configure(sources={"door": door, "yard": camera.url})
        stack.callback(daemon.start().process.kill)
        daemons.append(daemon)

    def crossings(daemon):
        totals = daemon.now("counts/door")["lines"]["exit"]
        return sum(sum(way.values()) for way in totals.values())

    wait_for(lambda: all(map(crossings, daemons)), 120)
    log = folder / f"camera-{camera.port}.log"
    quiet = time.time()
    time.sleep(10)
    before, sessions = [crossings(d) for d in daemons], log.read_text().count("is reading")
    started = time.time()
    status, verdicts, _ = change(
        Fleet(broker, folder / "fleet.key", 2), "sources.door.lines.exit.points=[[0.6,0],[0.6,1]]"
    )
    done = [crossings(daemon) for daemon in daemons]
    wait_for(lambda: all(crossings(d) > n for d, n in zip(daemons, done, strict=True)), 60)

    def heard(daemon, since, until):
        topic = daemon.topic("detections/yard")
        return [h for h in list(daemon.heard.heard) if h.topic == topic and since < h.at < until]

    def longest(since, until):
        times = ([each.at for each in heard(daemon, since, until)] for daemon in daemons)
        return max(b - a for each in times for a, b in itertools.pairwise(each))

    def tracks(daemon, since, until):
        results = (json.loads(each.payload) for each in heard(daemon, since, until))
        return {found.get("track_id") for each in results for found in each["detections"]} - {None}

    ids = [(tracks(d, started - 2, started), tracks(d, time.time() - 2, math.inf)) for d in daemons]
    kept = all(earlier and earlier == later for earlier, later in ids)
    during, usual = longest(started, time.time()), longest(quiet, started)
    reconnections = log.read_text().count("is reading") - sessions
    carried_on = all(a <= b for a, b in zip(before, done, strict=True))
    met = status == 0 and during <= GAP_SECONDS and not reconnections and carried_on
    return met and kept, (
        f"{dict(verdicts)}; the other camera's longest gap was {during:.2f} s, against "
        f"{usual:.2f} s beforehand; {reconnections} new RTSP sessions; track ids kept: {kept}; "
        f"crossings {before}, then {done}, then {[crossings(d) for d in daemons]}"
    )


def cpu_seconds():
    """Of the commands that have ended, and of the processes that still run."""
    running = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())
    return sum(os.times()[2:4]), running


def fleet(stack, folder, broker, updates, size=1000):
    settings = {"group": "gates", "model": DETECTOR, "mqtt": {"url": broker.url}}
    for part in range(PROCESSES):
        devices = {f"gate-{n:04}": {} for n in range(part, size, PROCESSES)}
        stack.enter_context(simulate(folder / f"part-{part}", devices, **settings, updates=updates))
    (devices := Fleet(broker, folder / "fleet.key", size)).wait_until_online()
    listing = devices.run("fleet")[2]
    before = cpu_seconds()
    runs = [change(devices, f"detect.conf={conf}") for conf in (0.4, 0.5)]
    command, others = ((now - then) / 2 for then, now in zip(before, cpu_seconds(), strict=True))
    slowest = max(seconds for *_, seconds in runs)
    return all(run[:2] == (0, {"active": size}) for run in runs) and slowest <= FLEET_SECONDS, (
        "; ".join(f"{dict(verdicts)} in {seconds:.0f} s" for _, verdicts, seconds in runs)
        + f"; the slower is {slowest / listing:.1f} times the {listing:.1f} s of `fleet`"
        + f"; each took {command:.1f} s of CPU, and {others:.1f} s in the devices and the broker"
    )


def main(name, *size):
    with set_up() as (stack, folder, broker):
        keys = [str(folder / "fleet.pub")]
        updates = {"trusted_keys": keys, "probation": PROBATION, "settings": True}
        measure = {"gap": gap, "fleet": fleet}[name]
        met, figures = measure(stack, folder, broker, updates, *map(int, size))
    load = f"load {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores"
    print(f"{'met' if met else 'MISSED'}: {figures} [{load}]")
    return not met


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
