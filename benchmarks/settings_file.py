"""Time and memory to load settings files at the stated limits, each in a process of its own.

python -m benchmarks.settings_file
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

SECONDS, MEGABYTES = 2, 50  # the targets


def points(count):
    return [[round(random.random(), 2), round(random.random(), 2)] for _ in range(count)]


def sources(count, rules, corners):
    def areas():
        return {f"z{number}": {"polygon": points(corners)} for number in range(rules)}

    return {
        "sources": {f"c{n}": {"url": f"rtsp://cam{n}/", "zones": areas()} for n in range(count)}
    }


def files():
    most_points = sources(5, 64, 200)
    yield "most points, JSON", json.dumps(most_points)
    yield "most points, YAML", yaml.safe_dump(most_points, default_flow_style=None, width=10_000)
    yield "most sources and zones", json.dumps(sources(64, 64, 15))
    yield "past the limit", json.dumps(sources(10, 64, 200))


def peak_megabytes():
    """Of this process alone. `getrusage` would start from its parent's."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1000


def measure(file):
    from agent.config.load import load_settings
    from agent.errors import SettingsError

    file.with_name("small").write_text("sources: {a: 0}")
    load_settings(file.with_name("small"))  # so that imports and schemas are not counted
    peak, started = peak_megabytes(), time.process_time()
    try:
        outcome = f"{len(load_settings(file).sources)} sources"
    except SettingsError as error:
        outcome = str(error).removeprefix(f"{file} ")
    grown = peak_megabytes() - peak
    seconds = time.process_time() - started
    met = seconds < SECONDS and grown < MEGABYTES
    print(f"{'met' if met else 'MISSED':7}{seconds:.2f} s of CPU, {grown:.0f} MB more; {outcome}")
    return not met


def main():
    random.seed(1)
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files():
            (file := Path(folder, "settings.yaml")).write_text(text)
            print(f"{name:23} {len(text) / 1e6:.1f} MB  ", end="", flush=True)
            command = [sys.executable, "-m", "benchmarks.settings_file", file]
            missed |= subprocess.run(command).returncode != 0
    return missed


if __name__ == "__main__":
    sys.exit(measure(Path(sys.argv[1])) if sys.argv[1:] else main())
