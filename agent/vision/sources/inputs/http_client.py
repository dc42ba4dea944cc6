"""Requests to an HTTP camera. All go through here, so that one login and one trust apply."""

import http.client
import os
import ssl
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from http import HTTPStatus
from urllib.parse import quote, urljoin

from agent.config.sources import Source
from agent.config.urls import Url
from agent.errors import SourceError
from agent.vision.sources.inputs import tls
from agent.vision.sources.inputs.login import Login
from agent.vision.sources.raw_frame import CHECK_LOGIN, CHECK_PATH

MAX_FRAME_BYTES = 32 << 20
MAX_REQUESTS = 6  # for one answer: redirects, logins, and a kept connection that has gone
CHUNK = 64 << 10
MAX_SKIP = 4 << 20  # bytes that are read past, where a longer jump takes a new request
_REDIRECTS = (301, 302, 303, 307, 308)
_STATUSES = {status.value: f"{status.value} {status.phrase}" for status in HTTPStatus}
_ADVICE = {401: CHECK_LOGIN, 403: CHECK_LOGIN, 404: CHECK_PATH}

Response = http.client.HTTPResponse


class Refused(Exception):
    """The camera answers, but not with pictures. The text quotes nothing that it said."""


class Client:
    """Keeps its connection and its login from one request to the next."""

    def __init__(self, source: Source, address: Url) -> None:
        self.address = self.answered_by = address
        self.timeout, self._source = source.timeout, source
        self._login = Login(address.username or "", address.password or "")
        self._connected_to = str(address)
        self._connection = self._connect(address)
        self._response: Response | None = None

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, http.client.HTTPException, Refused) as error:
            cause = _explain(error, self.timeout)
            raise SourceError(f"cannot read {self.address}: {cause}") from None

    def get(self, url: Url, start: int = 0) -> Response:
        """A server may ignore `start`; the status is then OK, and not PARTIAL_CONTENT."""
        if self._response and not self._response.isclosed():  # the last body is not all read
            self.close()
        challenged = False
        for _ in range(MAX_REQUESTS):
            kept = self._connection.sock is not None
            try:
                self._response = response = self._request(url, start)
            except (ConnectionError, ssl.SSLEOFError):
                self.close()
                if kept:
                    continue
                raise
            if response.status in (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT):
                self.answered_by = url
                return response
            self.close()
            challenges = response.headers.get_all("WWW-Authenticate", [])
            if response.status in _REDIRECTS:
                url, challenged = follow(url, response.headers.get("Location", "")), False
            elif url.username and not challenged and self._login.accept(challenges):
                challenged = True
            else:
                status = _STATUSES.get(response.status, response.status)
                raise Refused(_ADVICE.get(response.status, f"it answers {status}"))
        raise Refused("it redirects too many times")

    def download(self, url: Url, span: range | None = None) -> Iterator[bytes]:
        """A body of any size, or these bytes of it."""
        start, stop = (span.start, span.stop) if span else (0, sys.maxsize)
        response = self.get(url, start)
        at = start if response.status == HTTPStatus.PARTIAL_CONTENT else 0
        while at < stop and (chunk := response.read(min(CHUNK, stop - at))):
            if wanted := chunk[max(0, start - at) :]:
                yield wanted
            at += len(chunk)
        if at < stop and response.length:
            raise http.client.IncompleteRead(b"")

    def close(self) -> None:
        if self._response:
            self._response.close()
        self._connection.close()

    def _request(self, url: Url, start: int) -> Response:
        if str(url) != self._connected_to:
            self.close()
            self._connection, self._connected_to = self._connect(url), str(url)
        if url.scheme == "https" and self._connection.sock is None:
            self._connection.sock = self._trust.connect(url.host, self._connection.port)
        path = quote(url.path, safe="!$%&'()*+,/:;=?@[]~")
        path = path if path.startswith("/") else f"/{path}"
        headers: dict[str, str | bytes] = {"Cache-Control": "no-cache"}
        headers |= self._login.headers(path) if url.username else {}
        headers |= {"Range": f"bytes={start}-"} if start else {}
        self._connection.request("GET", path, headers=headers)
        return self._connection.getresponse()

    def _connect(self, url: Url) -> http.client.HTTPConnection:
        usual_port = http.client.HTTPS_PORT if url.scheme == "https" else http.client.HTTP_PORT
        connection = http.client.HTTPConnection(url.host, url.port or usual_port, self.timeout)
        connection.default_port = usual_port  # which the Host header leaves out
        connection.auto_open = url.scheme == "http"  # it would open one without TLS
        return connection

    @cached_property
    def _trust(self) -> tls.Trust:
        return tls.Trust(self._source)


class RemoteFile:
    """A recording that FFmpeg may seek in, even where the server knows nothing of ranges."""

    def __init__(self, client: Client, size: int) -> None:
        self._client, self._size = client, size
        self._at = 0
        self._body: Iterator[bytes] | None = None
        self._held, self._held_from = b"", 0

    def read(self, size: int) -> bytes:
        if self._at >= self._size:
            return b""
        if not self._body or not 0 <= self._at - self._held_from <= MAX_SKIP:
            self._body = self._client.download(self._client.address, range(self._at, self._size))
            self._held, self._held_from = b"", self._at
        with self._client.explained():
            while self._at >= self._held_from + len(self._held):
                self._held_from += len(self._held)
                self._held = next(self._body, b"")
                if not self._held:
                    return b""
        data = self._held[self._at - self._held_from :][:size]
        self._at += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._at, os.SEEK_END: self._size}[whence]
        return self._at


def chunks(response: Response, timeout: float) -> Iterator[bytes]:
    """No more of the body, and for no longer, than one frame may take."""
    deadline, size = time.monotonic() + timeout, 0
    while chunk := response.read1(CHUNK):
        yield chunk
        size += len(chunk)
        if size > MAX_FRAME_BYTES:
            raise Refused(f"no picture ends within the limit of {MAX_FRAME_BYTES >> 20} MB")
        if time.monotonic() > deadline:
            raise TimeoutError
    response.close()


def follow(url: Url, location: str) -> Url:
    """The password goes along only to the same host, and never from HTTPS to HTTP."""
    try:
        target = Url.parse_standard(urljoin(url.without_login(), location))
    except ValueError:
        target = None
    if not target or target.scheme not in ("http", "https"):
        raise Refused("it points to something that is not an HTTP URL")
    if target.host == url.host and target.scheme in (url.scheme, "https"):
        return replace(target, username=url.username, password=url.password)
    return replace(target, username=None, password=None)


def _explain(error: Exception, timeout: float) -> str:
    if isinstance(error, Refused):
        return str(error)
    if isinstance(error, TimeoutError):
        return f"no picture for {timeout:g} s"
    if isinstance(error, ssl.SSLError):
        return tls.explain(error)
    if isinstance(error, OSError | http.client.IncompleteRead):
        return getattr(error, "strerror", None) or "it closed the connection"
    return "its answer is not HTTP; check the scheme and the port"
