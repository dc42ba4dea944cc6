"""HTTP cameras. The answer tells an MJPEG stream from a snapshot, and both from video."""

import http.client
import ssl
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from http import HTTPStatus
from urllib.parse import quote, urljoin

from agent.config.sources import Source
from agent.config.urls import Url
from agent.errors import SourceError
from agent.vision.sources.inputs.images import decode_picture
from agent.vision.sources.inputs.login import Login
from agent.vision.sources.inputs.rtsp import read_stream
from agent.vision.sources.inputs.video_file import read_video_file
from agent.vision.sources.pixels.jpeg import JpegDecoder, JpegSplitter
from agent.vision.sources.raw_frame import (
    CHECK_LOGIN,
    CHECK_PATH,
    JPEG_START,
    Position,
    RawFrame,
    RawFrames,
)

SNAPSHOTS_PER_SECOND = 5.0  # unless `max_fps` is set
MAX_FRAME_BYTES = 32 << 20
MAX_REQUESTS = 6  # for one answer: redirects, logins, and a kept connection that has gone
_CHUNK = 64 << 10
_REDIRECTS = (301, 302, 303, 307, 308)
_STATUSES = {status.value: f"{status.value} {status.phrase}" for status in HTTPStatus}
_ADVICE = {401: CHECK_LOGIN, 403: CHECK_LOGIN, 404: CHECK_PATH}


class Refused(Exception):
    """The camera answers, but not with pictures. The text quotes nothing that it said."""


def read_http(source: Source, address: Url, last: Position | None) -> RawFrames:
    try:
        with closing(Camera(address, source.timeout)) as camera:
            response = camera.get()
            if not _is_video(response):
                yield from _pictures(camera, response, source)
            recorded = "Content-Length" in response.headers
    except (OSError, http.client.HTTPException, Refused) as error:
        raise SourceError(f"cannot read {address}: {_explain(error, source.timeout)}") from None
    yield from read_video_file(source, last) if recorded else read_stream(source, address)


def _is_video(response: http.client.HTTPResponse) -> bool:
    family = response.headers.get_content_maintype()
    if family in ("multipart", "image") or response.peek(2).startswith(JPEG_START):
        return False
    if family == "video" or response.headers.get_content_type() == "application/octet-stream":
        return True
    raise Refused("it answers with a page, and not with pictures; check the path")


def _pictures(camera: "Camera", response: http.client.HTTPResponse, source: Source) -> RawFrames:
    what = str(camera.address)
    jpegs = JpegDecoder(what)
    due = time.monotonic()
    while True:
        endless = response.headers.get_content_maintype() == "multipart"
        if endless or response.peek(2).startswith(JPEG_START):
            yield from map(jpegs.raw_frame, _split(response, source.timeout))
        else:
            data = b"".join(_chunks(response, source.timeout))
            yield RawFrame(partial(decode_picture, data, f"the picture from {what}"))
        if endless:
            raise Refused("the stream ended")
        response.close()
        due = max(due + 1 / (source.max_fps or SNAPSHOTS_PER_SECOND), time.monotonic())
        time.sleep(max(0, due - time.monotonic()))
        response = camera.get()


def _split(response: http.client.HTTPResponse, timeout: float) -> Iterator[bytes]:
    splitter, whole = JpegSplitter(), False
    while True:
        for chunk in _chunks(response, timeout):
            if pictures := splitter.feed(chunk):
                break
        else:
            if not whole:
                raise Refused("it stopped before the end of a picture")
            return
        yield from pictures
        whole = True


def _chunks(response: http.client.HTTPResponse, timeout: float) -> Iterator[bytes]:
    """No more of the body, and for no longer, than one frame may take."""
    deadline, size = time.monotonic() + timeout, 0
    while chunk := response.read1(_CHUNK):
        yield chunk
        size += len(chunk)
        if size > MAX_FRAME_BYTES:
            raise Refused(f"no picture ends within the limit of {MAX_FRAME_BYTES >> 20} MB")
        if time.monotonic() > deadline:
            raise TimeoutError


def _explain(error: Exception, timeout: float) -> str:
    if isinstance(error, Refused):
        return str(error)
    if isinstance(error, TimeoutError):
        return f"no picture for {timeout:g} s"
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message}); see SSL_CERT_FILE"
    if isinstance(error, OSError | http.client.IncompleteRead):
        return getattr(error, "strerror", None) or "it closed the connection"
    return "its answer is not HTTP; check the scheme and the port"


class Camera:
    """Keeps its connection and its login from one request to the next."""

    def __init__(self, address: Url, timeout: float) -> None:
        self.address, self._timeout = address, timeout
        self._login = Login(address.username or "", address.password or "")
        self._connected_to = str(address)
        self._connection = self._connect(address)
        self._response: http.client.HTTPResponse | None = None

    def get(self) -> http.client.HTTPResponse:
        url, challenged = self.address, False
        for _ in range(MAX_REQUESTS):
            kept = self._connection.sock is not None
            try:
                self._response = response = self._request(url)
            except ConnectionError:
                self.close()
                if kept:
                    continue
                raise
            if response.status == HTTPStatus.OK:
                return response
            self.close()
            challenges = response.headers.get_all("WWW-Authenticate", [])
            if response.status in _REDIRECTS:
                url, challenged = _follow(url, response.headers.get("Location", "")), False
            elif url.username and not challenged and self._login.accept(challenges):
                challenged = True
            else:
                status = _STATUSES.get(response.status, response.status)
                raise Refused(_ADVICE.get(response.status, f"it answers {status}"))
        raise Refused("it redirects too many times")

    def close(self) -> None:
        if self._response:
            self._response.close()
        self._connection.close()

    def _request(self, url: Url) -> http.client.HTTPResponse:
        if str(url) != self._connected_to:
            self.close()
            self._connection, self._connected_to = self._connect(url), str(url)
        path = quote(url.path, safe="!$%&'()*+,/:;=?@[]~")
        path = path if path.startswith("/") else f"/{path}"
        login = self._login.headers(path) if url.username else {}
        self._connection.request("GET", path, headers={"Cache-Control": "no-cache", **login})
        return self._connection.getresponse()

    def _connect(self, url: Url) -> http.client.HTTPConnection:
        kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        return kind(url.host, url.port or kind.default_port, timeout=self._timeout)


def _follow(url: Url, location: str) -> Url:
    """The password goes along only to the same host, and never from HTTPS to HTTP."""
    try:
        target = Url.parse(urljoin(url.without_login(), location))
    except ValueError:
        target = None
    if not target or target.scheme not in ("http", "https"):
        raise Refused("it redirects to something that is not an HTTP URL")
    if target.host == url.host and target.scheme in (url.scheme, "https"):
        return replace(target, username=url.username, password=url.password)
    return replace(target, username=None, password=None)
