"""An audit's folder: `audit.json`, the clips, and their recordings with margins."""

import contextlib
import io
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from agent.config.fields import Name
from agent.config.textfiles import read_text
from agent.errors import AgentError, SettingsError
from agent.system import disk

Direction = Literal["in", "out"]
DIRECTIONS: tuple[Direction, Direction] = ("in", "out")
Counts = Counter[tuple[str, Direction, str]]  # by line, direction and label
ModelT = TypeVar("ModelT", bound=BaseModel)


class Clip(BaseModel, coerce_numbers_to_str=True):
    id: Name
    start: float | str  # seconds into a video, or a device's time
    seconds: float
    counts: dict[str, dict[Direction, dict[str, NonNegativeInt]]]  # for every line that was on
    lead: float = 0  # seconds of its recording that come before it
    model: dict[str, str] | None = None
    settings: dict[str, Any] = {}  # those of the source that bear on its counts

    def counted(self) -> Counts:
        return Counter(
            {
                (line, direction, label): count
                for line, directions in self.counts.items()
                for direction, labels in directions.items()
                for label, count in labels.items()
            }
        )

    def was_counting(self, line: str) -> bool:
        """A clip with no settings is from another program, which may leave out what is zero."""
        return line in self.counts or not self.settings


class Audit(BaseModel):
    format: Literal[1] = 1
    device: str | None = None
    video: str | None = None
    source: str | None = None
    clips: Annotated[list[Clip], Field(max_length=2000)] = []

    @property
    def title(self) -> str:
        return " · ".join(filter(None, [self.device or self.video, self.source]))

    def lines(self) -> list[str]:
        return list(dict.fromkeys(line for clip in self.clips for line in clip.counts))


class Folder:
    def __init__(self, path: Path) -> None:
        self.path, self.index, self.truth = path, path / "audit.json", path / "truth.csv"

    def read(self) -> Audit:
        if not self.index.exists():
            raise SettingsError(f"{self.path} holds no audit; `edge-agent audit record` makes one")
        return read_json(self.index, Audit)

    def write(self, audit: Audit) -> None:
        write(self.index, audit.model_dump_json(indent=1, exclude_none=True).encode())

    def clip_file(self, clip: str) -> Path:
        return self.path / "clips" / f"{clip}.mp4"

    def recording(self, clip: str) -> Path:
        return self.path / "recordings" / f"{clip}.mp4"

    def footage(self, clip: Clip) -> tuple[Path, float]:
        """Return the fullest video of a clip, and how many seconds into it the clip begins."""
        if (recording := self.recording(clip.id)).exists():
            return recording, clip.lead
        return self.clip_file(clip.id), 0

    def add(self, number: int, notes: Mapping[str, Any], recording: bytes) -> None:
        """The index is written last, so it names only clips that are whole."""
        audit, clip = self.read(), Clip.model_validate({**notes, "id": clip_id(number)})
        write(self.recording(clip.id), recording)
        write(self.clip_file(clip.id), _without_margins(recording, clip))
        audit.clips.append(clip)
        self.write(audit)


def clip_id(number: int) -> str:
    """It begins with a letter, so that a spreadsheet leaves it alone."""
    return f"c{number + 1:02}"


def read_json(file: Path, shape: type[ModelT]) -> ModelT:
    try:
        return shape.model_validate_json(read_text(file))
    except ValidationError as error:
        mistake = error.errors()[0]
        place = ".".join(map(str, mistake["loc"])) or "its text"
        raise AgentError(f"{file} is damaged, or from a newer release: see {place}") from None


def write(file: Path, content: bytes, mode: int = 0o666) -> None:
    with writing(file):
        disk.write_whole(file, content, mode)


@contextlib.contextmanager
def writing(file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AgentError(f"cannot write {file}: {error.strerror}") from None


def _without_margins(recording: bytes, clip: Clip) -> bytes:
    """The clip begins on a key frame, so its packets are copied as they are."""
    import av

    file = io.BytesIO()
    with av.open(io.BytesIO(recording), "r", "mp4") as whole, av.open(file, "w", "mp4") as part:
        video = whole.streams.video[0]
        assert video.time_base
        copy, tick = part.add_stream_from_template(video), float(video.time_base)
        first, end = round(clip.lead / tick), round((clip.lead + clip.seconds) / tick)
        for packet in whole.demux(video):
            if packet.pts is not None and first <= packet.pts < end:
                packet.pts = packet.dts = packet.pts - first
                packet.stream = copy
                part.mux(packet)
    return file.getvalue()
