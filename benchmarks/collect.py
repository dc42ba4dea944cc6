"""What `collect` costs, and how fast its database answers.

python -m benchmarks.collect year [SITES]   a year's daily report; each site has two boards
python -m benchmarks.collect load [DEVICES]   the CPU time of `collect`, with and without --notify

In `load`, one client speaks for all the devices, on a real Mosquitto.
"""

import contextlib
import csv
import io
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from agent.fleet.collect.collector import stored_summary
from agent.fleet.report.database import Changes, Database, Place
from agent.protocol.messages import timestamp
from agent.supervisor.summaries.figures import Figures
from benchmarks.report import event, timed
from tests.fleet.boards import status, telemetry
from tests.support.broker import Broker
from tests.support.daemon import COMMAND
from tests.support.waiting import free_port, wait_for

EVERY, DAYS = 900, 365
SECONDS = 60  # In this time each device sends a summary, which is 15 times as often as by default.
TELEMETRY, COUNTS = 2, 6  # messages from each device in that time


def site(name):
    entrances = {"door": {"front": "in"}}
    return {"name": name, "empty_at": "04:00", "timezone": "Europe/Berlin", "entrances": entrances}


def summary(start, length=EVERY):
    figures = Figures(length, {"lines.front": length, "zones.queue": length})
    for direction in ("in", "out"):
        figures.count(event("line_cross", "front", direction=direction), "in")
    figures.count(event("zone_exit", "queue", dwell=84.2, reason="left"))
    times = {"start": timestamp(start), "end": timestamp(start + length)}
    return {"id": f"{start:012x}-door", "source": "door", **times, **figures.fields(length)}


def write_year(file, sites):
    """One board's year is written as `collect` writes it, and the others are copies of it."""
    end = int(time.time()) // EVERY * EVERY
    starts = range(end - (DAYS + 3) * 86_400, end, EVERY)
    heard = [stored_summary("0-0", json.dumps(summary(start)).encode()) for start in starts]
    shops = [Place(None, site(f"Shop {n}"), end) for n in range(sites)]
    places = {f"{n}-{door}": shop for n, shop in enumerate(shops) for door in (0, 1)}
    Database(file, writes=True).write(Changes(places, heard=heard))
    copies = {"summaries": 'id, source, start, "end"', "totals": 'start, source, "end", last_end'}
    with contextlib.closing(sqlite3.connect(file)) as db, db:
        for table, columns in copies.items():
            db.execute(f"CREATE TEMP TABLE one_{table} AS SELECT {columns}, figures FROM {table}")
            query = f"INSERT INTO {table} SELECT ?, * FROM one_{table}"
            db.executemany(query, zip(list(places)[1:]))
    return len(heard) * len(places)


def year(folder, sites=60):
    count = write_year(file := folder / "fleet.db", sites)
    print(f"{count:,} summaries in {file.stat().st_size / 1e6:,.0f} MB")
    _, _, idle = timed("report", "--db", file, "--by", "site", "--since", "1h")
    for by in ("site", "device"):
        span = "--since", f"{DAYS}d", "--until", "today", "--every", "1d", "--tz", "Europe/Berlin"
        text, seconds, cpu = timed("report", "--db", file, "--by", by, *span, "--csv")
        rows = list(csv.DictReader(io.StringIO(text)))
        visitors = sum(int(row["in"] or 0) for row in rows)
        assert visitors == 2 * sites * DAYS * 96
        print(f"by {by}: {len(rows):,} rows in {seconds:.1f} s, with {cpu:.1f} s of CPU", end="")
        print(f", which is {cpu / idle:.1f} x that of an hour's report")


class Devices:
    def __init__(self, broker, size):
        self.names = [f"shop-{n:04}" for n in range(size)]
        self.client = broker.listen("edge/+/cmd/+").client
        self.client.message_callback_add("edge/+/cmd/+", self._answer)
        for name in self.names:
            self.say(name, "status", status(site=site(name)), retain=True)

    def say(self, name, kind, message, retain=False):
        self.client.publish(f"edge/{name}/{kind}", json.dumps(message), retain=retain)

    def speak(self):
        started, figures = time.monotonic(), summary(int(time.time()), SECONDS)
        counts = {"source": "door", "lines": figures["lines"], "alerts": {"queue": []}}
        chatter = ("telemetry", telemetry(), TELEMETRY), ("counts/door", counts, COUNTS)
        for number, name in enumerate(self.names):
            time.sleep(max(started + SECONDS * number / len(self.names) - time.monotonic(), 0))
            self.say(name, "summaries/door", figures)
            for kind, message, times in chatter:
                for turn in range(times):
                    self.say(self.names[number - turn], kind, message)

    def _answer(self, client, _, message):
        request, name = json.loads(message.payload), message.topic.split("/")[1]
        reply = {"ok": True, "tag": request["tag"], "items": [summary(1_800_000_000)]}
        self.say(name, f"reply/{request['id']}", reply)


def load(folder, size=1000):
    (broker := Broker(folder)).start()
    with contextlib.closing(broker):
        devices = Devices(broker, size)
        for flags in ([], ["--notify", f"json://127.0.0.1:{free_port()}"]):
            measure(devices, broker, Database(folder / f"{len(flags)}.db", writes=True).file, flags)


def measure(devices, broker, file, flags):
    def stored():
        with contextlib.closing(sqlite3.connect(file, 60)) as db:
            time.sleep(0.5)
            return db.execute("SELECT count(*) FROM summaries").fetchone()[0]

    size = len(devices.names)
    process = subprocess.Popen([COMMAND, "collect", "--db", file, "--broker", broker.url, *flags])
    try:
        watched = psutil.Process(process.pid)
        wait_for(lambda: stored() == size, 600)
        first, started = sum(watched.cpu_times()[:2]), time.monotonic()
        devices.speak()
        seconds = time.monotonic() - started
        wait_for(lambda: stored() == 2 * size)
        share = (sum(watched.cpu_times()[:2]) - first) / seconds
        print(f"{' '.join(['collect', *flags[:1]])}: {share:.1%} of a core", end="; ")
        print(f"{watched.memory_info().rss / 1e6:.0f} MB; {first:.1f} s to start and ask them all")
    finally:
        process.terminate()
        process.wait()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        {"year": year, "load": load}[sys.argv[1]](Path(scratch), *map(int, sys.argv[2:]))
    print(f"load {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
