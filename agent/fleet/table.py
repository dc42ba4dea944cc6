"""The fleet as text for a terminal."""

import unicodedata
from collections import Counter
from collections.abc import Sequence

from rich.cells import cell_len
from rich.text import Text

from agent.fleet.summary import FAILED, WORST_FIRST, Row, SettingsSummary, Update
from agent.protocol.messages import Model
from agent.protocol.topics import DEFAULT_MODEL

NUMBERS = ("FPS", "MEMORY", "TEMP")
HEADINGS = ("DEVICE", "STATE", "GROUP", "SITE", "MODEL", "BACKEND", *NUMBERS, "AGENT", "ADDRESS")
COLOURS = {"online": "green", "degraded": "yellow", "offline": "red", "unknown": "magenta"}
MAX_CELL = 100
MAX_NOTE = 300
MAX_NOTES = 5


def table(rows: Sequence[Row]) -> list[Text]:
    """A line a device, under a heading. Laid out here, as rich's tables take seconds for 1,000."""
    cells = [list(HEADINGS), *([plain(c, MAX_CELL) for c in _cells(row)] for row in rows)]
    for column in map(HEADINGS.index, ("ADDRESS", "SITE")):
        if all(line[column] == "-" for line in cells[1:]):
            for line in cells:
                del line[column]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def padded(line: list[str]) -> list[str]:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        return [
            f"{gap}{cell}  " if heading in NUMBERS else f"{cell}{gap}  "
            for heading, cell, gap in zip(cells[0], line, gaps, strict=True)
        ]

    lines = [Text("".join([*padded(cells[0]), "PROBLEMS"]), style="bold")]
    for row, line in zip(rows, cells[1:], strict=True):
        name, state, *rest = padded(line)
        lines.append(Text.assemble(name, (state, COLOURS[row["state"]]), *rest, _notes(row)))
        lines[-1].rstrip()
    return lines


def tally(rows: Sequence[Row]) -> str:
    states = Counter(row["state"] for row in rows)
    parts = ", ".join(f"{states[state]:,} {state}" for state in WORST_FIRST if states[state])
    return f"{len(rows):,} device{'s' * (len(rows) != 1)}" + (f": {parts}" if parts else "")


def limits(rows: Sequence[Row]) -> list[str]:
    """Say what cannot be changed from afar, once for all the devices that it is true of."""
    devices: dict[str, list[str]] = {}
    for row in rows:
        if fixed := [*(row["fixed"] or ()), *(f"{name} (locked)" for name in row["locked"])]:
            devices.setdefault(", ".join(fixed), []).append(row["device"])
    notes = []
    for what, names in sorted(devices.items(), key=lambda each: -len(each[1])):
        more = f" and {len(names) - MAX_NOTES:,} more" if len(names) > MAX_NOTES else ""
        where = ", ".join(names[:MAX_NOTES]) + more
        notes.append(plain(f"Not changeable from afar on {where}: {what}", 2 * MAX_NOTE))
    return notes


def plain(text: str, most: int) -> str:
    """Text from a device, without the characters that a terminal would obey."""
    if len(text) > most:
        text = text[: most - 1] + "…"
    if text.isprintable():
        return text
    return "".join(" " if unicodedata.category(char)[0] in "CZ" else char for char in text)


def _cells(row: Row) -> list[str]:
    fps, memory, heat = row["fps"], row["memory_bytes"], row["temperature"]
    models = row["models"] or {DEFAULT_MODEL: row["model"]}
    return [
        row["device"],
        row["state"],
        row["group"] or "-",
        row["site"] or "-",
        ", ".join(_model(name, model) for name, model in models.items()),
        ", ".join(dict.fromkeys(m["backend"] for m in models.values() if m)) or "-",
        "-" if fps is None else f"{fps:.1f}",
        "-" if memory is None else f"{memory / 1e6:,.0f} MB",
        "-" if heat is None else f"{heat:.0f} °C",
        row["version"] or "-",
        row["address"] or "-",
    ]


def _model(name: str, model: Model | None) -> str:
    title = f"{model['name']} {model['version']}".strip() if model else "-"
    return title if name == DEFAULT_MODEL else f"{name}: {title}"


def _notes(row: Row) -> str:
    notes = [
        ": ".join(filter(None, [problem.get("source"), problem["message"] or problem["code"]]))
        for problem in row["problems"]
    ]
    if len(notes) > MAX_NOTES:
        notes[MAX_NOTES:] = [f"and {len(notes) - MAX_NOTES} more"]
    if row["state"] == "unknown":
        notes.append("the broker has no status for it")
    if (last := row["last_known"]) and last["models"]:
        notes.append(f"last ran {', '.join(_model(*each) for each in last['models'].items())}")
    if last and last["newest_retained"]:
        notes.append(f"newest retained message {last['newest_retained'][:19]}Z")
    if (settings := row["settings"]) and settings["differs"]:
        notes.append(f"settings differ within the group ({settings['fingerprint']})")
    notes += row["failed_rollouts"]
    updates: dict[str, Update | SettingsSummary | None] = {"update": row["update"]}
    updates |= {"settings": settings, "upgrade": row["upgrade"]}
    updates |= {f"update of {name}": each for name, each in row["named_updates"].items()}
    for what, update in updates.items():
        if update and update["state"] and update["state"] != "active":
            state = update["state"].replace("_", " ").replace("probation", "on probation")
            failed = update["state"] in FAILED and update["reason"]
            notes.append(f"{what} {state}: {update['reason']}" if failed else f"{what} {state}")
        elif update and update.get("comparing"):
            notes.append(f"{what} not compared yet")
    return "; ".join(plain(note, MAX_NOTE) for note in notes)
