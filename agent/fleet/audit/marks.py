"""`marks.json`: each key that the person pressed, so that they can stop and carry on later."""

from collections import Counter
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from agent.config.fields import Name
from agent.fleet.audit.folder import Counts, Direction, Folder, read_json, write


class Mark(BaseModel, allow_inf_nan=False):
    line: Name
    direction: Direction
    label: Annotated[str, Field(min_length=1, max_length=200)]
    time: float | None = None  # seconds into the clip; not known for a row of `truth.csv`


class Progress(BaseModel, allow_inf_nan=False):
    marks: Annotated[list[Mark], Field(max_length=5000)] = []
    position: float = 0  # seconds into the recording
    done: bool = False

    def counts(self) -> Counts:
        return Counter((mark.line, mark.direction, mark.label) for mark in self.marks)


class Marks(BaseModel):
    format: Literal[1] = 1
    clips: dict[str, Progress] = {}
    revealed: list[str] = []  # the clips whose count by the device has been shown
    revised: list[str] = []  # those that were changed afterwards


def read_marks(folder: Folder) -> Marks:
    file = folder.path / "marks.json"
    return read_json(file, Marks) if file.exists() else Marks()


def write_marks(folder: Folder, marks: Marks) -> None:
    write(folder.path / "marks.json", marks.model_dump_json().encode())
