"""Classifiers: one score for each class. The classes exclude each other, or are independent."""

import math
from dataclasses import dataclass

import numpy as np

from decoders.evidence import Decoder, Evidence, HeadError
from decoders.geometry import Placement
from decoders.results import Classes, Thresholds
from decoders.tensors import Outputs, Tensor, sigmoid, softmax

TOP = 5


@dataclass(frozen=True)
class Classifier:
    scores: Tensor
    logits: bool
    independent: bool

    def __call__(self, outputs: Outputs, placement: Placement, wanted: Thresholds) -> Classes:
        scores = self.scores.read(outputs)
        if self.logits:
            scores = (
                softmax(scores) if len(scores) > 1 and not self.independent else sigmoid(scores)
            )
        scores = np.fmin(np.fmax(scores, 0), 1)  # which also turns a NaN into 0
        order = (-scores).argsort(kind="stable")
        if wanted.class_ids is not None:
            order = order[np.isin(order, list(wanted.class_ids))]
        count = np.count_nonzero(scores[order] >= wanted.conf) if self.independent else TOP
        order = order[: min(count, wanted.max_results)]
        return Classes(scores[order], order, self.independent)


def match(evidence: Evidence) -> Decoder | None:
    spec, *others = evidence.outputs
    classes = math.prod(spec.shape)
    if others or classes not in spec.shape:
        return None
    if {evidence.settle(key, "classify") for key in ("head", "task")} != {"classify"}:
        return None
    scores = Tensor.of(0, spec, split=(classes,))
    logits, stated = evidence.are_logits(scores), evidence.metadata.keys()
    if not (evidence.is_declared or evidence.label_count or evidence.is_softmax(scores)):
        if logits and classes > 1 and abs(np.linalg.norm(evidence.sample(scores)) - 1) < 0.02:
            raise HeadError(f"it gives an embedding of {classes} numbers, which is not supported")
        evidence.assume("task", f"its {classes} numbers are scores, and no embedding", "classify")
    # Hugging Face's `problem_type` tells it too.
    if logits and classes > 1 and not evidence.is_from_ultralytics and "problem_type" not in stated:
        evidence.assume("scores", "its classes exclude each other", "logits", "independent")
    independent = evidence.metadata.get("scores") == "independent"
    if independent:
        evidence.settle("scores")
    elif not logits and classes > 1:  # A softmax adds up to 1, give or take its rounding.
        independent = bool(abs(evidence.sample(scores).sum() - 1) > 0.05 + classes / 256)
    decode = Classifier(scores, logits, independent)
    height, width = evidence.size
    return Decoder(
        "classify", classes, decode, {"resize": "crop" if height == width else "stretch"}
    )
