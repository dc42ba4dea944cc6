"""SRT, through the system's libsrt: the FFmpeg in PyAV's wheels is built without it."""

import ctypes
import socket
import struct
import sys
from collections.abc import Generator
from contextlib import ExitStack, closing
from functools import cache
from urllib.parse import unquote

from agent.config.sources import Source
from agent.config.urls import Url
from agent.errors import SourceError
from agent.vision.sources.inputs.live_video import read_chunks, silence
from agent.vision.sources.raw_frame import RawFrames

LIBRARIES = ("libsrt-gnutls.so.1.5", "libsrt.so.1.5", "libsrt-gnutls.so.1.4", "libsrt.so.1.4")
MAX_MESSAGE_BYTES = 1500
# From srt.h.
RECEIVE_TIMEOUT, LATENCY, PASSPHRASE, CONNECT_TIMEOUT, STREAM_ID = 14, 23, 26, 36, 46
NO_ANSWER, BAD_PASSPHRASE = (0, 16), (10, 11)
LOG_NOTHING = 0
_CHECK_STREAM = "it refused the stream; check `streamid` and `passphrase` in the URL"


def read_srt(source: Source, address: Url) -> RawFrames:
    with ExitStack() as resources:
        chunks = resources.enter_context(closing(_receive(source, address)))
        yield from read_chunks(source, str(address), chunks, resources)


def _receive(source: Source, address: Url) -> Generator[bytes, None, None]:
    srt, flags, (peer, size) = _library(), _flags(source, address), _resolve(address)
    link = srt.srt_create_socket()
    try:
        for flag, (name, value) in flags.items():
            if srt.srt_setsockflag(link, flag, value, len(value)) < 0:
                raise SourceError(f"cannot read {address}: SRT does not accept that `{name}`")
        if srt.srt_connect(link, peer, size) < 0:
            reason = srt.srt_getrejectreason(link)
            cause = silence(source) if reason in NO_ANSWER else _CHECK_STREAM
            if reason in BAD_PASSPHRASE:
                cause = "the `passphrase` in the URL is wrong or missing"
            raise SourceError(f"cannot read {address}: {cause}")
        buffer = ctypes.create_string_buffer(MAX_MESSAGE_BYTES)
        while (count := srt.srt_recvmsg(link, buffer, len(buffer))) > 0:
            yield ctypes.string_at(buffer, count)
        raise SourceError(f"cannot read {address}: it stopped sending")
    finally:
        srt.srt_close(link)


def _flags(source: Source, address: Url) -> dict[int, tuple[str, bytes]]:
    """The URL's query has FFmpeg's names and units."""
    timeout = "timeout", struct.pack("i", round(source.timeout * 1000))
    flags = {RECEIVE_TIMEOUT: timeout, CONNECT_TIMEOUT: timeout}
    for field in address.path.partition("?")[2].split("&"):
        name, _, value = map(unquote, field.partition("="))
        if name in ("streamid", "passphrase"):
            flags[STREAM_ID if name == "streamid" else PASSPHRASE] = name, value.encode()
        elif name == "latency" and value.isdecimal():
            flags[LATENCY] = name, struct.pack("i", min(int(value) // 1000, 60_000))
        elif name == "mode" and value != "caller":
            raise SourceError(f"cannot read {address}: only SRT's `mode=caller` is supported")
    return flags


def _resolve(address: Url) -> tuple[bytes, int]:
    """A `struct sockaddr`, and its size."""
    if not address.port:
        raise SourceError(f"cannot read {address}: SRT has no usual port; add one to the URL")
    try:
        family, *_, (host, *_) = socket.getaddrinfo(address.host, None, type=socket.SOCK_DGRAM)[0]
    except OSError as error:
        raise SourceError(f"cannot read {address}: {error.strerror}") from None
    packed = socket.inet_pton(family, str(host).partition("%")[0])
    rest = packed + bytes(8) if family == socket.AF_INET else bytes(4) + packed + bytes(4)
    peer = family.to_bytes(2, sys.byteorder) + address.port.to_bytes(2, "big") + rest
    return peer, len(peer)


@cache
def _library() -> ctypes.CDLL:
    for name in LIBRARIES:
        try:
            srt = ctypes.CDLL(name)
        except OSError:
            continue
        srt.srt_setloglevel(LOG_NOTHING)
        srt.srt_startup()
        return srt
    raise SourceError("srt:// needs libsrt; run `sudo apt install libsrt1.5-gnutls`")
