"""Matching a model's classes to a data set's."""

from collections.abc import Mapping, Sequence

from agent.vision.inference.labelling import UNCOUNTED_CLASSES


def match_classes(labels: Sequence[str], names: Mapping[int, str]) -> dict[int, int]:
    """Map the model's class ids to the data set's, by name or by order where that agrees.

    Order serves models with no names, and Darknet's `motorbike` for COCO's `motorcycle`.
    """
    if not names:
        return {class_id: class_id for class_id in range(len(labels))}
    ids = {_plain(name): class_id for class_id, name in names.items()}
    by_name = {own: ids[_plain(name)] for own, name in enumerate(labels) if _plain(name) in ids}
    by_order = dict(enumerate(sorted(names)))
    same_order = len(labels) == len(names) and by_name.items() <= by_order.items()
    numbered = not by_name and all(label == str(own) for own, label in enumerate(labels))
    return by_order if same_order or (numbered and len(labels) == UNCOUNTED_CLASSES) else by_name


def _plain(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").split())
