"""HLS (RFC 8216): following a playlist, and giving its segments as one stream of bytes.

FFmpeg could do this, but then a playlist would choose what is opened, and FFmpeg's own login and
certificate check would apply in place of the source's.
"""

import re
import time
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import NamedTuple

from agent.config.urls import Url
from agent.vision.sources.inputs.http_client import Client, Refused, chunks, follow

PLAYLIST_START = b"#EXTM3U"
LIVE_SEGMENTS = 2  # to start with: one to play, and one in hand while the next is being made
MAX_SEGMENT_SECONDS = 60.0
MAX_BEHIND = 10  # segments
STALE_AFTER = 3  # The stream has stalled after this many segments' time with no new one.
_ATTRIBUTE = re.compile(r'([A-Z0-9-]+)=(?:"([^"]*)"|([^,]*))')


class Part(NamedTuple):
    location: str
    span: range | None = None  # its byte range, if it is only a part of a file


@dataclass
class Playlist:
    url: Url
    variants: list[tuple[int, str]] = field(default_factory=list)  # pixels, location
    segments: dict[int, tuple[Part | None, Part]] = field(default_factory=dict)  # header, media
    seconds: float = 1.0  # the longest that a segment lasts
    ended: bool = False

    @property
    def longest(self) -> float:
        """The most seconds that it can hold, given that lengths are rounded."""
        return len(self.segments) * (self.seconds + 1)


def fetch(client: Client, url: Url) -> Playlist:
    """The playlist of segments. Of several variants it takes the one with the largest picture."""
    playlist = _fetch(client, url)
    if playlist.variants:
        _, location = max(playlist.variants, key=lambda variant: variant[0])
        return _fetch(client, follow(playlist.url, location))
    return playlist


def stream(client: Client, playlist: Playlist) -> Generator[bytes, None, None]:
    due = min(list(playlist.segments)[0 if playlist.ended else -LIVE_SEGMENTS :], default=0)
    sent_header, last_new = None, time.monotonic()
    while True:
        for number, (header, media) in playlist.segments.items():
            if number < due:
                continue
            for part in (header, media) if header and header != sent_header else (media,):
                yield from client.download(follow(playlist.url, part.location), part.span)
            sent_header, due, last_new = header, number + 1, time.monotonic()
        if playlist.ended:
            return
        if time.monotonic() - last_new > STALE_AFTER * playlist.seconds + client.timeout:
            raise Refused("its playlist gets no new segments")
        time.sleep(playlist.seconds / 4)
        playlist = _fetch(client, playlist.url)
        numbers = list(playlist.segments) or [due]
        if due and (due < numbers[0] or due + MAX_BEHIND < numbers[-1]):
            raise Refused("its video cannot be fetched as fast as it is made")


def _fetch(client: Client, url: Url) -> Playlist:
    text = b"".join(chunks(client.get(url).iter_raw(), client.timeout)).decode(
        "utf-8-sig", "replace"
    )
    try:
        return parse(text, client.answered_by)
    except (ValueError, KeyError):
        raise Refused("its HLS playlist is damaged") from None


def parse(text: str, url: Url) -> Playlist:
    if not text.startswith(PLAYLIST_START.decode()):
        raise ValueError
    playlist, number, header, offset = Playlist(url), 0, None, 0
    tags: dict[str, str] = {}  # since the last location
    for line in filter(None, map(str.strip, text.splitlines())):
        if line.startswith("#"):
            name, _, value = line.removeprefix("#EXT-X-").partition(":")
            tags[name] = value
            continue
        if _attributes(tags.get("KEY", "METHOD=NONE"))["METHOD"] != "NONE":
            raise Refused("its HLS is encrypted, which is not supported")
        playlist.seconds = float(tags.get("TARGETDURATION", playlist.seconds))
        playlist.ended |= "ENDLIST" in tags
        number = int(tags.get("MEDIA-SEQUENCE", number))
        if "MAP" in tags:
            fields = _attributes(tags["MAP"])
            header = Part(fields["URI"], _span(fields.get("BYTERANGE"), 0))
        if "STREAM-INF" in tags:
            width, _, height = _attributes(tags["STREAM-INF"]).get("RESOLUTION", "").partition("x")
            playlist.variants.append((int(width or 0) * int(height or 0), line))
        elif "GAP" not in tags:
            span = _span(tags.get("BYTERANGE"), offset)
            playlist.segments[number] = header, Part(line, span)
            offset = span.stop if span else 0
        number, tags = number + 1, {}
    playlist.ended |= "ENDLIST" in tags
    playlist.seconds = min(MAX_SEGMENT_SECONDS, max(1.0, playlist.seconds))
    return playlist


def _attributes(text: str) -> dict[str, str]:
    return {name: quoted or bare for name, quoted, bare in _ATTRIBUTE.findall(text)}


def _span(text: str | None, usual_start: int) -> range | None:
    if not text:
        return None
    length, _, offset = text.partition("@")
    start = int(offset or usual_start)
    return range(start, start + int(length))
