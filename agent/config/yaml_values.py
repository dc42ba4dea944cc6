"""Building plain values from YAML's events, within limits that apply while it is read.

PyYAML's own loader first builds a tree of the whole text, at a kilobyte for each value.
"""

from collections.abc import Iterator
from typing import Any

import yaml

MAX_VALUES = 200_000  # counted with aliases expanded
MAX_DEPTH = 32
NULLS = ("", "~", "null", "Null", "NULL")
STANDARD = "tag:yaml.org,2002:"
TAGS = (None, "!", *(STANDARD + name for name in ("null", "str", "seq", "map")))


class TooLargeError(ValueError):
    """The text goes on from the name of the file."""


def load(text: str) -> Any:
    """Raises TooLargeError or YAMLError."""
    try:
        return _Builder(yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))).document()
    except (yaml.scanner.ScannerError, yaml.parser.ParserError, yaml.reader.ReaderError):
        # The slow parser takes a little more, such as `{a:[1]}`, and names a mistake better.
        return _Builder(yaml.parse(text, yaml.SafeLoader)).document()


class _Builder:
    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # a value, its count and its height
        self._count = self._deepest = 0

    def document(self) -> Any:
        values: list[Any] = []
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                if values:
                    raise _mistake("a second document starts here; remove the `---`", event)
                values.append(self._value(next(self._events), 0))
        return values[0] if values else None

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _mistake("an unknown alias", event)
            value, count, height = self._anchors[event.anchor]
            self._add(count, depth + height)
            return value
        if event.tag not in TAGS:
            raise _mistake("an unknown tag", event)
        if event.anchor is None:
            return self._build(event, depth)
        count, deepest, self._deepest = self._count, self._deepest, depth
        value = self._build(event, depth)
        self._anchors[event.anchor] = value, self._count - count, self._deepest - depth
        self._deepest = max(deepest, self._deepest)
        return value

    def _build(self, event: Any, depth: int) -> Any:
        self._add(1 if depth else 0, depth)
        if isinstance(event, yaml.ScalarEvent):
            is_null = event.value in NULLS if event.implicit[0] else event.tag == f"{STANDARD}null"
            return None if is_null else event.value
        if isinstance(event, yaml.SequenceStartEvent):
            return [self._value(item, depth + 1) for item in self._until_end()]
        return self._mapping(depth)

    def _mapping(self, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for start in self._until_end():
            key = self._key(start)
            if key in own:
                raise _mistake(f"`{key[:64]}` is given twice; keep one", start)
            value = self._value(next(self._events), depth + 1)
            if key != "<<" or not getattr(start, "implicit", (False,))[0]:
                own[key] = value
                continue
            for group in reversed(value if isinstance(value, list) else [value]):
                if not isinstance(group, dict):
                    raise _mistake("`<<` takes a group of `key: value` lines", start)
                merged |= group
        return merged | own if merged else own

    def _key(self, event: Any) -> str:
        count = self._count
        key, self._count = self._value(event, 1), count
        if isinstance(event, yaml.ScalarEvent):
            return str(event.value)
        if not isinstance(key, str):
            raise _mistake("a key must be plain text", event)
        return key

    def _until_end(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _add(self, count: int, depth: int) -> None:
        self._count += count
        if self._count > MAX_VALUES:
            raise TooLargeError(f"holds over {MAX_VALUES:,} values, aliases included")
        if depth > self._deepest:
            self._deepest = depth
        if depth >= MAX_DEPTH:
            raise TooLargeError(f"is nested over {MAX_DEPTH} levels deep")


def _mistake(problem: str, event: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
