"""Whether anything grows: over a million frames, and over half an hour of random faults.

python -m benchmarks.soak [frames] [faults]
"""

import random
import signal
import statistics
import sys
import time

from benchmarks.rig import Reading, private_megabytes, rig
from tests.support.cameras import RtspCamera
from tests.support.orders import Operator
from tests.support.waiting import RECOVERY
from tests.support.walks import walking

FRAMES, WARM_UP_FRAMES, MAX_GROWTH = 1_000_000, 100_000, 1.0  # megabytes
FAULT_SECONDS = 1800


def _medians(rows):
    return [statistics.median(column) for column in zip(*rows, strict=True)]


def frames():
    with rig() as (daemon, _):
        # An event costs a write to the disk, so only the paced source has a zone and a line.
        counted = walking(daemon.folder, loop=True, pace=True)
        fast = walking(daemon.folder, walks=50, loop=True, publish="always", zones={}, lines={})
        daemon.configure(sources={"fast": fast, "counted": counted})
        daemon.heard.client.unsubscribe(daemon.topic("#"))
        daemon.heard.client.subscribe(daemon.topic("telemetry"))
        daemon.start()
        sizes, done, began = [], 0, time.time()
        while done < FRAMES + WARM_UP_FRAMES:
            daemon.heard.forget()
            report = daemon.wait("telemetry")
            if (done := report["sources"]["fast"]["frames"]) >= WARM_UP_FRAMES:
                sizes.append(private_megabytes(daemon.process))
        first, last = _medians(sizes[:15]), _medians(sizes[-15:])
        print(f"{done:,} frames in {time.time() - began:.0f} s")
        for column, name in enumerate(["supervisor", "worker"]):
            course = " ".join(f"{row[column]:.2f}" for row in sizes[:: len(sizes) // 10])
            print(f"{name}: {first[column]:.2f} MB, then {last[column]:.2f} MB, by way of {course}")
        return sum(last) - sum(first) < MAX_GROWTH and report["restarts"] == 0


def faults():
    chance = random.Random(0)
    with rig() as (daemon, broker), RtspCamera(daemon.folder) as camera:
        operator = Operator(daemon)
        sources = {"rtsp": camera.start().url, "walk": walking(daemon.folder, loop=True, pace=True)}
        daemon.configure(sources=sources, mqtt={"url": broker.url, "keepalive": 5})
        bundles = [operator.pack(name) for name in "abc"]

        def freeze_broker(number):
            return lambda: broker.process.send_signal(number)

        def nothing():
            pass

        menu = {
            "broker gone": (broker.stop, broker.start),
            "broker frozen": (freeze_broker(signal.SIGSTOP), freeze_broker(signal.SIGCONT)),
            "camera gone": (camera.kill, camera.start),
            "camera frozen": (camera.freeze, camera.start),
            "worker killed": (lambda: daemon.worker().kill(), nothing),
            "worker stopped": (lambda: daemon.worker().suspend(), nothing),
            "new model": (lambda: operator.install(chance.choice(bundles)), nothing),
        }
        daemon.start().status()
        readings, ends, slowest = [], time.time() + FAULT_SECONDS, 0
        while time.time() < ends:
            begin, end = menu[chance.choice(list(menu))]
            begin()
            time.sleep(chance.uniform(0, 12))
            end()
            ended = time.time()
            daemon.heard.close()
            daemon.heard = broker.listen()
            daemon.wait("telemetry", lambda t: all(s["fps"] for s in t["sources"].values()))
            daemon.status()
            slowest = max(slowest, time.time() - ended)
            reading = Reading.of(daemon.process)
            readings.append(
                (*private_megabytes(daemon.process), reading.descriptors, reading.threads)
            )
    quarter = len(readings) // 4
    early, late = _medians(readings[quarter : 2 * quarter]), _medians(readings[-quarter:])
    print(f"{len(readings)} faults; the slowest recovery took {slowest:.1f} s of {RECOVERY} s")
    for name, a, b in zip(
        ["supervisor, MB", "worker, MB", "descriptors", "threads"], early, late, strict=True
    ):
        print(f"{name}: {a:.1f} in the second quarter, {b:.1f} in the last")
    return all(b - a <= slack for a, b, slack in zip(early, late, [1, 5, 1, 1], strict=True))


if __name__ == "__main__":
    flat = [globals()[name]() for name in sys.argv[1:] or ["frames", "faults"]]
    sys.exit(0 if all(flat) else "something grew")
