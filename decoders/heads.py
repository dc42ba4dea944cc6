"""Working out which head a model has."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from backends.contract import VARYING, Spec
from decoders import anchor_free, anchored, classify, dense, detr, faces, maps, rows
from decoders.evidence import Decoder, Evidence, Fact, HeadError, MissingKeyError
from decoders.geometry import Placement
from decoders.quantisation import check_score_steps
from decoders.tensors import Outputs, Tensor

# Each gives a decoder if the evidence is of its family, and raises if a key is missing.
FAMILIES = (
    dense.match,
    rows.match,
    detr.match,
    anchor_free.match,
    anchored.match,
    faces.match,
    classify.match,
    maps.match,
)
# What a refusal may suggest. Each is tried first, and named only if the trial agrees with it.
SUGGESTIONS = {
    "head": ("dense", "raw", "yolov5", "darknet", "yolox", "rtdetr", "detr"),
    "task": ("detect", "segment", "pose", "obb", "semantic", "depth"),
}
MAX_PROTOTYPE_STRIDE = 4

Recognised = tuple[Decoder, dict[str, Fact]]


def recognise(
    input: Spec,
    outputs: Sequence[Spec],
    trial: Outputs,
    metadata: Mapping[str, Any],
    placement: Placement | None = None,
) -> Recognised:
    """Return the one decoder that fits, and the facts that were read, inferred or assumed."""
    evidence = Evidence(input, outputs, (), metadata, placement=placement).with_trial(trial)
    with np.errstate(all="ignore"):
        check_score_steps(evidence)
        try:
            if found := _match_outputs(evidence):
                decoder, facts = found
                assumptions = [*evidence.assumptions, *decoder.assumptions]
                return replace(decoder, assumptions=assumptions), facts
            key = "head"
        except MissingKeyError as error:
            if error.key not in SUGGESTIONS:
                raise
            key = error.key
        raise HeadError(_explain(evidence, key))


def _match_outputs(evidence: Evidence) -> Recognised | None:
    """Match the outputs that the metadata names. Else all, or failing that the main ones."""
    if "outputs" in evidence.metadata:
        return _match_some(evidence, _named_outputs(evidence))
    if found := _match_one_row(evidence) or _match(evidence):
        return found
    for kept in _main_outputs(evidence):
        with contextlib.suppress(HeadError):
            if len(kept) < len(evidence.outputs) and (found := _match_some(evidence, kept)):
                return found
    return None


def _match(evidence: Evidence) -> Recognised | None:
    matches, errors = [], []
    specs = evidence.with_plain_table()
    varying = any(VARYING in spec.shape for spec in specs)
    for match in [rows.match] if varying else FAMILIES:
        own = replace(evidence, outputs=specs, facts={}, assumptions=[])
        try:
            if decoder := match(own):
                matches.append((replace(decoder, assumptions=own.assumptions), own.facts))
        except HeadError as error:
            errors.append(error)
    if len(matches) > 1:
        choices = " or ".join(f"`head: {facts['head'].value}`" for _, facts in matches)
        raise HeadError(f"its outputs fit several heads; add {choices} to metadata.yaml")
    if errors and not matches:
        raise errors[0]
    return matches[0] if matches else None


def _match_one_row(evidence: Evidence) -> Recognised | None:
    """Match an NMS's single row, which has the same shape as a classifier's output."""
    spec, *others = evidence.outputs
    if others or spec.shape not in ((6,), (7,), (1, 6), (1, 7)) or "float" not in spec.dtype:
        return None
    row = Tensor.of(0, spec)
    has_class = (evidence.sample(row) % 1 == 0).any()
    if not has_class or evidence.label_count == row.channels or evidence.is_softmax(row):
        return None
    return _match(replace(evidence, outputs=[spec._replace(shape=(VARYING, row.channels))]))


def _match_some(evidence: Evidence, kept: list[int]) -> Recognised | None:
    specs, trial = [evidence.outputs[i] for i in kept], [evidence.trial[i] for i in kept]
    some = replace(evidence, outputs=specs, trial=trial, facts={}, assumptions=[])
    if not kept or not (found := _match(some)):
        return None
    decoder, facts = found
    # YOLO's exporters are known to leave in what training needed.
    known = "head" in facts and facts["head"].value in ("dense", "yolov5", "yolox")
    known &= len({spec.shape for _, spec in evidence.of_rank(2)}) == 1
    some.settle("outputs", kept if known else None, default=kept)
    some.assume("outputs", "only these outputs matter, counted from 0", kept)
    return replace(
        decoder,
        decode=lambda outputs, *rest: decoder.decode([outputs[i] for i in kept], *rest),
        fits=lambda outputs: decoder.fits([outputs[i] for i in kept]),
        assumptions=[*([] if known else some.assumptions), *decoder.assumptions],
    ), facts | some.facts


def _named_outputs(evidence: Evidence) -> list[int]:
    places = {str(index): index for index in range(len(evidence.outputs))}
    places |= {spec.name: index for index, spec in enumerate(evidence.outputs)}
    try:
        return [places[str(name)] for name in evidence.metadata["outputs"]]
    except KeyError as name:
        raise HeadError(f"it has no output {name}; correct `outputs` in metadata.yaml") from None


def _main_outputs(evidence: Evidence) -> Iterator[list[int]]:
    """Yield sets of outputs without repeats, and without the raw maps behind the results."""
    shapes = [spec.shape for spec in evidence.outputs]
    # Of YOLOv9's two tables the second is the main one. Other networks put theirs first.
    tables = sorted({shape: i for i, shape in enumerate(shapes) if len(shape) == 2}.values())
    if tables:
        with contextlib.suppress(HeadError):
            fine = evidence.grid_at(MAX_PROTOTYPE_STRIDE)
            yield tables + [tensor.index for tensor in evidence.maps() if tensor.grid == fine]
        yield tables
        yield from ([index] for index in tables if shapes[index][1] in (6, 7))  # finished rows
    elif len(set(shapes)) == 1:
        yield [0]


def _explain(evidence: Evidence, key: str) -> str:
    metadata = evidence.metadata
    shapes = ", ".join("x".join(map(str, spec.shape)) for spec in evidence.outputs)
    shapes = shapes.replace(str(VARYING), "N")
    stated = {name: metadata[name] for name in SUGGESTIONS if name in metadata}
    plain = {name: value for name, value in metadata.items() if name not in stated}
    if key not in stated:
        values = [value for value in SUGGESTIONS[key] if _works(evidence, {**metadata, key: value})]
        if values:
            choices = " or ".join(f"`{key}: {value}`" for value in values)
            other = ", or put its Darknet .cfg beside it" if "darknet" in values else ""
            return (
                f"its outputs ({shapes}) do not show its `{key}`; "
                f"add {choices} to metadata.yaml{other}"
            )
    if stated and any(_works(evidence, plain | more) for more in _alternatives()):
        given = " and ".join(f"`{name}: {value}`" for name, value in stated.items())
        return f"its outputs ({shapes}) fit no supported head; check {given} in metadata.yaml"
    return (
        f"this kind of model is not supported: its outputs ({shapes}) fit no supported head, by "
        "their shapes or by their values in a trial run (see docs/models.md)"
    )


def _alternatives() -> Iterator[dict[str, Any]]:
    yield {}
    for key, values in SUGGESTIONS.items():
        yield from ({key: value} for value in values)


def _works(evidence: Evidence, metadata: Mapping[str, Any]) -> bool:
    try:
        return bool(_match_outputs(replace(evidence, metadata=metadata, hypothetical=True)))
    except MissingKeyError as error:
        return error.key in ("anchors", "depth_values", "output_layout", "branches")
    except HeadError:
        return False
