"""On a terminal the demo waits for Ctrl-C. Off one it ends by itself, and says so."""

import os
import pty
import re
import signal
import subprocess
import threading
import time
import urllib.request

import pytest

from agent.cli.demo import STREET_SECONDS
from tests.support.daemon import COMMAND
from tests.support.waiting import wait_for

pytestmark = pytest.mark.operator


def copy_lines(descriptor, lines):
    with os.fdopen(descriptor) as screen, pytest.raises(OSError):  # a terminal ends with EIO
        for line in screen:
            lines.append(line.strip())


def test_it_waits_on_a_terminal_while_off_one_it_ends(edge_agent):
    screen, terminal = pty.openpty()
    lines = []
    threading.Thread(target=copy_lines, args=(screen, lines), daemon=True).start()
    with subprocess.Popen([COMMAND, "demo"], stdin=terminal, stdout=terminal) as demo:
        os.close(terminal)
        try:
            wait_for(lambda: any("online" in line for line in lines), explain=lambda: lines)
            started = time.monotonic()
            piped = edge_agent("demo")
            assert piped.returncode == 0, piped.stderr
            assert f"Off a terminal, the demo ends after {STREET_SECONDS} s" in piped.stdout
            assert time.monotonic() - started > STREET_SECONDS

            wait_for(lambda: "Ctrl-C" in lines[-2], explain=lambda: lines)
            with urllib.request.urlopen(lines[-1].removeprefix("Dashboard: ")) as page:
                assert page.status == 200
            shown = "\n".join(lines)
            assert re.search(r"settings/state +active", shown)
            assert re.search(r"route eastbound: \w+ #\d+ at \d\d km/h", shown)
            assert re.search(r"summaries/camera .* observed; middle: \d+ in", shown)
            assert re.search(r"High Street +(car|bus) .* \d+ +\d+ +\d+", shown)
        finally:
            demo.send_signal(signal.SIGINT)
    assert demo.returncode == 0
