"""Loads YAML with PyYAML, after checking that the text is within our limits."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import yaml

MAX_VALUES = 200_000  # An alias counts as all the values that it stands for.
MAX_DEPTH = 32
NULL = re.compile(r"(~|null|Null|NULL|)\Z")
STANDARD = "tag:yaml.org,2002:"
TAGS = (None, "!", *(STANDARD + name for name in ("null", "str", "seq", "map")))


class TooLargeError(ValueError):
    """The message is the rest of a sentence that begins with the file's name."""


class _TextResolver(yaml.resolver.BaseResolver):
    """Knows null and `<<`, and leaves every other scalar as text."""


_TextResolver.add_implicit_resolver(f"{STANDARD}null", NULL, None)
_TextResolver.add_implicit_resolver(f"{STANDARD}merge", re.compile(r"<<\Z"), "<")


class _PythonLoader(_TextResolver, yaml.SafeLoader):
    """It is slow, but accepts a little more, such as `{a:[1]}`, and explains mistakes better."""


class _FastLoader(_TextResolver, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """It uses libyaml, where PyYAML was built with it."""


def load(text: str) -> Any:
    """Parse the text. Raises TooLargeError or YAMLError."""
    try:
        _check(yaml.parse(text, _FastLoader))
    except (yaml.scanner.ScannerError, yaml.parser.ParserError, yaml.reader.ReaderError):
        _check(yaml.parse(text, _PythonLoader))
        return yaml.load(text, _PythonLoader)
    return yaml.load(text, _FastLoader)


@dataclass
class _Size:
    values: int = 1
    levels: int = 0


@dataclass
class _Collection:
    """A list or a group whose end has not been reached yet."""

    anchor: str | None
    values_before: int
    is_group: bool
    levels: int = 0
    keys: set[str] = field(default_factory=set)
    has_key: bool = False  # A key has been read, and its value comes next.


def _check(events: Iterable[Any]) -> None:
    """Check the text as it streams by, since loading takes 500 bytes for each value."""
    anchors: dict[str | None, _Size] = {}
    stack, values = [_Collection(None, 0, is_group=False)], -1
    for event in events:
        parent = stack[-1]
        if isinstance(event, yaml.CollectionEndEvent):
            stack.pop()
            anchors[parent.anchor] = _Size(values - parent.values_before, parent.levels)
            stack[-1].levels = max(stack[-1].levels, parent.levels + 1)
        if not isinstance(event, yaml.NodeEvent):
            continue
        size = _size(event, anchors)
        parent.has_key = parent.is_group and not parent.has_key
        if parent.has_key:
            _check_key(event, parent.keys)
            continue
        parent.levels = max(parent.levels, size.levels + 1)
        if values + size.values > MAX_VALUES:
            raise TooLargeError(f"holds over {MAX_VALUES:,} values, aliases included")
        if len(stack) + size.levels > MAX_DEPTH:
            raise TooLargeError(f"is nested over {MAX_DEPTH} levels deep")
        if isinstance(event, yaml.CollectionStartEvent):
            is_group = isinstance(event, yaml.MappingStartEvent)
            stack.append(_Collection(event.anchor, values, is_group))
        values += size.values


def _size(event: Any, anchors: dict[str | None, _Size]) -> _Size:
    if isinstance(event, yaml.AliasEvent):
        if event.anchor not in anchors:
            raise _mistake("an unknown alias", event)
        return anchors[event.anchor]
    if event.tag not in TAGS:
        raise _mistake("an unknown tag", event)
    if isinstance(event, yaml.ScalarEvent):
        anchors[event.anchor] = _Size()
    return _Size()


def _check_key(event: Any, keys: set[str]) -> None:
    if not isinstance(event, yaml.ScalarEvent) or (event.implicit[0] and NULL.match(event.value)):
        raise _mistake("a key must be text; put it in 'single quotes'", event)
    if event.value in keys:
        raise _mistake(f"`{event.value[:64]}` is given twice; keep one", event)
    keys.add(event.value)


def _mistake(problem: str, event: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
