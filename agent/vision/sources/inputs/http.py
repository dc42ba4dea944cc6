"""HTTP cameras. The answer's first bytes tell MJPEG, snapshots, HLS and other video apart."""

import codecs
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain
from typing import Literal

import httpx

from agent.config.sources import Source
from agent.config.urls import Url
from agent.vision.sources.inputs import hls
from agent.vision.sources.inputs.http_client import Client, Refused, RemoteFile, chunks
from agent.vision.sources.inputs.images import decode_picture
from agent.vision.sources.inputs.live_video import read_chunks
from agent.vision.sources.inputs.playout import Playout
from agent.vision.sources.inputs.video_file import read_video_file
from agent.vision.sources.pixels.ffmpeg import Feed
from agent.vision.sources.pixels.jpeg import JpegDecoder, JpegSplitter
from agent.vision.sources.raw_frame import JPEG_START, PNG_START, Position, RawFrame, RawFrames

SNAPSHOTS_PER_SECOND = 5.0  # unless `max_fps` is set
_MULTIPART = re.compile(rb"\s*(--|content-type: *image/)", re.IGNORECASE)
_VIDEO = re.compile(rb"....ftyp|\x1aE\xdf\xa3|FLV\x01|RIFF....AVI |G.{187}G|\0\0\0?\x01", re.DOTALL)

Kind = Literal["mjpeg", "jpeg", "picture", "hls", "video"]


def read_http(source: Source, address: Url, last: Position | None) -> RawFrames:
    what, client = str(address), Client(source, address)
    with ExitStack() as resources, client.explained():
        resources.enter_context(closing(client))
        response = client.get(address)
        kind, body = _peek(response)
        if kind == "hls":
            yield from _hls(client, source, last, resources)
        elif kind == "mjpeg":
            yield from _mjpeg(body, source, what)
        elif kind != "video":
            yield from _snapshots(client, kind, body, source)
        elif size := int(response.headers.get("Content-Length", 0)):
            yield from read_video_file(source, last, partial(_recording, client, size))
        else:
            yield from read_chunks(source, what, _explained(client, body), resources)


def _peek(response: httpx.Response) -> tuple[Kind, Iterator[bytes]]:
    """What the answer holds, and its whole body."""
    body = response.iter_raw()
    start = next(body, b"")
    content_type = response.headers.get("Content-Type", "").partition(";")[0].strip().lower()
    return _kind(content_type, start), chain([start], body)


def _kind(content_type: str, start: bytes) -> Kind:
    """Cameras often state no type, or a wrong one."""
    family = content_type.partition("/")[0]
    if family == "multipart" or _MULTIPART.match(start):
        return "mjpeg"
    if start.startswith(JPEG_START):
        return "jpeg"
    if family == "image" or start.startswith(PNG_START):
        return "picture"
    if start.removeprefix(codecs.BOM_UTF8).startswith(hls.PLAYLIST_START):
        return "hls"
    unnamed = content_type == "application/octet-stream"
    if family == "video" or unnamed or _VIDEO.match(start):
        return "video"
    if b"<MPD" in start:
        raise Refused("it is MPEG-DASH, which is not supported; use its HLS or RTSP address")
    raise Refused("it answers with a page, and not with pictures; check the path")


def _hls(client: Client, source: Source, last: Position | None, resources: ExitStack) -> RawFrames:
    playlist = hls.fetch(client, client.address)
    if not playlist.ended:
        segments = _explained(client, hls.stream(client, playlist))
        yield from read_chunks(source, str(client.address), segments, resources, playlist.seconds)
    elif last and last.time > playlist.longest and not source.loop:
        raise Refused("the stream ended")  # it was live, and may be again
    else:
        yield from read_video_file(source, last, partial(_recorded_hls, client))


def _recording(client: Client, size: int) -> Feed:
    file = RemoteFile(client, size)
    return Feed(file.read, file.seek)


def _recorded_hls(client: Client) -> Feed:
    return Feed.of(_explained(client, hls.stream(client, hls.fetch(client, client.address))))


def _explained(client: Client, body: Iterator[bytes]) -> Iterator[bytes]:
    with client.explained():
        yield from body


def _mjpeg(body: Iterator[bytes], source: Source, what: str) -> RawFrames:
    jpegs, playout = JpegDecoder(what), Playout()
    for raw in map(jpegs.raw_frame, _split(body, source.timeout)):
        raw.captured, due = playout.schedule(time.monotonic())
        time.sleep(max(0, due - time.monotonic()))
        yield raw
    raise Refused("the stream ended")


def _snapshots(client: Client, kind: Kind, body: Iterator[bytes], source: Source) -> RawFrames:
    what = str(client.address)
    jpegs = JpegDecoder(what)
    due = time.monotonic()
    while True:
        if kind == "picture":
            data = b"".join(chunks(body, source.timeout))
            yield RawFrame(partial(decode_picture, data, f"the picture from {what}"))
        else:
            yield from map(jpegs.raw_frame, _split(body, source.timeout))
        due = max(due + 1 / (source.max_fps or SNAPSHOTS_PER_SECOND), time.monotonic())
        time.sleep(max(0, due - time.monotonic()))
        kind, body = _peek(client.get(client.address))


def _split(body: Iterator[bytes], timeout: float) -> Iterator[bytes]:
    splitter, whole = JpegSplitter(), False
    while True:
        for chunk in chunks(body, timeout):
            if pictures := splitter.feed(chunk):
                break
        else:
            if not whole:
                raise Refused("it stopped before the end of a picture")
            return
        yield from pictures
        whole = True
