"""What the daemon writes to its card in a minute, with no events, a few and many.

python -m benchmarks.wear
"""

import contextlib
import time

import psutil

from benchmarks.rig import rig
from tests.support.cameras import write_video
from tests.support.models import colour_picture
from tests.support.walks import RULES

SECONDS = 60  # so that the writes which come once a minute are each seen once


def main():
    empty = [colour_picture()] * 8
    walk = [colour_picture(("red", 3, column)) for column in range(8)] + empty
    lines = {f"line-{n}": {"points": [[n / 32, 0], [n / 32, 1]]} for n in range(4, 28)}
    scenes = {"idle": (empty, RULES), "quiet": (walk, RULES), "busy": (walk, {"lines": lines})}
    with contextlib.ExitStack() as stack:
        daemons = {name: start(stack, *scene) for name, scene in scenes.items()}
        time.sleep(15)
        before = {name: reading(daemon) for name, daemon in daemons.items()}
        time.sleep(SECONDS)
        for name, daemon in daemons.items():
            events, size = (b - a for a, b in zip(before[name], reading(daemon), strict=True))
            each = f", {size / events / 1e3:.0f} KB each" if events else ""
            print(f"{name}: {events} events{each}, {size * 86_400 / SECONDS / 1e6:.0f} MB a day")


def start(stack, pictures, rules):
    daemon, _ = stack.enter_context(rig())
    write_video(film := daemon.folder / "film.mp4", pictures, 2, pixels="yuv444p")
    daemon.configure(sources={"cam": {"url": str(film), "loop": True, **rules}})
    daemon.start().status()
    return daemon


def reading(daemon):
    """The kernel counts the blocks that the supervisor changes, but not its own journal."""
    written = psutil.Process(daemon.process.pid).io_counters().write_bytes
    return len(daemon.messages("events/cam")), written


if __name__ == "__main__":
    main()
