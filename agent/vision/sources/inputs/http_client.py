"""Requests to an HTTP camera. All go through here, so that one login and one trust apply."""

import os
import re
import ssl
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from urllib.parse import urljoin

import httpx

from agent.config.sources import Source
from agent.config.urls import Url
from agent.errors import SourceError, system_error
from agent.vision.sources.inputs import tls
from agent.vision.sources.raw_frame import CHECK_LOGIN, CHECK_PATH, LoginError

MAX_FRAME_BYTES = 32 << 20
MAX_REQUESTS = 6  # for one answer: redirects, logins, and a kept connection that has gone
MAX_SKIP = 4 << 20  # bytes that are read past, where a longer jump takes a new request
_HEADERS = {"Cache-Control": "no-cache", "Accept-Encoding": "identity"}


class Refused(Exception):
    """The camera answers, but not with pictures. The text quotes nothing that it said."""


class Client:
    """Keeps its connection and its login from one request to the next."""

    def __init__(self, source: Source, address: Url) -> None:
        self.address = self.answered_by = address
        self.timeout, self._source = source.timeout, source
        self._server: httpx.Client | None = None
        self._response: httpx.Response | None = None
        self._connected_to = ""

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, httpx.HTTPError, httpx.InvalidURL, Refused) as error:
            cause = _explain(error, self.timeout)
            raise SourceError(f"cannot read {self.address}: {cause}") from None

    def get(self, url: Url, start: int = 0) -> httpx.Response:
        """A server may ignore `start`; the status is then OK, and not PARTIAL_CONTENT."""
        may_have_gone = self._response is not None  # A camera can drop an idle connection.
        for _ in range(MAX_REQUESTS):
            server = self._server_of(url)
            try:
                response = self._send(server, url, start)
            except (httpx.ReadError, httpx.WriteError, httpx.RemoteProtocolError):
                if not may_have_gone:
                    raise
                may_have_gone = False
                continue
            if response.status_code in (httpx.codes.OK, httpx.codes.PARTIAL_CONTENT):
                self.answered_by = url
                return response
            if response.has_redirect_location:
                url = follow(url, response.headers["Location"])
            elif url.username and _asks_for_basic_login(response):
                server.auth = httpx.BasicAuth(url.username, url.password or "")
            else:
                raise self._failure(response.status_code)
        raise Refused("it redirects too many times")

    def download(self, url: Url, span: range | None = None) -> Iterator[bytes]:
        """A body of any size, or these bytes of it."""
        start, stop = (span.start, span.stop) if span else (0, sys.maxsize)
        response = self.get(url, start)
        at = start if response.status_code == httpx.codes.PARTIAL_CONTENT else 0
        for chunk in response.iter_raw():
            if wanted := chunk[max(0, start - at) : stop - at]:
                yield wanted
            if (at := at + len(chunk)) >= stop:
                return

    def close(self) -> None:
        if self._server:
            self._server.close()

    def _server_of(self, url: Url) -> httpx.Client:
        """Each server has a client of its own, so that no login passes from one to another."""
        if self._server is None or str(url) != self._connected_to:
            self.close()
            self._server = httpx.Client(
                verify=url.scheme == "https" and tls.context(self._source, url),
                auth=httpx.DigestAuth(url.username, url.password or "") if url.username else None,
                headers=_HEADERS,
                timeout=self.timeout,
                trust_env=False,
            )
            self._connected_to = str(url)
        return self._server

    def _send(self, server: httpx.Client, url: Url, start: int) -> httpx.Response:
        if self._response:
            self._response.close()
        headers = {"Range": f"bytes={start}-"} if start else {}
        location = url.without_login().replace("#", "%23")
        request = server.build_request("GET", location, headers=headers)
        try:
            self._response = server.send(request, stream=True)
        except (KeyError, ValueError, NotImplementedError):  # httpx raises these for a challenge.
            raise Refused(
                "its kind of Digest login is not supported; set the camera to MD5 or SHA-256"
            ) from None
        return self._response

    def _failure(self, status: int) -> Exception:
        if status in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
            return LoginError(f"cannot read {self.address}: {CHECK_LOGIN}")
        if status == httpx.codes.NOT_FOUND:
            return Refused(CHECK_PATH)
        return Refused(f"it answers {status} {httpx.codes.get_reason_phrase(status)}".strip())


def _asks_for_basic_login(response: httpx.Response) -> bool:
    """Basic shows the password to the network, so it is sent only where nothing else was tried."""
    offers = response.headers.get_list("WWW-Authenticate", split_commas=True)
    is_offered = any(offer.lower().startswith("basic") for offer in offers)
    return is_offered and "Authorization" not in response.request.headers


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


def chunks(body: Iterator[bytes], timeout: float) -> Iterator[bytes]:
    """Limits the bytes and the time that reading one frame from a body may take."""
    deadline, size = time.monotonic() + timeout, 0
    for chunk in body:
        yield chunk
        size += len(chunk)
        if size > MAX_FRAME_BYTES:
            raise Refused(f"no picture ends within the limit of {MAX_FRAME_BYTES >> 20} MB")
        if time.monotonic() > deadline:
            raise TimeoutError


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


def _explain(error: BaseException, timeout: float) -> str:
    """httpx's own texts may quote the URL or the answer, so only the system's error is shown."""
    if isinstance(error, Refused):
        return str(error)
    if isinstance(error, TimeoutError | httpx.TimeoutException):
        return f"no picture for {timeout:g} s"
    if isinstance(cause := system_error(error), ssl.SSLError):
        return tls.explain(cause)
    if cause and cause.strerror:
        return cause.strerror
    if re.search("closed|disconnected", str(error)):
        return "it closed the connection"
    return "its answer is not HTTP; check the scheme and the port"
