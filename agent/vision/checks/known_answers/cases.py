"""The file in a bundle that holds its known answers."""

from typing import Annotated, Literal

import cv2
from pydantic import Field

from agent.vision.checks.answers import Answer, StoredModel
from agent.vision.sources.frames import BgrPicture, Picture

FILE = "answers.json"
MAX_PICTURES = 16


class Case(StoredModel):
    picture: Annotated[str, Field(pattern=r"^\w+\.\w+$")]
    origin: str  # the name of the operator's file, for messages
    answer: Answer
    # This is the answer with red and blue exchanged, or None if it came from a label file.
    swapped: Annotated[Answer | None, Field(alias="mirrored")] = None


class Cases(StoredModel):
    schema_: Literal[1] = Field(default=1, alias="schema")
    cases: Annotated[list[Case], Field(min_length=1, max_length=MAX_PICTURES)]


def exchange_red_and_blue(picture: Picture) -> Picture:
    return BgrPicture(cv2.cvtColor(picture.bgr(), cv2.COLOR_BGR2RGB))
