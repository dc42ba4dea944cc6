"""Checking a camera's certificate, in one way for HTTPS and RTSPS."""

import errno
import hashlib
import re
import select
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from agent.config.broker import trusting
from agent.config.sources import Source
from agent.config.urls import Url
from agent.errors import SourceError
from agent.vision.sources.certificates import Certificates

PORTS = {"https": 443, "rtsps": 322}
_PEM = re.compile(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
_MAX_FILE_BYTES = 2 << 20
_CHUNK = 64 << 10
_Context = TypeVar("_Context", bound=ssl.SSLContext)


class _Pinned(ssl.SSLContext):
    """Accepts one certificate, whatever its name and dates say.

    A factory cannot know the camera's address, and a camera's clock may start in 1970.
    """

    certificate = b""

    def wrap_socket(self, *args: Any, **options: Any) -> ssl.SSLSocket:
        link = super().wrap_socket(*args, **options)
        if link.getpeercert(binary_form=True) != self.certificate:
            link.close()
            raise ConnectionAbortedError(errno.ECONNABORTED, "its certificate has just changed")
        return link


def context(source: Source, address: Url) -> ssl.SSLContext:
    """How to check this server. `ca_file` is read each time, so a renewed one is picked up."""
    if source.tls_verify is False:
        return _unchecked(ssl.SSLContext)
    if source.ca_file is None:
        return trusting()
    authorities, certificates = _load(source.ca_file)
    with connect(_unchecked(ssl.SSLContext), address, source.timeout) as link:
        if (shown := link.getpeercert(binary_form=True)) not in certificates:
            return authorities
    pinned = _unchecked(_Pinned)
    pinned.certificate = shown
    return pinned


def connect(checks: ssl.SSLContext, address: Url, timeout: float) -> ssl.SSLSocket:
    port = address.port or PORTS[address.scheme]
    with socket.create_connection((address.host, port), timeout) as plain:
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        return checks.wrap_socket(plain, server_hostname=address.host)


def connect_rtsps(source: Source, address: Url, certificates: Certificates) -> ssl.SSLSocket:
    """By default, a certificate that no authority vouches for must be the one seen before.

    One that is vouched for is remembered too, so that a self-signed one cannot take its place.
    """
    if not source.trusts_first_sight:
        return connect(context(source, address), address, source.timeout)
    expected = source.fingerprint or certificates.known.get(str(address))
    link = connect(_unchecked(ssl.SSLContext), address, source.timeout)
    if expected not in (None, shown := _fingerprint(link)):
        link.close()
        try:
            link = connect(trusting(), address, source.timeout)
        except ssl.SSLError:
            raise SourceError(
                f"cannot read {address}: its certificate has changed, so no password was sent; "
                "if the camera was reset or replaced, accept the new one with "
                f"`edge-agent config set sources.{certificates.source}.fingerprint={shown}`"
            ) from None
    certificates.accept(str(address), _fingerprint(link))
    return link


def _fingerprint(link: ssl.SSLSocket) -> str:
    return hashlib.sha256(link.getpeercert(binary_form=True) or b"").hexdigest()


def _unchecked(kind: type[_Context]) -> _Context:
    checks = kind(ssl.PROTOCOL_TLS_CLIENT)
    checks.check_hostname, checks.verify_mode = False, ssl.CERT_NONE
    checks.set_ciphers("DEFAULT")  # Python's own list leaves out older cameras' ciphers.
    return checks


def _load(file: Path) -> tuple[ssl.SSLContext, list[bytes]]:
    """PEM, or the DER that browsers and cameras also export."""
    try:
        with file.open("rb") as stream:
            data = stream.read(_MAX_FILE_BYTES)
        text = data.decode("latin-1").replace("\0", "")  # which makes UTF-16 readable too
        certificates = [ssl.PEM_cert_to_DER_cert(pem) for pem in _PEM.findall(text)] or [data]
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # an intermediate authority will do
        context.load_verify_locations(cadata=b"".join(certificates))
    except (ssl.SSLError, ValueError):
        raise SourceError(f"ca_file {file} holds no certificate; save one as PEM or DER") from None
    except OSError as error:
        raise SourceError(f"ca_file {file}: {error.strerror}") from None
    return context, certificates


def explain(error: ssl.SSLError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"its certificate is not trusted ({error.verify_message.rstrip('.')}); save the "
            "camera's own certificate and name it in `ca_file`, or set `tls_verify: false`"
        )
    reason = (error.reason or "the connection was closed").replace("_", " ").lower()
    return f"TLS failed ({reason}); check the scheme and the port, and that it offers TLS 1.2"


@contextmanager
def tunnel(link: ssl.SSLSocket, timeout: float) -> Iterator[int]:
    """A port on loopback, whose first caller is joined to `link` until either hangs up.

    FFmpeg can pin no certificate, and whether its RTSP client checks one depends on its version.
    """
    with link, socket.create_server(("127.0.0.1", 0)) as door:
        door.settimeout(timeout)
        thread = threading.Thread(target=_relay, args=(door, link), daemon=True)
        thread.start()
        try:
            yield door.getsockname()[1]
        finally:
            thread.join(2 * timeout)


def _relay(door: socket.socket, link: ssl.SSLSocket) -> None:
    with suppress(OSError, ValueError), door.accept()[0] as local:
        door.close()
        local.settimeout(timeout := link.gettimeout())
        waiting = select.poll()
        for end in (local, link):
            waiting.register(end, select.POLLIN)
        while True:
            for descriptor, _ in waiting.poll():
                sender, receiver = (local, link) if descriptor == local.fileno() else (link, local)
                sender.setblocking(False)  # what arrived may be TLS's own, and hold nothing for us
                try:
                    data = sender.recv(_CHUNK)  # more than a TLS record, so none is left half read
                except ssl.SSLWantReadError:
                    continue
                finally:
                    sender.settimeout(timeout)
                if not data:
                    return
                receiver.sendall(data)
