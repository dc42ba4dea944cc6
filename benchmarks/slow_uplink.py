"""How late events are on an uplink of 6 KB a second, which results alone would fill.

python -m benchmarks.slow_uplink
"""

import contextlib
import statistics
import time

from agent.demo import DETECTOR
from agent.demo.scene import Scene
from benchmarks.rig import delay, results, rig
from tests.support.relay import SlowRelay

SECONDS = 60
RULES = {
    "zones": {"middle": {"polygon": [[0.3, 0], [0.7, 0], [0.7, 1], [0.3, 1]]}},
    "lines": {"half": {"points": [[0.5, 0], [0.5, 1]]}},
}


def measure(uplink):
    with rig() as (daemon, broker), contextlib.closing(SlowRelay(broker.port, uplink)) as relay:
        Scene(objects=24).write_video(video := daemon.folder / "street.mp4", 10, 5)
        daemon.configure(
            mqtt={"url": relay.url},
            model=str(DETECTOR),
            sources={"cam": {"url": str(video), "loop": True, **RULES}},
            telemetry={"interval": 30},
        )
        daemon.start().status()
        time.sleep(SECONDS)
        delays = [delay(heard) for heard in list(daemon.heard.heard) if "/events/" in heard.topic]
        print(
            f"uplink {f'{uplink:,} B/s' if uplink else 'unlimited'}: {len(delays)} events, "
            f"{statistics.median(delays):.2f} s after capture (at most {max(delays):.2f} s); "
            f"{len(results(daemon.heard))} results; {relay.carried['up'] / SECONDS:,.0f} B/s used"
        )


if __name__ == "__main__":
    measure(6000)
    measure(None)
