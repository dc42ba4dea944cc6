"""A simulated fleet on a real Mosquitto: its table and page, two rollouts, a broker restart.

python -m benchmarks.fleet [DEVICES]
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from datetime import datetime
from pathlib import Path

from playwright.sync_api import sync_playwright

from agent.demo import DETECTOR
from benchmarks.fleet_devices import allow_many_files, simulate
from tests.support.broker import Broker
from tests.support.daemon import COMMAND
from tests.support.needs import need_program
from tests.support.waiting import wait_for

PROCESSES = 2
PROBATION = 2
STAGES = "1,10%,100%"
LIST_SECONDS, RETURN_SECONDS = 5, 60  # the targets
PATIENCE = 600
KEY_MILLISECONDS = 200  # what Core Web Vitals calls a good response
TYPING = """async () => {
    const search = document.getElementById("search"), spent = [];
    for (const text of "gate-0123 gate-012 gate-01 gate-0 gate- ".repeat(4).split(" ")) {
        const started = performance.now();
        search.value = text;
        search.dispatchEvent(new Event("input", { bubbles: true }));
        await new Promise((painted) => requestAnimationFrame(() => setTimeout(painted)));
        spent.push(performance.now() - started);
    }
    return spent.sort((a, b) => a - b);
}"""


class Fleet:
    def __init__(self, broker, key, size):
        self.broker, self.key, self.size = broker, key, size

    def run(self, *arguments):
        """The command's exit status, its JSON, and how long it took from start to end."""
        started = time.monotonic()
        command = [COMMAND, *arguments, "--broker", self.broker.url, "--json"]
        done = subprocess.run(command, capture_output=True, text=True)
        if not done.stdout:
            sys.exit(done.stderr)
        return done.returncode, json.loads(done.stdout), time.monotonic() - started

    def roll_out(self, version):
        flags = ["--group", "gates", "--key", self.key, "--stages", STAGES, "--version", version]
        return self.run("deploy", DETECTOR, *flags)

    def versions(self):
        return Counter(row["model"] and row["model"]["version"] for row in self.run("fleet")[1])

    def wait_until_online(self):
        def online():
            time.sleep(2)
            return sum(row["state"] == "online" for row in self.run("fleet")[1]) == self.size

        wait_for(online, PATIENCE)


def listing(fleet):
    runs = []
    for _ in range(5):
        time.sleep(2)  # a device would answer with its last sample
        runs.append(fleet.run("fleet"))
    seconds = sorted(seconds for _, _, seconds in runs)
    whole = min(sum(row["memory_bytes"] is not None for row in rows) for _, rows, _ in runs)
    return (
        whole == fleet.size and seconds[-1] <= LIST_SECONDS,
        f"{whole} with telemetry in {seconds[2]:.1f} s (median of 5; slowest {seconds[-1]:.1f} s)",
    )


def dashboard(fleet):
    command = [COMMAND, "dashboard", "--broker", fleet.broker.url, "--port", "0"]
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        stack.callback(server.terminate)
        chromium = stack.enter_context(sync_playwright()).chromium
        page = chromium.launch(executable_path=need_program("chromium")).new_page()
        page.goto(server.stdout.readline().strip())
        page.get_by_text(f"{fleet.size:,} devices").wait_for()
        time.sleep(10)  # until the answers to its first pings are in
        spent = page.evaluate(TYPING)
    median = spent[len(spent) // 2]
    return (
        median <= KEY_MILLISECONDS,
        f"a key in the search is painted in {median:.0f} ms (median; slowest {spent[-1]:.0f} ms)",
    )


def good_rollout(fleet):
    status, verdicts, seconds = fleet.roll_out("good")
    versions = fleet.versions()
    return (
        status == 0 and versions == {"good": fleet.size},
        f"{_tally(verdicts)} in {seconds:.0f} s; serving {dict(versions)}",
    )


def bad_rollout(fleet):
    orders = fleet.broker.listen("edge/+/model/desired")
    status, verdicts, seconds = fleet.roll_out("bad")
    reached = len({heard.topic for heard in orders.heard if not heard.retained})
    orders.close()
    versions = fleet.versions()
    return (
        status == 1 and reached == 1 and versions == {"good": fleet.size},
        f"{reached} was sent it; {_tally(verdicts)} in {seconds:.0f} s; serving {dict(versions)}",
    )


def restart(fleet):
    """The broker keeps nothing. A device's first status on its return says when that was."""
    fleet.broker.restart("max_queued_messages 0")  # or it cuts short what our listener is sent
    restarted = time.time()
    statuses = fleet.broker.listen("edge/+/status")
    wait_for(lambda: len({heard.topic for heard in list(statuses.heard)}) == fleet.size, PATIENCE)
    first = {s["device"]: s["ts"] for s in reversed(statuses.messages("edge/+/status"))}
    moments = (datetime.fromisoformat(ts.replace("Z", "+00:00")) for ts in first.values())
    delays = [moment.timestamp() - restarted for moment in moments]
    peak = max(sum(start <= delay < start + 1 for delay in delays) for start in delays)
    return (
        max(delays) <= RETURN_SECONDS and peak <= fleet.size / 3,
        f"all back in {max(delays):.1f} s; at most {peak} in any one second",
    )


def _tally(verdicts):
    return ", ".join(f"{n} {state}" for state, n in Counter(v["state"] for v in verdicts).items())


@contextlib.contextmanager
def set_up():
    """An exit stack, a folder that holds the pair of keys `fleet`, and a running broker."""
    allow_many_files()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it tidies up
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        keygen = [COMMAND, "model", "keygen", "-W", folder / "fleet"]
        subprocess.run(keygen, check=True, capture_output=True)
        broker = Broker(folder)
        broker.start()
        stack.callback(broker.close)
        yield stack, folder, broker


def main(size=1000):
    with set_up() as (stack, folder, broker):
        settings = {
            "group": "gates",
            "model": DETECTOR,
            "mqtt": {"url": broker.url},
            "updates": {"trusted_keys": [folder / "fleet.pub"], "probation": PROBATION},
        }
        for part in range(PROCESSES):
            devices = {
                f"gate-{n:04}": {"crashes_on": ["bad"]} for n in range(part, size, PROCESSES)
            }
            stack.enter_context(simulate(folder / f"part-{part}", devices, **settings))
        fleet, missed = Fleet(broker, folder / "fleet.key", size), False
        fleet.wait_until_online()
        for step in (listing, dashboard, good_rollout, bad_rollout, restart):
            met, figures = step(fleet)
            missed |= not met
            load = f"load {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores"
            print(
                f"{step.__name__:13} {'met' if met else 'MISSED':7}{figures} [{load}]", flush=True
            )
    return missed


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
