"""A subscriber that puts each message into one line."""

import asyncio
import json
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

RESULT_SECONDS = 1  # between the results that are shown


class Viewer:
    def __init__(self, show: Callable[[str], None]) -> None:
        self.results = self.findings = 0
        self.started = asyncio.Event()  # It is set when the daemon has started, or failed to.
        self._show = show
        self._labels: Counter[str] = Counter()
        self._events: Counter[str] = Counter()
        self._shown: dict[str, str] = {}
        self._next_result = 0.0
        self._footer = ""

    def fall_quiet(self, footer: str) -> None:
        """From now on, show only a change of status, with these words after it."""
        self._footer = footer
        self._show(footer)

    def hear(self, topic: str, payload: bytes, retained: bool) -> None:
        describe = {
            "status": self._status,
            "detections": self._result,
            "events": self._event,
            "telemetry": _telemetry,
            "summaries": _summary,
            "model": _update,
            "settings": _settings,
        }.get(topic.split("/")[2] if topic.startswith("edge/demo/") else "")
        text = describe and payload and describe(json.loads(payload))
        is_wanted = not self._footer or topic.endswith("/status")
        if text and is_wanted and self._shown.get(topic) != text:
            self._shown[topic] = text
            self._show("".join(filter(str.isprintable, f"{topic:29} {text}")))
            if self._footer:
                self._show(self._footer)

    def summary(self) -> str:
        return (
            f"{self.results} results arrived, holding {self.findings} detections: "
            f"{_tally(self._labels)}. Events: {_tally(self._events)}."
        )

    def _status(self, status: Any) -> str:
        if all(problem["code"] != "starting" for problem in status["problems"]):
            self.started.set()
        problems = "; ".join(problem["message"] for problem in status["problems"])
        return f"{status['state']}: {problems or _model(status['model'])}"

    def _result(self, result: Any) -> str | None:
        found = result.get("detections") or result.get("regions") or result.get("classes", [])[:1]
        labels = Counter(item["label"] for item in found) + Counter(result.keys() & {"depth"})
        self.results += 1
        self.findings += labels.total()
        self._labels += labels
        if time.monotonic() < self._next_result:
            return None
        self._next_result = time.monotonic() + RESULT_SECONDS
        return f"frame {result['frame']['index']}: {_tally(labels)}"

    def _event(self, event: Any) -> str:
        self._events[event["type"]] += 1
        what = f"{event['type']} {event['name']} {event.get('direction', '')}".strip()
        speed = f" at {event['speed']:.0f} km/h" if "speed" in event else ""
        return f"{what}: {event['label']} #{event['track_id']}{speed}"


def _telemetry(report: Any) -> str:
    fps = sum(source["fps"] for source in report["sources"].values())
    inference, megabytes = report["latency_ms"].get("infer", 0), report["memory"]["pss_bytes"] / 1e6
    return f"{fps:.1f} frames a second, {inference:.1f} ms an inference, {megabytes:.0f} MB"


def _summary(summary: Any) -> str:
    lines = [
        f"{name}: {sum(ways['in'].values())} in, {sum(ways['out'].values())} out"
        for name, ways in summary["lines"].items()
    ]
    span = f"{summary['start'][11:19]} to {summary['end'][11:19]} UTC"
    return "; ".join([f"{span}, {summary['observed']:.0f} s observed", *lines])


def _settings(state: Any) -> str | None:
    return ": ".join(filter(None, [state.get("state"), state.get("reason")]))


def _update(state: Any) -> str | None:
    if "refused" in state:
        return f"refused: {state['refused']['reason']}"
    return f"{state['state']}: serving {_model(state['active'])}" if state.get("state") else None


def _model(model: Any) -> str:
    return f"{model['name']} {model['version']} on {model['backend']}" if model else "no model"


def _tally(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.most_common(8)) or "none"
