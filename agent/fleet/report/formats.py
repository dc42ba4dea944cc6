"""A report's rows as CSV, as JSON and as a table."""

import csv
import functools
import itertools
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TextIO

from pydantic_core import to_json
from rich.cells import cell_len

from agent.fleet.report.rows import COLUMNS, Row
from agent.fleet.report.site_rows import SITE_COLUMNS, SiteRow
from agent.fleet.table import MAX_CELL, MAX_NOTE, plain

MAX_HELD_BYTES = 20_000_000  # of a table in memory; a longer one goes to a temporary file
MONTHS = "january february march april may june july august september october november december"
WORD_AND_NUMBER = re.compile(r"([a-z]{3,})[ ./-]*\d[\d ,./-]*")


class Layout(NamedTuple):
    """How one kind of row is printed. Its columns are names, `start`, `end` and then figures."""

    columns: list[str]
    names: list[str]  # the table's headings before START
    figures: list[str]  # and those after it
    cells: Callable[[Any], tuple[list[str | None], list[str]]]  # a row's names and figures
    optional: int = 0  # so many of the last figures are left out of a table that has none of them


def _device_cells(row: Row) -> tuple[list[str | None], list[str]]:
    counts = map(_count, (row.crossed_in, row.crossed_out, row.visits))
    dwell = ["-" if s is None else f"{s:,.1f} s" for s in (row.mean_dwell, row.max_dwell)]
    device = f"{row.device} ({row.site})" if row.site else row.device
    names = [device, row.source, row.name, row.label]
    speeds = ["-" if n is None else f"{n:,.1f} km/h" for n in (row.mean_speed, row.p85_speed)]
    unpaired = "-" if row.unpaired_share is None else f"{row.unpaired_share:.1%}"
    route = [_count(row.finished), *speeds, unpaired]
    return names, [_percent(row.observed_share), *counts, *dwell, *route]


def _site_cells(row: SiteRow) -> tuple[list[str | None], list[str]]:
    counts = map(_count, (row.crossed_in, row.crossed_out, row.occupancy, row.left_over))
    return [row.site, row.label], [_percent(row.observed), *counts]


def _occupancy_cells(row: SiteRow) -> tuple[list[str | None], list[str]]:
    names, figures = _site_cells(row)
    return names, figures[:-1]


ROUTE_HEADINGS = ["COUNT", "MEAN SPEED", "P85 SPEED", "UNPAIRED"]
BY_DEVICE = Layout(
    COLUMNS,
    ["DEVICE", "SOURCE", "RULE", "LABEL"],
    ["OBSERVED", "IN", "OUT", "VISITS", "MEAN DWELL", "MAX DWELL", *ROUTE_HEADINGS],
    _device_cells,
    optional=len(ROUTE_HEADINGS),
)
BY_SITE = Layout(
    SITE_COLUMNS, ["SITE", "LABEL"], ["OBSERVED", "IN", "OUT", "INSIDE", "LEFT OVER"], _site_cells
)
OCCUPANCY = BY_SITE._replace(figures=BY_SITE.figures[:-1], cells=_occupancy_cells)


def write_csv(rows: Iterable[Any], out: TextIO, layout: Layout = BY_DEVICE) -> None:
    """Open `out` as UTF-8 with no newline translation.

    Excel needs the byte order mark to take it for UTF-8, and knows no time with an offset.
    """
    out.write("\N{BYTE ORDER MARK}")
    writer, cached_text = csv.writer(out), functools.cache(as_text)
    columns, names = layout.columns, layout.columns.index("start")
    writer.writerow([*columns[: names + 2], "utc_offset", *columns[names + 2 :]])
    for row in rows:
        start, end = row.start or "", row.end or ""
        rest = [cached_text(cell) if isinstance(cell, str) else cell for cell in row[names + 2 :]]
        times = start[:19].replace("T", " "), end[:19].replace("T", " "), f"UTC{start[19:]}"
        writer.writerow([*map(cached_text, row[:names]), *times, *rest])


def records(rows: Iterable[Any], layout: Layout = BY_DEVICE) -> Iterator[dict[str, Any]]:
    return (dict(zip(layout.columns, row, strict=True)) for row in rows)


def write_json(rows: Iterable[Any], out: TextIO, layout: Layout = BY_DEVICE) -> None:
    out.write("[")
    for number, record in enumerate(records(rows, layout)):
        out.write("," * bool(number) + to_json(record).decode())
    out.write("]\n")


def table(rows: Iterable[Any], layout: Layout = BY_DEVICE) -> Iterator[str]:
    """Yield the lines of a table. Its cells wait in a file until the columns have been measured."""
    headings, start = [*layout.names, "START", *layout.figures], len(layout.names)
    cached_name = functools.cache(lambda name: plain(name or "-", MAX_CELL))
    with tempfile.SpooledTemporaryFile(MAX_HELD_BYTES, "w+", encoding="utf-8") as spool:
        columns: list[set[str]] = [set() for _ in headings]  # each column's different cells
        for row in rows:
            names, figures = layout.cells(row)
            cells = [*map(cached_name, names), (row.start or "")[:19].replace("T", " "), *figures]
            for column, cell in zip(columns, cells, strict=True):
                column.add(cell)
            spool.write("\t".join([*cells, plain(row.note or "", MAX_NOTE)]) + "\n")
        optional = len(columns) - layout.optional
        if all(column <= {"-"} for column in columns[optional:]):
            del columns[optional:]
        padded = [
            _padded({heading, *column}, is_figure=number > start)
            for number, (heading, column) in enumerate(zip(headings, columns, strict=False))
        ]
        if all(time.endswith(":00") for time in columns[start]):
            padded[start] = {cell: text[:16] for cell, text in padded[start].items()}
        spool.seek(0)
        for line in itertools.chain(["\t".join([*headings, "NOTE"])], spool):
            *cells, note = line.split("\t")
            yield "  ".join([*map(dict.__getitem__, padded, cells), note]).rstrip()


def _padded(cells: set[str], is_figure: bool) -> dict[str, str]:
    """Return each cell as wide as the widest. Figures go to the right, and names to the left."""
    width = max(map(cell_len, cells))
    if is_figure:
        return {cell: cell.rjust(width) for cell in cells}
    return {cell: cell + " " * (width - cell_len(cell)) for cell in cells}


def as_text(text: str | None) -> str | None:
    """Put an apostrophe before what a spreadsheet would take for a formula, number or date."""
    if not text:
        return text
    found = WORD_AND_NUMBER.fullmatch(text.lower())
    is_date = found and any(month.startswith(found[1]) for month in MONTHS.split())
    is_word = text[0].isalpha() and text.lower() not in ("true", "false") and not is_date
    return plain(text if is_word else f"'{text}", 2000)


def _count(number: int | None) -> str:
    return "-" if number is None else f"{number:,}"


def _percent(share: float | None) -> str:
    """The share is rounded down, so that only the whole is 100%."""
    return "-" if share is None else f"{int(round(share * 100, 1))}%"
