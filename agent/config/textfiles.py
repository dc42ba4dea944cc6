"""Text and YAML files as people really save them."""

import functools
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from agent.config import yaml_loader
from agent.errors import AgentError
from agent.system.imports import hidden

if TYPE_CHECKING:
    from bs4.dammit import UnicodeDammit

MAX_TEXT_BYTES = 2_000_000
# Beautiful Soup loads whichever of these is installed, which can take over 10 MB.
UNUSED_BY_US = ("cchardet", "chardet", "charset_normalizer", "html5lib", "lxml", "soupsieve")


class TextFileError(AgentError):
    """The text names the file and, where there is one, the line."""


def read_text(file: Path) -> str:
    """Read UTF-8, UTF-16 or Windows-1252, without the byte order mark and with plain newlines."""
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise TextFileError(f"{file}: {error.strerror}") from error
    if len(content) > MAX_TEXT_BYTES:
        raise TextFileError(f"{file} is over the limit of {MAX_TEXT_BYTES:,} bytes")
    if not content:  # Beautiful Soup 4.13, which Debian 13 has, would read this as "b''".
        return ""
    text = _decoder()(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    if text is None or "\0" in text or "\ufffd" in text:
        raise TextFileError(f"{file} is not text in a known encoding; save it as UTF-8")
    return re.sub(r"\r\n?", "\n", text)


@functools.cache
def _decoder() -> "type[UnicodeDammit]":
    with hidden(*UNUSED_BY_US):
        from bs4.dammit import UnicodeDammit

    return UnicodeDammit


def read_yaml(file: Path) -> dict[str, Any]:
    content = parse_yaml(read_text(file), str(file))
    if content is None:
        return {}
    if not isinstance(content, dict):
        raise TextFileError(f"{file} must hold `key: value` lines, with a space after the colon")
    return content


def parse_yaml(text: str, name: str) -> Any:
    """Parse YAML, leaving every scalar but null as text for the reader's schema to convert.

    YAML's own guesses would turn the id 007 into 7, and the label `no` into False.
    """
    try:
        return yaml_loader.load(_with_plain_spaces(text))
    except yaml.MarkedYAMLError as error:
        # Only the position is given: the line itself may hold a password.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise TextFileError(f"{name}{line}: {_explain(error.problem or '')}") from None
    except yaml.YAMLError:
        raise TextFileError(f"{name} holds a control character; save it as plain text") from None
    except yaml_loader.TooLargeError as error:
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
    if "another document" in problem:
        return "a second document starts here; remove the `---`"
    if "second occurrence" in problem:
        return "this `&name` is used twice; rename one"
    if "twice" not in problem and re.search("alias|tag|cannot start any token|escape", problem):
        return "a value starts with or holds a special character; put it in 'single quotes'"
    return problem
