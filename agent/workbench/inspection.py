"""What is known of a model, and where each fact came from."""

import contextlib
from dataclasses import asdict
from typing import Any

from agent.vision.inference.loading import load_best
from agent.vision.inference.model import Model


def inspect_model(path: str, backend: str) -> dict[str, Any]:
    with contextlib.closing(load_best(path, backend)) as model:
        return _report(model)


def _report(model: Model) -> dict[str, Any]:
    facts = {}
    for key in dict.fromkeys(["task", "head", "names", *model.facts]):
        if fact := model.facts.get(key):
            source = {"file": str(model.metadata.sources[key])} if fact.origin == "read" else {}
            facts[key] = {**fact._asdict(), **source}
    lane = model.lanes[0]
    return {
        "file": str(model.file),
        "model": asdict(model.info),
        "input": lane.input_spec._asdict(),
        "outputs": [spec._asdict() for spec in lane.output_specs],
        "facts": facts,
        "guesses": model.guesses,
    }
