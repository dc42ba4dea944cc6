"""What is known of a model, and where each fact came from."""

import contextlib
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from agent.config.textfiles import TextFileError, parse_yaml, read_text
from agent.errors import ModelError
from agent.models.discovery import is_server
from agent.models.metadata.merge import metadata_file
from agent.system import disk
from agent.vision.inference.loading import load_best
from agent.vision.inference.model import Model
from agent.vision.inference.reading import as_lines
from agent.workbench.accuracy.dataset import find_pictures, spread
from agent.workbench.accuracy.reading import read_dataset
from agent.workbench.settling import Question, try_readings

MOST_PICTURES = 12


def inspect_model(path: str, backend: str, pictures: Sequence[Path] = ()) -> dict[str, Any]:
    with contextlib.closing(load_best(path, backend, quiet=bool(pictures))) as model:
        report = _report(model)
        if pictures and model.assumptions:
            with tempfile.TemporaryDirectory() as scratch:
                files = [file for each in pictures for file in _pictures(each, Path(scratch))]
                questions = try_readings(model, spread(files, MOST_PICTURES))
            report["questions"] = [_describe(question) for question in questions]
        return report


def write_metadata(model_file: Path, lines: Sequence[str]) -> Path:
    """Add lines to the `metadata.yaml` beside a model, keeping its text and comments."""
    added = "".join(f"{line}\n" for line in lines)
    if is_server(model_file):
        raise ModelError(f"put the URL in a .triton file, with this metadata.yaml:\n{added}")
    file = metadata_file(model_file.parent)
    try:
        text = read_text(file).rstrip() if file.exists() else ""
        text = f"{text}\n{added}".lstrip("\n")
        parse_yaml(text, str(file))  # A file in JSON's style cannot take more lines.
        disk.write_whole(file.resolve(), text.encode())
    except (OSError, TextFileError) as error:
        raise ModelError(f"cannot add to {file} ({error}); add this by hand:\n{added}") from error
    return file


def _pictures(source: Path, scratch: Path) -> list[Path]:
    if source.is_dir():
        return find_pictures(source)
    folder = Path(tempfile.mkdtemp(dir=scratch))
    return list(read_dataset(source, "val", None, MOST_PICTURES, folder).pictures)


def _describe(question: Question) -> dict[str, Any]:
    readings = [
        {"lines": as_lines(choice), "score": round(tried.score, 2), "finds": tried.finds}
        for choice, tried in question.readings
    ]
    return {"settled": question.is_settled, "readings": readings}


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
        "questions": [],
    }
