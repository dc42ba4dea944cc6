"""One way to read a model: how to prepare its input, and what its outputs mean."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from agent.errors import ModelError
from agent.models.metadata.labels import Labels
from agent.models.metadata.merge import Metadata
from agent.vision.inference.labelling import labels_for, with_merged_classes
from agent.vision.inference.preprocess import SCALING_KEYS, Preparation, takes_pixels
from backends.contract import Spec
from decoders.detr import IMAGENET
from decoders.evidence import Assumption, Decoder, Fact, is_from_ultralytics
from decoders.geometry import Placement
from decoders.heads import recognise
from decoders.tensors import Outputs

USUAL_SCALES = (
    Preparation(),
    Preparation(mean=IMAGENET["mean"], std=IMAGENET["std"]),
    Preparation(mean=(0.5,), std=(0.5,)),
    Preparation(pixel_max=255),
)


class TrialRun(NamedTuple):
    """A model's outputs for the warm-up picture, which holds no objects."""

    input: Spec
    specs: Sequence[Spec]
    outputs: Outputs
    placement: Placement


class Reading(NamedTuple):
    how: Preparation
    decoder: Decoder
    labels: Labels
    facts: dict[str, Fact]
    assumptions: list[Assumption]


def likeliest_reading(file: Path, metadata: Metadata, trial: TrialRun) -> Reading:
    values = metadata.values
    decoder, facts = recognise(trial.input, trial.specs, trial.outputs, values, trial.placement)
    how = preparation(metadata, decoder.preparation)
    facts |= _preparation_facts(trial.input, how, values)
    labels, assumptions = labels_for(file, metadata, decoder)
    if labels:
        facts["names"] = Fact(labels, "read" if "names" in values else "default")
    assumptions = [*decoder.assumptions, *assumptions]
    is_told = is_from_ultralytics(values) or values.keys() & SCALING_KEYS
    if not (is_told or decoder.knows_scaling or takes_pixels(trial.input)):
        assumptions.append(_assumed_scale(how))
    return Reading(how, with_merged_classes(decoder, labels), labels, facts, assumptions)


def as_lines(choice: Mapping[str, Any]) -> list[str]:
    """Return the lines of `metadata.yaml` that state these keys."""
    return [f"{key}: {json.dumps(value)}".replace('"', "") for key, value in choice.items()]


def preparation(metadata: Metadata, defaults: Mapping[str, Any]) -> Preparation:
    keys = [field.name for field in dataclasses.fields(Preparation)]
    given = {key: value for key, value in metadata.values.items() if key in keys}
    how = Preparation(**{**defaults, **given})
    for key in given.keys() & {"mean", "std"}:
        source = metadata.sources[key]
        if len(given[key]) not in (1, 3):
            raise ModelError(f"{source}: `{key}` is wrong: give one number, or three")
        if max(given[key]) > 2 and "pixel_max" not in given and how.pixel_max == 1:
            raise ModelError(f"{source}: `{key}` is for pixels of 0-255; add `pixel_max: 255`")
    return how


def _preparation_facts(spec: Spec, how: Preparation, given: Mapping[str, Any]) -> dict[str, Fact]:
    keys = ["resize", *{"crop": ["crop_fraction"], "stretch": []}.get(how.resize, ["pad"]), "color"]
    keys += [] if takes_pixels(spec) else SCALING_KEYS
    return {key: Fact(getattr(how, key), "read" if key in given else "default") for key in keys}


def _assumed_scale(how: Preparation) -> Assumption:
    """Describe the assumed input scale. No trial can show it, as several give likely results."""
    low, high = ((level - how.mean[0]) / how.std[0] for level in (0, how.pixel_max))
    scales = dict.fromkeys((each.pixel_max, each.mean, each.std) for each in (how, *USUAL_SCALES))
    choices = [dict(zip(SCALING_KEYS, scale, strict=True)) for scale in scales]
    return Assumption(f"its input's scale is from {low:.3g} to {high:.3g}", choices)
