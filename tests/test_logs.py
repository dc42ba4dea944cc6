"""Log lines are JSON from either process, and a repeating warning is summarised."""

import json
import subprocess
import sys

from tests.support.models import colour_detector


def test_the_workers_first_warning_is_written_as_json(daemon):
    colour_detector(daemon.model, names=None)
    daemon.start().next_result()
    lines = [json.loads(line) for line in daemon.log.splitlines()]
    assert [line["level"] for line in lines if "has no labels" in line["event"]] == ["warning"]


def test_a_repeating_warning_comes_once_and_later_with_its_count():
    code = (
        "from agent import log_format, logs; from agent.logs import log; logs.as_json = True\n"
        "for _ in range(4): log.warning('down')\n"
        "log_format.QUIET_SECONDS = 0; log.warning('down')"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert [json.loads(line).get("repeated") for line in run.stderr.splitlines()] == [None, 3]
