"""Log lines are JSON from either process, and a repeating warning is summarised."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.models import colour_detector


def test_the_workers_first_warning_is_written_as_json(daemon):
    colour_detector(daemon.model, names=None)
    daemon.start().next_result()
    lines = [json.loads(line) for line in daemon.log.splitlines()]
    assert [line["level"] for line in lines if "has no labels" in line["event"]] == ["warning"]


def test_a_repeating_warning_comes_once_and_later_with_its_count():
    code = (
        "from agent.system import log_format, logs; log = logs.log; logs.as_json = True\n"
        "for _ in range(4): log.warning('down')\n"
        "log_format.QUIET_SECONDS = 0; log.warning('down')"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert [json.loads(line).get("repeated") for line in run.stderr.splitlines()] == [None, 3]


@pytest.mark.parametrize("reader", ["gone", "asleep"])
def test_a_log_that_takes_nothing_neither_stops_nor_stalls_the_program(reader):
    code = "from agent.system.logs import log\nfor n in range(300): log.info('x' * 1000, n=n)"
    reading, writing = os.pipe()
    with open(reading, "rb") as pipe, open(writing, "wb") as log:  # noqa: PTH123
        if reader == "gone":
            pipe.close()
        subprocess.run([sys.executable, "-c", code], stderr=log, check=True, timeout=30)


def test_the_next_line_says_how_many_were_lost():
    code = (
        "import os; from agent.system import logs; log = logs.log; logs.as_json = True\n"
        "good = os.dup(2); os.dup2(os.open('/dev/full', os.O_WRONLY), 2)\n"
        "log.info('a'); log.info('b'); os.dup2(good, 2); log.info('c'); log.info('d')"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert [json.loads(line).get("lines_lost") for line in run.stderr.splitlines()] == [2, None]
