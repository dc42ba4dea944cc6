"""Which windows of each frame to run, and one result from them all."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, cast

from agent.config.sources import Source
from agent.vision.inference import tiles
from agent.vision.inference.model import Model
from agent.vision.inference.tiles import Window
from agent.vision.pipeline.motion_gate import MotionGate
from agent.vision.sources.frames import Frame, Picture
from agent.vision.tracking.activity import Activity
from decoders.results import Detections, Result


@dataclass
class Scan:
    """One frame's windows: the whole crop, and then any tiles."""

    windows: Sequence[Window]
    chosen: Sequence[int]
    urgent: bool = False  # Something is happening that a rule may count.
    is_quiet: bool = False  # The motion gate saw nothing urgent.
    results: dict[int, Result] = field(default_factory=dict)  # in frame pixels, by window

    def run(self, picture: Picture, infer: Callable[[Picture], Result]) -> None:
        size = picture.width, picture.height
        whole, pixels = Window(0, 0, *size), None
        for number in self.chosen:
            if (window := self.windows[number]) == whole:
                self.results[number] = infer(picture)  # which is quicker than from full-size pixels
                continue
            pixels = picture.bgr() if pixels is None else pixels
            found = infer(window.cut(pixels))
            if isinstance(found, Detections):
                found = tiles.in_frame(found, window, size)
            self.results[number] = found


class Scanner:
    """Runs a model on a source's crop or tiles. Call it in capture order."""

    def __init__(self, source: Source, model: Model) -> None:
        self._source = source
        input_size = model.lanes[0].input_spec.picture_size[::-1]
        self._layout = lru_cache(1)(partial(_lay_out, source, input_size))
        self._latest: dict[int, Any] = {}  # stands for each tile until that is run again

    def plan(self, frame: Frame, activity: Activity) -> Scan:
        windows, gate = self._layout((frame.picture.width, frame.picture.height))
        if gate is None:
            return Scan(windows, range(len(windows)), activity.busy)
        chosen, urgent = gate.choose(frame, activity)
        return Scan(windows, chosen, urgent, is_quiet=not urgent)

    def look(self, picture: Picture, infer: Callable[[Picture], Result]) -> Result:
        """Run the model on every window of one still picture."""
        windows, _ = self._layout((picture.width, picture.height))
        scan = Scan(windows, range(len(windows)))
        scan.run(picture, infer)
        return cast(Result, self.result(scan))

    def result(self, scan: Scan) -> Result | None:
        """Merge a scan's results. Return None for a skipped frame, which a tiled one never is."""
        if not self._source.tiles:
            return scan.results.get(0)
        from agent.vision.inference.tile_merging import merge

        self._latest |= scan.results
        parts: list[Detections] = [self._latest[number] for number in range(len(scan.windows))]
        return merge(scan.windows, parts) if len(parts) > 1 else parts[0]


def _lay_out(
    source: Source, input_size: tuple[int, int], size: tuple[int, int]
) -> tuple[list[Window], MotionGate | None]:
    windows, motion = tiles.windows(source, size, input_size), source.motion_in_force
    return windows, MotionGate(source, motion, size, windows) if motion else None
