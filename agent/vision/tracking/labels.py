"""Giving each object one label, although a model may call it something else from frame to frame.

The rules see nothing of a new track until its detections have had time to vote. Then they see all
that it has done so far, so the wait costs no short visit and no part of a dwell.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from agent.protocol.messages import Event
from agent.vision.tracking.tracker import Track

VOTE_SECONDS = 0.99

# The tracks that were seen at each time, oldest first.
Sightings = list[tuple[float, list[Track]]]


class Labeller:
    def __init__(self) -> None:
        self._tracks: dict[int, Track] = {}
        self._waiting: dict[int, list[tuple[float, Track]]] = {}
        self._reported: dict[int, str] = {}  # A label that was in an event never changes.

    def is_undecided(self, track_ids: Iterable[int]) -> bool:
        return any(track_id in self._waiting for track_id in track_ids)

    def settled(self) -> list[Track]:
        return [track for track in self._tracks.values() if track.id not in self._waiting]

    def update(self, tracks: Sequence[Track], now: float) -> tuple[Sightings, list[int]]:
        """Take all living tracks. Return what the rules may now see, and the ids that ended."""
        before, self._tracks = self._tracks, {track.id: self._labelled(track) for track in tracks}
        lost = sorted(before.keys() - self._tracks.keys())
        sightings: defaultdict[float, list[Track]] = defaultdict(list)
        for track in self._tracks.values():
            if track.id not in before:
                self._waiting[track.id] = []
            if track.unseen:
                continue
            if track.id in self._waiting:
                self._waiting[track.id].append((now, track))
            else:
                sightings[now].append(track)
        for track_id, history in list(self._waiting.items()):
            if track_id in lost or now - history[0][0] >= VOTE_SECONDS:
                last = self._tracks.get(track_id) or before[track_id]
                for time, track in self._waiting.pop(track_id):
                    sightings[time].append(track._replace(label=last.label, is_part=last.is_part))
        for track_id in lost:
            self._reported.pop(track_id, None)
        return sorted(sightings.items()), lost

    def keep(self, events: Iterable[Event]) -> None:
        """Fix the labels that these events give out, and bring their boxes up to date."""
        for event in events:
            if track := self._tracks.get(event["track_id"]):
                self._reported[track.id] = event["label"]
                if "box" in event:  # It must match the event's snapshot, even after the wait.
                    event["box"], event["score"] = track.corners, track.score

    def _labelled(self, track: Track) -> Track:
        label = self._reported.get(track.id, track.label)
        return track if label == track.label else track._replace(label=label)
