"""The one way to keep a small record on a card: whole, with a checksum, and a copy beside it.

The copy is written second. So it holds the previous record while the file is being replaced, and
the same one afterwards, which means that damage to either loses nothing.
"""

import contextlib
import hashlib
import json
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from agent.errors import AgentError
from agent.system import disk

T = TypeVar("T", bound=BaseModel)


class DamagedRecordError(AgentError):
    """Neither the file nor its copy can be understood."""


def read(file: Path, shape: type[T]) -> T | None:
    """Read a record, or None if there is none. Raises OSError if a later try may succeed."""
    failures: list[Exception] = []
    for each in _places(file):
        try:
            fields = json.loads(each.read_bytes())
            # Records of releases before 0.3 have no checksum.
            if fields.pop("checksum", None) in (None, _checksum(fields)):
                return shape.model_validate(fields)
            failures.append(ValueError())
        except (FileNotFoundError, NotADirectoryError):
            pass
        except (OSError, ValueError, TypeError, AttributeError, RecursionError) as error:
            failures.append(error)
    if unreadable := next((each for each in failures if isinstance(each, OSError)), None):
        raise unreadable
    if failures:
        raise DamagedRecordError(f"{file} is damaged, or from a newer release")
    return None


def write(file: Path, record: BaseModel) -> None:
    """Write a record for its owner alone to read, as it may hold a password. Raises OSError."""
    for each in _places(file):
        disk.write_whole(each, _encode(record), mode=0o600)


def mend(file: Path, record: BaseModel) -> None:
    """Write the record, unless both of its files already hold it."""
    with contextlib.suppress(OSError):
        if all(each.read_bytes() == _encode(record) for each in _places(file)):
            return
    write(file, record)


def set_aside(file: Path) -> None:
    for each in _places(file):
        with contextlib.suppress(FileNotFoundError):
            each.replace(file.with_suffix(".damaged"))


def _places(file: Path) -> tuple[Path, Path]:
    return file, file.with_suffix(".copy")


def _encode(record: BaseModel) -> bytes:
    fields = record.model_dump()  # pydantic's own JSON refuses a path that is not UTF-8
    return json.dumps(fields | {"checksum": _checksum(fields)}, indent=1).encode()


def _checksum(fields: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(fields).encode()).hexdigest()
