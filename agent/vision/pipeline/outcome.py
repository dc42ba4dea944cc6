"""What the pipeline has made of one frame."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from agent.vision.inference.model import Model
from agent.vision.inference.tiles import Window
from agent.vision.sources.frames import Frame
from agent.vision.tracking.scene import Observation
from decoders.results import Result


@dataclass
class Outcome:
    frame: Frame
    model: Model
    started: float = field(default_factory=time.monotonic)
    stages: dict[str, float] = field(default_factory=dict)  # seconds
    result: Result | None = None  # None if the motion gate skipped the frame
    observation: Observation | None = None  # for tasks that give detections
    windows: Sequence[Window] = ()  # the whole crop, and then any tiles
    work: Counter[str] = field(default_factory=Counter)  # tiles and crops, as telemetry has them

    def lap(self, stage: str) -> None:
        """Add to a stage all the time that no stage has yet."""
        spent = time.monotonic() - self.started - sum(self.stages.values())
        self.stages[stage] = self.stages.get(stage, 0) + spent
