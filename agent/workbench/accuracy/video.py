"""A video as a set of pictures."""

import contextlib
from collections.abc import Generator
from pathlib import Path

import cv2

from agent.config.sources import Source
from agent.vision.sources.inputs.video_file import measure_length, read_video_file
from agent.vision.sources.raw_frame import Position, RawFrame

SEEK_FROM = 20.0  # seconds; a shorter gap is quicker to decode than to seek across
QUALITY = [cv2.IMWRITE_JPEG_QUALITY, 95]


def extract_frames(video: Path, count: int, folder: Path) -> list[Path]:
    """Save up to `count` frames from all along a video, each named for its time in seconds."""
    source = Source(url=str(video.absolute()))
    files = []
    for raw in _spread(source, measure_length(source) / count):
        files.append(folder / f"{raw.time:09.3f}s.jpg")
        cv2.imwrite(str(files[-1]), raw.decode().bgr(), QUALITY)
        if len(files) == count:
            break
    return list(dict.fromkeys(files))


def _spread(source: Source, gap: float) -> Generator[RawFrame, None, None]:
    due, after = 0.0, None
    while True:
        with contextlib.closing(read_video_file(source, after)) as frames:
            for raw in frames:
                if isinstance(raw, RawFrame) and (raw.time or 0) >= due:
                    yield raw
                    due += gap
                    if gap > SEEK_FROM:
                        after = Position(0, max(due, raw.time or 0))
                        break
            else:
                return
