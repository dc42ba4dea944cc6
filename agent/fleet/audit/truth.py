"""`truth.csv`, the person's count, also as a spreadsheet saves it."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import cast

from agent.config.fields import unknown
from agent.config.textfiles import read_text
from agent.errors import AgentError
from agent.fleet.audit.folder import DIRECTIONS, Audit, Counts, Direction, write
from agent.fleet.report.formats import as_text

COLUMNS = ("clip", "line", "direction", "label", "count")


def read_truth(file: Path, audit: Audit) -> dict[str, Counts]:
    """Return the counts by clip. A clip with no row has not been counted."""
    if not file.exists():
        return {}
    lines = read_text(file).splitlines(keepends=True)
    skipped = next((n for n, line in enumerate(lines) if not _is_preamble(line)), None)
    if skipped is None:
        return {}
    rows = csv.reader(lines[skipped:], delimiter=max(",;\t", key=lines[skipped].count))
    truth: dict[str, Counts] = {}
    try:
        heading = [cell.strip().casefold() for cell in next(rows)]
        if not set(COLUMNS) <= set(heading):
            raise ValueError(f"the columns must be {','.join(COLUMNS)}")
        for row in rows:
            cells = dict(zip(heading, (c.strip().removeprefix("'") for c in row), strict=False))
            if any(wanted := [cells.get(column, "") for column in COLUMNS]):
                _add_row(truth, audit, *wanted)
    except (ValueError, csv.Error) as error:
        raise AgentError(f"{file}, line {skipped + rows.line_num}: {error}") from None
    return truth


def write_truth(file: Path, truth: Mapping[str, Counts]) -> None:
    text = io.StringIO()
    rows = csv.writer(text)
    rows.writerow(COLUMNS)
    for clip, counts in sorted(truth.items()):
        for key, count in sorted(counts.items()):
            rows.writerow([*map(as_text, (clip, *key)), count])
        if not counts:
            rows.writerow([as_text(clip), "", "", "", 0])
    # Only with the byte order mark does Excel take other letters than ASCII's for UTF-8.
    write(file, text.getvalue().encode("utf-8" if text.getvalue().isascii() else "utf-8-sig"))


def _is_preamble(line: str) -> bool:
    return not line.strip(',;" \t\n') or line.lower().lstrip('"').startswith("sep=")


def _add_row(truth: dict[str, Counts], audit: Audit, *cells: str) -> None:
    clip, line, direction, label, count = cells
    clip = _known("clip", clip, [each.id for each in audit.clips])
    if not (number := re.fullmatch(r"(\d{1,6})(?:[.,]0{1,2})?", count)):
        raise ValueError(f"the count must be a whole number, and is `{count[:20]}`")
    counts = truth.setdefault(clip, Counter())
    if not (int(number[1]) or (line and direction and label)):
        return
    if not label:
        raise ValueError("give the label, such as `person`")
    labels = {key[2] for each in audit.clips for key in each.counted()}
    key = (
        _known("line", line, audit.lines()),
        cast(Direction, _known("direction", direction, DIRECTIONS)),
        _alike(label, labels) or label,
    )
    if key in counts:
        raise ValueError(f"{clip} has a second row for {', '.join(key)}; add the two up")
    counts[key] = int(number[1])


def _known(kind: str, text: str, names: Collection[str]) -> str:
    if not (name := _alike(text, names)):
        raise ValueError(unknown(kind, text[:64], names))
    return name


def _alike(text: str, names: Collection[str]) -> str | None:
    """A spreadsheet drops the zeros before a number, and capitalises words."""

    def plain(name: str) -> str:
        return str(int(name)) if name.isdecimal() else unicodedata.normalize("NFC", name).casefold()

    return text if text in names else next((n for n in names if plain(n) == plain(text)), None)
