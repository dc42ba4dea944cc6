"""A week's report by the hour, from simulated devices on a real Mosquitto.

python -m benchmarks.report [DEVICES]

Each device holds a week of quarter hours, for one line and one zone. They share this machine's
cores with the command, so its own CPU time is given too.
"""

import contextlib
import csv
import io
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from agent.demo import DETECTOR
from agent.supervisor.summaries.figures import Figures
from agent.supervisor.summaries.history import History
from agent.supervisor.summaries.recorder import Interval
from benchmarks.fleet import PROCESSES, Fleet
from benchmarks.fleet_devices import allow_many_files, simulate
from tests.support.broker import Broker
from tests.support.daemon import COMMAND

EVERY, WEEK = 900, 7 * 86_400


def event(kind, name, **fields):
    return {"type": kind, "name": name, "label": "person", "track_id": 1, **fields}


def write_week(file):
    """Returns how many people came in."""
    figures = Figures(EVERY, {"lines.exit": EVERY, "zones.queue": EVERY})
    figures.count(event("line_cross", "exit", direction="in"))
    figures.count(event("line_cross", "exit", direction="out"))
    figures.count(event("zone_enter", "queue"))
    figures.count(event("zone_exit", "queue", dwell=84.2, reason="left"))
    end = int(time.time() // 3600 * 3600)
    starts = range(end - WEEK, end, EVERY)
    week = [Interval(str(start), start, start + EVERY, {"door": figures}) for start in starts]
    History(file).add(week, WEEK, None)
    return len(week)


def timed(*arguments):
    started, used = time.monotonic(), resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run([COMMAND, *arguments], capture_output=True, encoding="utf-8-sig")
    print(done.stderr, end="", file=sys.stderr)
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(used[:2])
    return done.stdout, time.monotonic() - started, cpu


def main(size=1000):
    allow_many_files()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        visitors, broker = size * write_week(folder / "summaries.db"), Broker(folder)
        broker.start()
        stack.callback(broker.close)
        settings = {"model": DETECTOR, "mqtt": {"url": broker.url}, "summaries": {"every": EVERY}}
        for part in range(PROCESSES):
            home = folder / f"part-{part}"
            devices = {f"shop-{n:04}": {} for n in range(part, size, PROCESSES)}
            for name in devices:
                (home / name).mkdir(parents=True)
                shutil.copy(folder / "summaries.db", home / name)
            stack.enter_context(simulate(home, devices, **settings))
        Fleet(broker, None, size).wait_until_online()
        _, listing, _ = timed("fleet", "--broker", broker.url)
        text, seconds, cpu = timed("report", "--since", "169h", "--csv", "--broker", broker.url)
    rows = list(csv.DictReader(io.StringIO(text)))
    counted = sum(int(row["in"] or 0) for row in rows)
    print(f"{len(rows):,} rows with {counted:,} of {visitors:,} visitors")
    print(f"{seconds:.1f} s, or {seconds / listing:.1f} x `fleet`; {cpu:.1f} s of CPU in `report`")
    print(f"load {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    return counted != visitors


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
