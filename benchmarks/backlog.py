"""Draining 100,000 events to a live subscriber, while status and telemetry go on.

python -m benchmarks.backlog [--events N] [--broker URL]
"""

import argparse
import contextlib
import json
import time
from itertools import pairwise

from agent.config.urls import Url
from agent.supervisor.publishing.outbox import Outbox, QueuedMessage
from benchmarks.rig import Reading, rig
from tests.support.broker import Listener

RATE = 500  # the default of outbox.rate


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--events", type=int, default=100_000)
    parser.add_argument("--broker", help="another one on loopback, in place of our own Mosquitto")
    options = parser.parse_args()
    with rig() as (daemon, broker):
        broker.restart("max_queued_messages 0")  # or it would drop what our subscriber is late for
        url = options.broker or broker.url
        daemon.heard = Listener(Url.parse_broker(url).port, "edge/d1/#")
        daemon.configure(mqtt={"url": url}, sources={"cam": daemon.source(max_fps=2)})
        with contextlib.closing(Outbox(daemon.state_dir / "outbox.db", 64_000_000)) as outbox:
            payloads = (b'{"id":%300d}' % number for number in range(options.events))
            outbox.add([QueuedMessage("events/cam", payload) for payload in payloads], {})
        drain(daemon, options.events)
        daemon.heard.close()


def drain(daemon, count):
    def heard_on(name):
        topic = daemon.topic(name)
        return [heard for heard in list(daemon.heard.heard) if heard.topic == topic]

    started = time.time()
    daemon.start().status()
    online, readings = time.time() - started, [Reading.of(daemon.process)]
    while len({heard.payload for heard in heard_on("events/cam")}) < count:
        time.sleep(5)
        readings.append(Reading.of(daemon.process))
    events, reports = heard_on("events/cam"), heard_on("telemetry")
    daemon.now("telemetry", lambda report: report["outbox"]["events"] == 0)
    in_order = [json.loads(event.payload)["id"] for event in events] == list(range(count))
    rate = count / (events[-1].at - events[0].at)
    print(f"{count:,} events at {rate:.0f} a second, {rate / RATE:.0%} of outbox.rate")
    print(f"each once and in order: {in_order}")
    gap = max(b.at - a.at for a, b in pairwise(reports))
    print(f"online after {online:.1f} s; telemetry, due each 1 s, had gaps of {gap:.2f} s at most")
    cpu = (readings[-1].own_cpu - readings[0].own_cpu) / count
    most = max(reading.own_megabytes for reading in readings)
    print(f"the supervisor: {most:.1f} MB PSS at most, and {cpu * 1000:.2f} ms of CPU an event")


if __name__ == "__main__":
    main()
