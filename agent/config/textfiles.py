"""Text and YAML files as people really save them."""

import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml

from agent.errors import AgentError

MAX_TEXT_BYTES = 2_000_000
MAX_YAML_VALUES = 200_000  # counted with aliases expanded
MAX_YAML_DEPTH = 32


class TextFileError(AgentError):
    """The text names the file and, where there is one, the line."""


def read_text(file: Path) -> str:
    """Read UTF-8, UTF-16 or Windows-1252, without the byte order mark and with plain newlines."""
    from charset_normalizer import from_bytes

    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise TextFileError(f"{file}: {error.strerror}") from error
    if len(content) > MAX_TEXT_BYTES:
        raise TextFileError(f"{file} is over the limit of {MAX_TEXT_BYTES:,} bytes")
    match = from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if match is None or "\0" in str(match):
        raise TextFileError(f"{file} is not text in a known encoding; save it as UTF-8")
    return re.sub(r"\r\n?", "\n", str(match))


def read_yaml(file: Path) -> dict[str, Any]:
    content = parse_yaml(read_text(file), str(file))
    if content is None:
        return {}
    if not isinstance(content, dict):
        raise TextFileError(f"{file} must hold `key: value` lines, with a space after the colon")
    return content


def parse_yaml(text: str, name: str) -> Any:
    """Every scalar but null stays text, for the reader's schema to convert.

    YAML's own guesses would turn the id 007 into 7, and the label `no` into False.
    """
    try:
        content = yaml.load(_with_plain_spaces(text), _Loader)
    except yaml.MarkedYAMLError as error:
        # Only the position is given: the line itself may hold a password.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise TextFileError(f"{name}{line}: {_explain(error.problem or '')}") from None
    except yaml.YAMLError:
        raise TextFileError(f"{name} holds a control character; save it as plain text") from None
    except RecursionError:
        raise TextFileError(f"{name} is nested over {MAX_YAML_DEPTH} levels deep") from None
    _check_size(name, content)
    return content


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [rule for rule in rules if rule[0].endswith((":null", ":merge"))]
        for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }
    # Tags such as !!int would raise errors of their own.
    yaml_constructors = {  # noqa: RUF012
        tag: constructor
        for tag, constructor in yaml.SafeLoader.yaml_constructors.items()
        if tag is None or tag.endswith((":null", ":str", ":seq", ":map"))
    }

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen: set[Hashable] = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise yaml.MarkedYAMLError(None, None, "a key must be plain text", key.start_mark)
            if key.value in seen:
                problem = f"`{key.value}` is given twice; keep one"
                raise yaml.MarkedYAMLError(None, None, problem, key.start_mark)
            seen.add(key.value)
        return node

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        super().flatten_mapping(node)
        # Merges of merges would otherwise double in size at each level.
        node.value = list({key.value: (key, value) for key, value in node.value}.values())


def _with_plain_spaces(text: str) -> str:
    """Text that was copied from a web page has no-break spaces in its indents and after keys."""
    return re.sub(
        r"(?m)^[ \xa0-]*([\w-]+:\xa0)?", lambda start: start[0].replace("\xa0", " "), text
    )


def _explain(problem: str) -> str:
    if "mapping values" in problem:
        return "check the indent, and the space after each colon; quote a value that holds `: `"
    if "'`'" in problem:
        return "remove the ``` lines, or put a value that starts with ` in 'single quotes'"
    if "'\\t'" in problem:
        return "YAML does not allow tabs; indent with spaces"
    if re.search("alias|tag|cannot start any token|escape", problem):
        return "a value starts with or holds a special character; put it in 'single quotes'"
    return problem


def _check_size(file: str, content: object) -> None:
    level, total = [content], 0
    for _ in range(MAX_YAML_DEPTH):
        groups = [
            v.values() if isinstance(v, dict) else v for v in level if type(v) in (dict, list)
        ]
        total += sum(map(len, groups))  # type: ignore[arg-type]
        if total > MAX_YAML_VALUES:
            raise TextFileError(f"{file} holds over {MAX_YAML_VALUES:,} values, aliases included")
        level = [value for group in groups for value in group]  # type: ignore[attr-defined]
    if level:
        raise TextFileError(f"{file} is nested over {MAX_YAML_DEPTH} levels deep")
