"""A report's rows as CSV, as JSON and as a table."""

import csv
import functools
from collections.abc import Iterable, Iterator
from typing import TextIO

from pydantic_core import to_json
from rich.cells import cell_len

from agent.fleet.report.rows import COLUMNS, Row
from agent.fleet.table import MAX_CELL, MAX_NOTE, plain

HEADINGS = ["DEVICE", "SOURCE", "RULE", "LABEL", "START", "OBSERVED", "IN", "OUT", "VISITS"]
HEADINGS += ["MEAN DWELL", "MAX DWELL"]
TEXT_COLUMNS = 5


def write_csv(rows: Iterable[Row], out: TextIO) -> None:
    """Open `out` as UTF-8 with no newline translation.

    Excel needs the byte order mark to take it for UTF-8, and knows no time with an offset.
    """
    out.write("\N{BYTE ORDER MARK}")
    writer, as_text = csv.writer(out), functools.cache(_as_text)
    writer.writerow([*COLUMNS[:7], "utc_offset", *COLUMNS[7:]])
    for row in rows:
        start, end = row.start or "", row.end or ""
        times = start[:19].replace("T", " "), end[:19].replace("T", " "), f"UTC{start[19:]}"
        writer.writerow([*map(as_text, row[:5]), *times, *row[7:-1], as_text(row.note)])


def write_json(rows: Iterable[Row], out: TextIO) -> None:
    out.write("[")
    for number, row in enumerate(rows):
        out.write("," * bool(number) + to_json(dict(zip(COLUMNS, row, strict=True))).decode())
    out.write("]\n")


def table(rows: Iterable[Row]) -> Iterator[str]:
    """This goes through `rows` twice, first to measure the columns, so that it holds none."""
    widths, with_seconds = list(map(len, HEADINGS)), False
    for row in rows:
        with_seconds = with_seconds or bool(row.start and row.start[17:19] != "00")
        widths = list(map(max, widths, map(cell_len, _cells(row, with_seconds))))
    yield _line(HEADINGS, widths, "NOTE")
    for row in rows:
        yield _line(_cells(row, with_seconds), widths, plain(row.note or "", MAX_NOTE))


def _line(cells: list[str], widths: list[int], note: str) -> str:
    left = [c + " " * (w - cell_len(c)) for c, w in zip(cells[:TEXT_COLUMNS], widths, strict=False)]
    right = map(str.rjust, cells[TEXT_COLUMNS:], widths[TEXT_COLUMNS:])
    return "  ".join([*left, *right, note]).rstrip()


def _as_text(text: str | None) -> str | None:
    """A spreadsheet would take these for a formula, a number or a date, but for the apostrophe."""
    if not text:
        return text
    is_word = text[0].isalpha() and text.lower() not in ("true", "false")
    return plain(text if is_word else f"'{text}", 2000)


def _cells(row: Row, with_seconds: bool) -> list[str]:
    names = [plain(text or "-", MAX_CELL) for text in (row.device, row.source, row.name, row.label)]
    start = (row.start or "")[: 19 if with_seconds else 16].replace("T", " ")
    # Rounded down, so that only the whole is 100%.
    share = "-" if row.observed_share is None else f"{int(round(row.observed_share * 100, 1))}%"
    counts = ["-" if n is None else f"{n:,}" for n in (row.crossed_in, row.crossed_out, row.visits)]
    dwell = ["-" if s is None else f"{s:,.1f} s" for s in (row.mean_dwell, row.max_dwell)]
    return [*names, start, share, *counts, *dwell]
