"""Two boards count one shop truly through a day of faults, and the database outlives a board."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import time
from datetime import datetime
from pathlib import Path

import pytest

from tests.support.cameras import write_video
from tests.support.daemon import COMMAND
from tests.support.models import colour_picture
from tests.support.needs import need_program
from tests.support.outbox import saved_events
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.faults, pytest.mark.timeout(600)]
SITE = {"name": "Köln, Hohe Straße", "empty_at": "04:00"}
# People walk in from the left at both doors, whose lines are drawn in opposite directions.
LINES = {
    "front": {"points": [[0.5, 0], [0.5, 1]], "entrance": "out"},
    "back": {"points": [[0.5, 1], [0.5, 0]], "entrance": "in"},
}


class Shop:
    """Its boards and the desk share a clock, which jumps over the hours in which nobody comes."""

    def __init__(self, folder, broker, make_daemon):
        library, source = folder / "clock.so", Path(__file__).with_name("clock.c")
        subprocess.run([need_program("cc"), "-shared", "-fPIC", "-o", library, source], check=True)
        self.env = {"LD_PRELOAD": str(library), "CLOCK_OFFSET": str(folder / "offset")}
        self.env["CLOCK_IS_SET"] = "1"
        self.folder, self.broker, self.collector = folder, broker, None
        self._films = itertools.count()
        self.boards = {
            name: make_daemon(name, site=SITE, timezone="Europe/Berlin") for name in LINES
        }

    def at(self, moment):
        offset = datetime.fromisoformat(f"2026-10-{moment}").timestamp() - time.time()
        (self.folder / "next").write_text(str(int(offset)))
        (self.folder / "next").replace(self.folder / "offset")

    def start(self, name):
        board = self.boards[name]
        board.configure(sources={"door": board.source(max_fps=1, lines={name: LINES[name]})})
        board.heard.forget()
        board.start(env=self.env).status()

    def walk(self, name, people):
        """A negative number walk out. This returns once the board has counted them."""
        board, film = self.boards[name], self.folder / f"{next(self._films)}.mp4"
        steps = [colour_picture(("red", 3, n)) for n in range(8)][:: 1 if people > 0 else -1]
        pictures = (steps + [colour_picture()] * 8) * abs(people)
        write_video(film, pictures, 2, pixels="yuv444p", preset="ultrafast")
        source = {"url": str(film), "pace": False, "lines": {name: LINES[name]}}
        board.configure(sources={"door": source})
        board.heard.forget()
        board.process.send_signal(signal.SIGHUP)
        if self.broker.process.poll() is None:
            wait_for(lambda: len(board.messages("events/door")) == abs(people))
        else:
            wait_for(lambda: saved_events(board, board.folder) >= abs(people))

    def collect(self):
        command = [
            COMMAND,
            "collect",
            "--db",
            self.folder / "fleet.db",
            "--broker",
            self.broker.url,
        ]
        self.collector = subprocess.Popen(command, env=os.environ | self.env)

    def stop_collecting(self):
        self.collector.terminate()
        assert self.collector.wait(30) == 0


@pytest.fixture
def shop(tmp_path, broker, make_daemon):
    yield (shop := Shop(tmp_path, broker, make_daemon))
    if shop.collector:
        shop.collector.kill()


def test_a_day_at_a_shop_with_two_doors(shop, broker, edge_agent, tmp_path):
    live, stored = ("--broker", broker.url), ("--db", tmp_path / "fleet.db")

    def ask(*words):
        done = edge_agent(*words, "--json", env=shop.env)
        rows = json.loads(done.stdout or "[]")
        return done.returncode, [(r["in"], r["out"], r["occupancy"], r["left_over"]) for r in rows]

    def days(*where):
        return ask("report", "--by", "site", "--since", "yesterday", "--every", "1d", *where)

    shop.at("24T10:00+02:00")
    shop.collect()
    for name in LINES:
        shop.start(name)
    shop.walk("front", 3)
    shop.walk("back", 2)
    shop.boards["front"].stop(signal.SIGKILL)
    shop.start("front")
    shop.at("24T12:00+02:00")
    shop.walk("back", -1)
    assert ask("occupancy", *live) == (0, [(5, 1, 4, None)])

    shop.stop_collecting()
    shop.at("24T15:00+02:00")
    shop.walk("front", 2)
    broker.stop()
    shop.walk("back", 1)
    shop.at("24T16:00+02:00")
    broker.start()
    for board in shop.boards.values():
        wait_for(lambda: not saved_events(board, board.folder))  # noqa: B023
        board.status()
    shop.collect()

    for moment, door, people in [
        ("24T23:50+02:00", "front", -1),
        ("25T02:30+02:00", "back", -2),
        ("25T02:30+01:00", "front", -3),  # The clocks have gone back.
        ("25T09:00+01:00", "back", 1),
    ]:
        shop.at(moment)
        shop.walk(door, people)
    truth = 0, [(8, 2, 6, None), (1, 5, 1, 1)]
    assert days(*live) == truth
    assert ask("occupancy", *live, *stored) == (0, [(1, 0, 1, None)])
    shop.at("25T10:00+01:00")
    wait_for(lambda: days(*stored) == truth, explain=lambda: days(*stored))

    shop.boards["back"].stop(signal.SIGKILL)
    shutil.rmtree(shop.boards["back"].state_dir)
    shop.start("back")
    shop.walk("back", 2)
    assert days(*live)[0] == 1
    assert days(*live, *stored) == (0, [(8, 2, 6, None), (3, 5, 3, 1)])
    shop.stop_collecting()
