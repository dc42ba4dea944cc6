"""RTSP and RTMP, the protocols that FFmpeg speaks for us."""

import re
import socket
import ssl
from contextlib import ExitStack, suppress
from dataclasses import replace

import av

from agent.config.sources import Source
from agent.config.urls import Url
from agent.errors import SourceError
from agent.vision.sources.certificates import Certificates
from agent.vision.sources.inputs import tls
from agent.vision.sources.inputs.live_video import NO_PROBING, read_live, silence
from agent.vision.sources.pixels.ffmpeg import Video, explained, open_video
from agent.vision.sources.raw_frame import CHECK_PATH, LoginError, RawFrames

RTSP_PORT = 554
MAX_HEADER_LINES = 64
UDP_BUFFER_BYTES = 2 << 20  # a key frame comes in one burst
NO_STREAM = "its answer is not a video stream; check the port and the path"
NO_SESSION = "it refused the stream; it may allow no more viewers, or not this transport"
BAD_REDIRECT = "its answer cannot be followed; if it redirects, use the address that it names"


def read_rtsp(source: Source, address: Url, certificates: Certificates) -> RawFrames:
    what, advice = str(address), _advice(source) | {ValueError: BAD_REDIRECT}
    if source.transport:
        advice[av.InvalidDataError] = f"{NO_STREAM}, and that it offers {source.transport.upper()}"
    with ExitStack() as resources:
        target = address
        if source.scheme == "rtsps" and source.tls_verify is not False:
            link = _connect_tls(source, address, certificates)
            port = resources.enter_context(tls.tunnel(link, source.timeout))
            target = replace(address, scheme="rtsp", host="127.0.0.1", port=port)
        try:
            with explained(what, advice):
                video = _open_rtsp(source, target, what)
        except LoginError:
            if algorithm := _unsupported_digest(source, address, certificates):
                raise SourceError(
                    f"cannot read {what}: it asks for a Digest login with {algorithm}, which "
                    "RTSP cannot give here; set the camera's RTSP digest algorithm to MD5"
                ) from None
            raise
        yield from read_live(source, what, video, resources)


def read_rtmp(source: Source, address: Url) -> RawFrames:
    # Not `timeout`, which would make FFmpeg listen for RTMP.
    options = {**NO_PROBING, "protocol_whitelist": "rtmp,tcp", "rw_timeout": _microseconds(source)}
    refused = "it refused the stream; check the port, the path and the login"
    advice = _advice(source)
    advice |= dict.fromkeys((av.error.UnknownError, av.InvalidDataError, EOFError), refused)
    advice |= {ConnectionRefusedError: "Connection refused", OSError: refused}
    with explained(str(address), advice):
        video = open_video(address.with_login(), str(address), source.timeout, options, "flv")
    with ExitStack() as resources:
        yield from read_live(source, str(address), video, resources)


def _open_rtsp(source: Source, address: Url, what: str) -> Video:
    secure = source.scheme == "rtsps"
    # The scheme is listed for redirects, but none may lead out of the tunnel that checks TLS.
    redirects = f",{source.scheme}" if address.scheme == source.scheme else ""
    options = {
        **NO_PROBING,
        "protocol_whitelist": ("tls,tcp" if secure else "tcp,udp,rtp") + redirects,
        "allowed_media_types": "video",
        "timeout": _microseconds(source),
        "buffer_size": str(UDP_BUFFER_BYTES),
        "tls_verify": "0",  # FFmpeg 9 turned it on; where it is wanted, the tunnel has done it
    }

    def connect(**transport: str) -> Video:
        return open_video(address.with_login(), what, source.timeout, options | transport, "rtsp")

    if secure or source.transport:
        return connect(rtsp_transport=source.transport or "tcp")
    try:
        return connect(rtsp_flags="prefer_tcp")  # UDP loses packets, which smears the picture
    except av.InvalidDataError:  # some cameras agree to TCP, and then name UDP
        return connect(rtsp_transport="udp")


def _connect_tls(source: Source, address: Url, certificates: Certificates) -> ssl.SSLSocket:
    try:
        return tls.connect_rtsps(source, address, certificates)
    except ssl.SSLError as error:
        raise SourceError(f"cannot read {address}: {tls.explain(error)}") from None
    except OSError as error:
        raise SourceError(f"cannot read {address}: {error.strerror or silence(source)}") from None


def _unsupported_digest(source: Source, address: Url, certificates: Certificates) -> str | None:
    """Ask, with no password, which login the camera wants.

    FFmpeg answers only the last Digest challenge, and only if that is for MD5.
    """
    port, algorithm = address.port or RTSP_PORT, None
    request = f"DESCRIBE {address.without_login()} RTSP/1.0\r\nCSeq: 1\r\n\r\n"
    with suppress(OSError):
        if address.scheme == "rtsps":
            link: socket.socket = tls.connect_rtsps(source, address, certificates)
        else:
            link = socket.create_connection((address.host, port), source.timeout)
        with link, link.makefile("rb") as answer:
            link.sendall(request.encode())
            for _ in range(MAX_HEADER_LINES):
                if not (line := answer.readline(4096).strip().upper()):
                    break
                if re.match(rb"WWW-AUTHENTICATE: *DIGEST", line):
                    named = re.search(rb'ALGORITHM="?(SHA[-0-9]{0,8})', line)
                    algorithm = named[1].decode().rstrip("-") if named else None
    return algorithm


def _advice(source: Source) -> dict[type[Exception], str]:
    return {
        av.error.HTTPNotFoundError: CHECK_PATH,
        av.error.HTTPOtherClientError: NO_SESSION,
        av.InvalidDataError: NO_STREAM,
        av.ExitError: silence(source),
        TimeoutError: silence(source),
    }


def _microseconds(source: Source) -> str:
    return str(min(round(source.timeout * 1e6), 2**31 - 1))
