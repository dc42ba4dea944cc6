"""Noticing a table whose scores were quantised on the same scale as its boxes in pixels."""

import numpy as np

from backends.contract import Array, Spec
from decoders.evidence import Evidence, HeadError
from decoders.tensors import Tensor, holds_ids

LEVELS = 256
HARMLESS_STEP = 0.5  # Scores of 0.25, the usual threshold, are still rounded up.


def check_score_steps(evidence: Evidence) -> None:
    """Refuse steps so coarse that every score rounds to 0, and note those that lose low scores."""
    for index, spec in evidence.of_rank(2):
        if min(spec.shape) < 5 or holds_ids(spec):
            continue
        sample = evidence.sample(Tensor.of(index, spec, int(spec.shape[1] < spec.shape[0])))
        if sample.any(0).all() or (step := _step(spec, sample)) <= HARMLESS_STEP:
            continue
        cause = f"its scores share a quantisation scale with its boxes, in steps of {step:.2g}"
        if step >= 2:
            raise HeadError(
                f"{cause}, so every score is 0; quantise the original with `edge-agent model "
                "optimise`, or leave its last layers in floats"
            )
        lowest = round(step / 2, 2)
        evidence.assume("conf", f"no score under {lowest} is needed: {cause}", lowest)


def _step(spec: Spec, sample: Array) -> float:
    """Return the quantiser's step, or 0. A quantised graph may give its values as floats."""
    if np.dtype(spec.dtype).kind != "f":
        return spec.scale
    values = np.unique(sample)
    if not LEVELS // 8 <= len(values) <= LEVELS:
        return 0
    step = float(np.diff(values).min())
    steps = values / step
    is_regular = np.abs(steps - np.rint(steps)).max() < 0.05 and np.ptp(steps) < LEVELS
    # Whole pixels come from a grid of cells, and not from a quantiser.
    return step if is_regular and step % 1 else 0
