"""Comparing the device's counts with the person's, as JSON and as text."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from agent.errors import AgentError
from agent.fleet.audit.accuracy import GOAL, Accuracy, Pair, accuracy
from agent.fleet.audit.folder import Audit, Clip, Counts, Folder
from agent.fleet.audit.marks import read_marks
from agent.fleet.audit.truth import read_truth
from agent.fleet.table import plain


@dataclass(frozen=True)
class Report:
    audit: Audit
    truth: Mapping[str, Counts]
    revised: list[str]  # the clips whose count was changed after the device's had been shown
    recorded: Accuracy | None = None  # of the original counts, if the audit's are from a replay

    @classmethod
    def read(cls, folder: Folder) -> "Report":
        audit = folder.read()
        if not (truth := read_truth(folder.truth, audit)):
            raise AgentError(f"no clip has been counted; run: edge-agent audit count {folder.path}")
        return cls(audit, truth, read_marks(folder).revised)

    def replayed(self, clips: list[Clip]) -> "Report":
        """Return the report of a replay, with the recorded accuracy of the same lines beside it."""
        lines = {line for clip in clips for line in clip.counts}
        recorded = accuracy([self.pair(clip, *lines) for clip in self.clips])
        audit = self.audit.model_copy(update={"clips": clips})
        return replace(self, audit=audit, recorded=recorded)

    @property
    def clips(self) -> list[Clip]:
        """These are the clips that the person has counted."""
        return [clip for clip in self.audit.clips if clip.id in self.truth]

    @property
    def models(self) -> list[str]:
        models = (clip.model for clip in self.clips if clip.model)
        return list(dict.fromkeys(f"{m.get('name')}, version {m.get('version')}" for m in models))

    @property
    def overall(self) -> Accuracy:
        return accuracy([self.pair(clip) for clip in self.clips])

    @property
    def lines(self) -> dict[str, Accuracy]:
        return {
            line: accuracy([self.pair(clip, line) for clip in self.clips])
            for line in self.audit.lines()
        }

    def pair(self, clip: Clip, *lines: str) -> Pair:
        """A line that was off during the clip is left out."""
        counted, true = clip.counted(), self.truth[clip.id]
        keys = [key for key in {*counted, *true} if clip.was_counting(key[0])]
        if lines:
            keys = [key for key in keys if key[0] in lines]
        wrong = sum(abs(counted[key] - true[key]) for key in keys)
        return Pair(sum(counted[key] for key in keys), sum(true[key] for key in keys), wrong)

    def disagreements(self) -> list[dict[str, Any]]:
        pairs = ((clip.id, self.pair(clip)) for clip in self.clips)
        return [{"clip": clip, **pair._asdict()} for clip, pair in pairs if pair.wrong]

    def as_json(self) -> dict[str, Any]:
        return {
            **asdict(self.overall),
            "verdict": verdict(self.overall),
            "lines": {name: asdict(each) for name, each in self.lines.items()},
            "clips": len(self.clips),
            "uncounted": [clip.id for clip in self.audit.clips if clip.id not in self.truth],
            "disagreements": self.disagreements(),
            "revised": self.revised,
            "models": self.models,
            **({"recorded": asdict(self.recorded)} if self.recorded else {}),
        }

    def as_text(self) -> Iterator[str]:
        rows = [*self.lines.items(), ("(all)", self.overall)]
        rows += [("(as recorded)", self.recorded)] if self.recorded else []
        width = max(len(name) for name, _ in rows)
        layout = f"{{:{width}}}  {{:>7}}  {{:>5}}  {{:>7}}  {{:>6}}  {{}}"
        yield layout.format("LINE", "COUNTED", "TRUE", "BIAS", "ERROR", "95% INTERVAL")
        for name, each in rows:
            yield layout.format(plain(name, width), *cells(each))
        yield f"\n{verdict(self.overall)} {advice(self.overall)}".rstrip()
        yield from self.caveats()
        if differing := self.disagreements():
            yield f"The counts differ in {', '.join(each['clip'] for each in differing)}."

    def caveats(self) -> Iterator[str]:
        if left := len(self.audit.clips) - len(self.clips):
            yield f"Not counted yet, and left out: {left} of the {len(self.audit.clips)} clips."
        if left := sum(self.truth[clip.id].total() for clip in self.clips) - self.overall.true:
            yield f"{left:,} of the person's crossings are left out, as their line was off."
        if self.revised:
            clips = ", ".join(self.revised)
            yield f"The person's count of {clips} was changed after they had seen the device's."
        if self.recorded:
            yield "These counts come from replaying the clips, which are smaller than live frames."


def cells(figures: Accuracy) -> list[str]:
    interval = " to ".join(map(percent, figures.interval)) if figures.interval else "-"
    error = "-" if figures.error is None else f"{figures.error:.1%}"
    return [f"{figures.counted:,}", f"{figures.true:,}", percent(figures.bias), error, interval]


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:+.1%}" if share else "0.0%"


def verdict(figures: Accuracy) -> str:
    if not (figures.enough and figures.interval and figures.bias is not None):
        return "There are too few crossings to tell."
    low, high = figures.interval
    if low <= 0 <= high:
        return f"Any bias is {math.ceil(100 * max(-low, high))}% or less."
    return f"The count is about {abs(figures.bias):.0%} too {'low' if high < 0 else 'high'}."


def advice(figures: Accuracy) -> str:
    if figures.more_clips is None:
        return "Nobody crossed in these clips, so record more clips at a busier time."
    if figures.more_clips:
        return f"At this rate it takes about {_more_clips(figures.more_clips)}."
    if more := figures.clips_for_5_percent:
        return f"To narrow the interval to {GOAL:.0%} each way takes about {_more_clips(more)}."
    return ""


def _more_clips(count: int) -> str:
    return f"{count:,} more clip{'s' * (count != 1)}"
