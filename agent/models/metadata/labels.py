"""Class names, from text files however they were saved."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from agent.config.textfiles import TextFileError, parse_yaml, read_text
from agent.errors import ModelError
from agent.system.logs import log

MAX_LABELS = 65_536
MAX_LABEL_LENGTH = 200

COCO_LABELS = tuple(
    re.split(
        r",\s*",
        """person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light,
        fire hydrant, stop sign, parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant,
        bear, zebra, giraffe, backpack, umbrella, handbag, tie, suitcase, frisbee, skis, snowboard,
        sports ball, kite, baseball bat, baseball glove, skateboard, surfboard, tennis racket,
        bottle, wine glass, cup, fork, knife, spoon, bowl, banana, apple, sandwich, orange,
        broccoli, carrot, hot dog, pizza, donut, cake, chair, couch, potted plant, bed,
        dining table, toilet, tv, laptop, mouse, remote, keyboard, cell phone, microwave, oven,
        toaster, sink, refrigerator, book, clock, vase, scissors, teddy bear, hair drier,
        toothbrush""",
    )
)

_NUMBERED = re.compile(r"(\d{1,5})(?:\s*[:,;=)]\s*|\s*[.-]\s+|\s+)(\S.*)", re.ASCII)
_FIELD = re.compile(r"""\b(id|name|display_name) *: *(\d+|"[^"]*"|'[^']*')""")
_QUOTED = re.compile(r"""(["'])(.*)\1,?""")


class Labels(tuple[str, ...]):
    """Names by class. Some heads can give a class beyond the list, which is named by number."""

    def __getitem__(self, index: Any) -> Any:
        try:
            return super().__getitem__(index)
        except IndexError:
            log.warning("The model gave a class that has no label", class_id=int(index))
            return str(index)


def read_labels(file: Path) -> list[str]:
    """Read one label a line, perhaps after its index. Blank lines and `# ` comments are skipped."""
    text = read_text(file).replace("\ufeff", "").strip()
    lines = [line.strip() for line in _unpack(text) or text.split("\n")]
    lines = [line for line in lines if line and not line.startswith("# ")]
    try:
        return tidy(_QUOTED.sub(r"\2", n) if _QUOTED.fullmatch(n) else n for n in _unnumber(lines))
    except ValueError as error:
        raise ModelError(f"{file}: {error}") from None


def by_index(names: dict[int, str]) -> list[str]:
    """Labels in order. An index that is left out is named by its number."""
    if not 0 <= min(names, default=0) <= max(names, default=0) < MAX_LABELS:
        raise ValueError(f"class numbers must be from 0 to {MAX_LABELS - 1}")
    return [names.get(index, str(index)) for index in range(max(names, default=-1) + 1)]


def tidy(names: Iterable[str]) -> list[str]:
    """Put each label on one line with no control characters, and check the limits."""
    labels = [re.sub(r"[\s\0-\x1f\x7f-\x9f\ud800-\udfff]+", " ", name).strip() for name in names]
    if not 0 < len(labels) <= MAX_LABELS:
        raise ValueError(f"there are {len(labels)} labels; list 1 to {MAX_LABELS}, one a line")
    for index, label in enumerate(labels):
        if not 0 < len(label) <= MAX_LABEL_LENGTH:
            raise ValueError(f"label {index} must have 1 to {MAX_LABEL_LENGTH} characters")
    return labels


def _unpack(text: str) -> list[str]:
    """Turn a TensorFlow label map, or a JSON or Python list or table, into plain lines."""
    if items := re.findall(r"(?m)^item\s*\{([^{}]*)\}", text):
        entries = [dict(_FIELD.findall(item)) for item in items]
        return [f"{e.get('id')}: {e.get('display_name') or e.get('name')}" for e in entries]
    if text[:1] + text[-1:] not in ("[]", "{}") or not {"'", '"'} & set(text):
        return []
    try:
        content = parse_yaml(text, "labels")
    except TextFileError:
        return []
    if not isinstance(content, dict):
        return list(map(str, content))
    if not all(map(str.isdecimal, content)) and all(str(n).isdecimal() for n in content.values()):
        return [f"{index}: {name}" for name, index in content.items()]  # as Keras writes it
    return [f"{index}: {name}" for index, name in content.items()]


def _unnumber(lines: list[str]) -> list[str]:
    matches = [match for line in lines if (match := _NUMBERED.fullmatch(line))]
    names = {int(match[1]): match[2] for match in matches}
    # "1 euro" and "2 euro", or "30 limit" and "50 limit", are whole labels.
    if not names or len(names) != len(lines) or len(set(names.values())) * 2 <= len(names):
        return lines
    if min(names) == 0:
        return by_index(names)
    if min(names) == 1 and max(names) <= len(names) * 9 / 8:  # COCO's ids have gaps
        return [names[index] for index in sorted(names)]
    return lines
