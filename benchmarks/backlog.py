"""Draining 100,000 events to a live subscriber, while status and telemetry go on.

python -m benchmarks.backlog
"""

import json
import time
from itertools import pairwise

from agent.supervisor.publishing.outbox import Outbox, QueuedMessage
from benchmarks.rig import Reading, rig
from tests.support.waiting import wait_for

EVENTS = 100_000


def main():
    with rig() as (daemon, _):
        outbox = Outbox(daemon.state_dir / "outbox.db", 64_000_000)
        outbox.add(
            [QueuedMessage("events/cam", b'{"id":%300d}' % number) for number in range(EVENTS)], {}
        )
        outbox.close()

        def heard_on(topic):
            return [
                heard for heard in list(daemon.heard.heard) if heard.topic == daemon.topic(topic)
            ]

        started = time.time()
        daemon.start().status()
        online, before = time.time() - started, Reading.of(daemon.process)
        while len(heard_on("events/cam")) < EVENTS:
            time.sleep(5)
        events, reports = heard_on("events/cam"), heard_on("telemetry")
        wait_for(lambda: json.loads(heard_on("telemetry")[-1].payload)["outbox"]["events"] == 0)
        in_order = [json.loads(event.payload)["id"] for event in events] == list(range(EVENTS))
        print(
            f"{len(events):,} events in {events[-1].at - events[0].at:.0f} s; in order: {in_order}"
        )
        gap = max(b.at - a.at for a, b in pairwise(reports))
        print(
            f"online after {online:.1f} s; telemetry, due each 1 s, had gaps of {gap:.2f} s at most"
        )
        after = Reading.of(daemon.process)
        print(f"the supervisor: {before.own_megabytes:.1f} MB, then {after.own_megabytes:.1f} MB")


if __name__ == "__main__":
    main()
