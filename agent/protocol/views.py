"""The format of `views/<source>.json`, which holds what a camera is known to look at."""

from typing import Literal, get_args

from pydantic import BaseModel

ViewFault = Literal["source_blocked", "source_blurred", "source_moved"]
VIEW_FAULTS = get_args(ViewFault)


class StoredView(BaseModel):
    background: str  # a small grey PNG, in base64
    landmarks: str  # the same, with a pixel for each cell


class Drawing(BaseModel):
    """The views that go with one drawing of the zones and lines."""

    camera: str  # a digest of the settings that choose the picture
    rules: str  # a digest of the privacy masks' points, or else of the zones' and lines'
    accepted: str | None = None  # the source's `view_accepted`
    views: list[StoredView] = []

    @property
    def key(self) -> tuple[str, str, str | None]:
        return self.camera, self.rules, self.accepted


class KnownViews(BaseModel):
    format: Literal[1] = 1
    drawings: list[Drawing] = []  # the present one, and the one that a rollback would bring back
    moved: bool = False  # A restart must not make a moved camera look sound, even for a while.
