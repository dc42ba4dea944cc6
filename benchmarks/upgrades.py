"""What an upgrade costs: the gaps in results, and the launcher's time and memory.

python -m benchmarks.upgrades [gap] [launcher]
"""

import subprocess
import sys
import time
from itertools import pairwise
from statistics import median

import psutil

from benchmarks.rig import KIT, results, rig
from tests.support.upgrades import Upgrader

VIDEO = {"url": str(KIT / "video/visitors.mp4"), "publish": "always", "loop": True, "max_fps": 5}
# It measures up to the point where the chosen release would begin.
TIMING = """
import time
started = time.process_time()
import agent.cli
from agent.upgrades import launcher
launcher.enter = lambda folder: print(time.process_time() - started)
agent.cli.main()
"""


def gap():
    with rig(model=str(KIT / "models/yolov8n"), sources={"cam": VIDEO}) as (daemon, _):
        upgrader = Upgrader(daemon, probation=10)
        upgrader.stock(content := upgrader.good(whole=True))
        started = time.time()
        daemon.start().next_result()
        start = time.time() - started
        upgrader.reached(sent := upgrader.send(content), "probation", timeout=300)
        memory = psutil.Process(daemon.process.pid).memory_full_info()
        assert upgrader.verdict(sent, timeout=300)["state"] == "active"
        upgrader.await_release("0.9.0")
        *_, one, other = sorted(b.at - a.at for a, b in pairwise(results(daemon.heard)))
        print(
            f"Its two restarts interrupt results for {one + other:.1f} s in all, "
            f"or {(one + other) / start:.1f} times the {start:.1f} s of a start. "
            f"On probation, the launcher's process has {memory.uss / 1e6:.1f} MB of its own, "
            f"and a PSS of {memory.pss / 1e6:.1f} MB."
        )


def launcher(runs=5):
    with rig() as (daemon, _):
        upgrader = Upgrader(daemon)
        daemon.start().status()
        assert upgrader.install(upgrader.good())["state"] == "active"
        daemon.stop()
        command = [sys.executable, "-c", TIMING, "run", "--config", daemon.config]
        seconds = median(float(subprocess.check_output(command)) for _ in range(runs))
        direct = [sys.executable, "-c", "import agent.cli; agent.cli.command()"]
        (cpu, size), (_, launched) = (
            _start(daemon, command=direct),
            _start(daemon, command=[sys.executable, "-c", "import agent.cli; agent.cli.main()"]),
        )
        print(
            f"The launcher takes {seconds:.3f} s of CPU, or {seconds / cpu:.0%} of the "
            f"supervisor's start. It adds {launched - size:.1f} MB to its {size:.1f} MB."
        )


def _start(daemon, command):
    """The supervisor's CPU seconds and private megabytes at its first result."""
    daemon.start(command=command).next_result()
    process = psutil.Process(daemon.process.pid)
    figures = sum(process.cpu_times()[:2]), process.memory_full_info().uss / 1e6
    daemon.stop()
    return figures


if __name__ == "__main__":
    for name in sys.argv[1:] or ["gap", "launcher"]:
        globals()[name]()
