"""Saving a frame's tensors, for comparing with the framework that trained the model."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from agent.errors import AgentError
from agent.vision.inference.model import Lane
from backends.contract import Array


def dump(folder: Path, stem: str, lane: Lane, outputs: Sequence[Array]) -> None:
    """Write the prepared input and each raw output as `.npy`, and a JSON index of them."""
    files = [f"{stem}.input.npy", *(f"{stem}.output{index}.npy" for index in range(len(outputs)))]
    specs = [lane.input_spec, *lane.output_specs]
    index = {file: spec._asdict() for file, spec in zip(files, specs, strict=True)}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for file, array in zip(files, [lane.slot.input, *outputs], strict=True):
            np.save(folder / file, np.ascontiguousarray(array))
        (folder / f"{stem}.json").write_text(json.dumps(index, indent=1, default=float) + "\n")
    except OSError as error:
        raise AgentError(f"cannot write to {folder}: {error.strerror}") from error
