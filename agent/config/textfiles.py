"""Text and YAML files as people really save them."""

import math
import re
from pathlib import Path
from typing import Any

import yaml

from agent.config import yaml_values
from agent.errors import AgentError

MAX_TEXT_BYTES = 2_000_000
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # the first that fits is taken
# Western text has its accents among plain letters. GBK or Windows-1251 would be garbled.
NOT_WESTERN = r"[^\0-\x7f]{4}"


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
    # The library's own ranking is made for prose, and garbles a UTF-8 password with an accent.
    fits = from_bytes(
        content, cp_isolation=ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    match = min(fits, key=lambda fit: ENCODINGS.index(fit.encoding), default=None)
    text = str(match)
    if not match or "\0" in text or (match.encoding == "cp1252" and re.search(NOT_WESTERN, text)):
        raise TextFileError(f"{file} is not text in a known encoding; save it as UTF-8")
    return re.sub(r"\r\n?", "\n", text)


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
        return yaml_values.load(_with_plain_spaces(text))
    except yaml.MarkedYAMLError as error:
        # Only the position is given: the line itself may hold a password.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise TextFileError(f"{name}{line}: {_explain(error.problem or '')}") from None
    except yaml.YAMLError:
        raise TextFileError(f"{name} holds a control character; save it as plain text") from None
    except yaml_values.TooLargeError as error:
        raise TextFileError(f"{name} {error}") from None


def _with_plain_spaces(text: str) -> str:
    """Text that was copied from a web page has no-break spaces in its indents and after keys."""
    indents = re.compile(r"(?m)^[ \xa0-]*([\w-]+:\xa0)?")
    return (
        indents.sub(lambda start: start[0].replace("\xa0", " "), text) if "\xa0" in text else text
    )


def _explain(problem: str) -> str:
    if "mapping values" in problem:
        return "check the indent, and the space after each colon; quote a value that holds `: `"
    if "'`'" in problem:
        return "remove the ``` lines, or put a value that starts with ` in 'single quotes'"
    if "'\\t'" in problem:
        return "YAML does not allow tabs; indent with spaces"
    if "twice" not in problem and re.search("alias|tag|cannot start any token|escape", problem):
        return "a value starts with or holds a special character; put it in 'single quotes'"
    return problem
