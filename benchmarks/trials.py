"""One run each of the daemon, of the peer and of the runtime alone, and comparing such runs."""

import statistics
import subprocess
import threading
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from backends.onnxruntime import import_runtime
from benchmarks.rig import KIT, Reading, delay, results, rig
from tests.runtimes import workshop
from tests.support.daemon import COMMAND
from tests.support.waiting import wait_for

ROUNDS, SECONDS, WARM_UP_SECONDS = 5, 4, 1
DETECTOR = KIT / "models/yolov8n/yolov8n.onnx"


def rounds(*runs):
    """Interleaved, so that a change in the machine's load meets all alike."""
    return zip(*([run() for run in runs] for _ in range(ROUNDS)), strict=True)


def of(runs, name):
    return [getattr(run, name) for run in runs]


def ratios(ours, theirs):
    """One for each round."""
    return [a / b for a, b in zip(ours, theirs, strict=True)]


def spread(values):
    return f"{statistics.median(values):.3g} ({min(values):.3g}-{max(values):.3g})"


def _observe(process, listener, started):
    first = wait_for(lambda: results(listener), 300)[0]
    time.sleep(WARM_UP_SECONDS)
    before = Reading.of(process)
    time.sleep(SECONDS)
    after = Reading.of(process)
    heard = results(listener, before.at, after.at)
    return SimpleNamespace(
        heard=heard,
        start=first.at - started,
        fps=len(heard) / (after.at - before.at),
        megabytes=max(before.megabytes, after.megabytes),
        supervisor_megabytes=after.own_megabytes,
        cpu_ms=1000 * (after.cpu - before.cpu) / len(heard),
        supervisor_ms=1000 * (after.own_cpu - before.own_cpu) / len(heard),
    )


def ours(model, video, count=1, env=None, pace=False, command=COMMAND):
    source = {"url": video, "pace": pace, "loop": True, "publish": "always"}
    sources = {f"cam{number}": dict(source) for number in range(count)}
    with rig(model=str(model), sources=sources, telemetry={"interval": 30}) as (daemon, _):
        started = time.time()
        run = _observe(daemon.start(env=env, command=[command]).process, daemon.heard, started)
        run.infer_ms = daemon.ask("ping")["latency_ms"]["infer"]
    shares = Counter(heard.topic for heard in run.heard).values()
    run.unfairness = max(abs(share * count / len(run.heard) - 1) for share in shares)
    run.unfairness = run.unfairness if len(shares) == count else 1
    run.p99_ms = 1000 * np.percentile([delay(heard) for heard in run.heard], 99)
    return run


def idle_percent(model):
    """With a camera that refuses every connection."""
    sources = {"cam": "rtsp://127.0.0.1:1/"}
    with rig(model=str(model), sources=sources, telemetry={"interval": 30}) as (daemon, _):
        daemon.start().wait("telemetry")
        before = Reading.of(daemon.process)
        time.sleep(2 * SECONDS)
        after = Reading.of(daemon.process)
    return 100 * (after.cpu - before.cpu) / (after.at - before.at)


def peer(model, source):
    with rig() as (daemon, broker):
        script = Path(__file__).with_name("peer_loop.py")
        command = [workshop.venv("peer") / "python", script, model, source, str(broker.port)]
        started, quiet = time.time(), subprocess.DEVNULL
        with subprocess.Popen(
            command, env=workshop.user_env(workshop.QUIET), stdout=quiet
        ) as process:
            try:
                return _observe(process, daemon.heard, started)
            finally:
                process.kill()


def limit(model, cores):
    """Frames a second of ONNX Runtime alone, in the fastest arrangement of threads."""
    arrangements = {(1, cores), (cores, 1), (2, max(1, cores // 2))}
    return max(_bare_rate(model, *arrangement) for arrangement in arrangements)


def _bare_rate(model, runs, threads):
    runtime = import_runtime()
    tuning = runtime.SessionOptions()
    tuning.intra_op_num_threads = threads
    session, rates = runtime.InferenceSession(model, tuning), []
    (node,) = session.get_inputs()

    def work():
        ready = {node.name: np.full((1, 3, 640, 640), 0.5, np.float32)}
        for _ in range(3):
            session.run(None, ready)
        started, count = time.monotonic(), 0
        while (spent := time.monotonic() - started) < SECONDS / 2:
            session.run(None, ready)
            count += 1
        rates.append(count / spent)

    workers = [threading.Thread(target=work) for _ in range(runs)]
    for step in (threading.Thread.start, threading.Thread.join):
        for worker in workers:
            step(worker)
    return sum(rates)
