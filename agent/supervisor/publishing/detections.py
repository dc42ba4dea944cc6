"""Publishing what the worker saw, and counting it."""

import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from agent.config.settings import Settings
from agent.protocol import ipc, messages
from agent.supervisor.broker.connection import BrokerConnection
from agent.supervisor.broker.status import Status
from agent.supervisor.worker.timings import Timings


@dataclass
class Tally:
    frames: int = 0
    dropped: int = 0
    skipped: int = 0
    work: Counter[str] = field(default_factory=Counter)  # on tiles and crops

    def fields(self) -> dict[str, int]:
        frames = {"frames": self.frames, "dropped": self.dropped, "skipped": self.skipped}
        return {**frames, **self.work}


class DetectionPublisher:
    """The totals here only ever rise; readers take differences."""

    def __init__(
        self, sources: Iterable[str], connection: BrokerConnection, status: Status
    ) -> None:
        self.tallies = {name: Tally() for name in sources}
        self.stages = Timings()
        self._connection = connection
        self._status = status

    def use(self, settings: Settings) -> None:
        self.tallies = {name: self.tallies.get(name) or Tally() for name in settings.sources}

    def report(self, report: ipc.Report) -> None:
        if isinstance(report, ipc.Processed):
            self._count(report)
            if report.result is not None:
                self._publish(report, report.result)
        elif isinstance(report, ipc.SourceChanged):
            self._status.set_source(report.source, report.state)

    def worker_lost(self, lost: Exception) -> None:
        for name, source in self._status.sources.items():
            if source.state == "up":
                self._status.set_source(name, ipc.SourceState("down"))

    def _count(self, frame: ipc.Processed) -> None:
        tally = self.tallies[frame.source]
        tally.dropped += frame.dropped
        tally.skipped += frame.skipped
        if not frame.stages:
            return
        tally.frames += 1
        tally.work.update(frame.work)
        for stage, seconds in (*frame.stages.items(), ("total", time.monotonic() - frame.started)):
            self.stages.add(stage, seconds)

    def _publish(self, frame: ipc.Processed, result: bytes) -> None:
        width, height = frame.size
        model = self._status.model_of(frame.source)
        heading = messages.heading(frame.source, frame.index, width, height, model)
        topic = self._connection.topics("detections", frame.source)
        self._connection.send_result(topic, heading, result, at=frame.captured)
