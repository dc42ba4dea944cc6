"""Checking a camera's certificate, in one way for HTTPS and RTSPS."""

import re
import select
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from agent.config.broker import trusting
from agent.config.sources import Source
from agent.errors import SourceError

_PEM = re.compile(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
_MAX_FILE_BYTES = 2 << 20
_CHUNK = 64 << 10


class Trust:
    """Reads `ca_file` when it is made, so that each reconnection picks up a renewed one.

    A camera whose own certificate is in that file is taken whatever the certificate's name and
    dates say: a factory cannot know the address, and a camera's clock may start in 1970.
    """

    def __init__(self, source: Source) -> None:
        self._timeout = source.timeout
        self._unchecked = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._unchecked.check_hostname, self._unchecked.verify_mode = False, ssl.CERT_NONE
        self._unchecked.set_ciphers("DEFAULT")  # Python's own list leaves out older cameras'
        self._pinned: list[bytes] = []
        self._context = self._unchecked
        if source.ca_file:
            self._context, self._pinned = _load(source.ca_file)
        elif source.verifies_certificate:
            self._context = trusting()

    def connect(self, host: str, port: int) -> ssl.SSLSocket:
        if self._pinned:
            link = self._shake_hands(self._unchecked, host, port)
            if link.getpeercert(binary_form=True) in self._pinned:
                return link
            link.close()
        link = self._shake_hands(self._context, host, port)
        self._pinned = []  # the file holds an authority, so one handshake will do from now on
        return link

    def _shake_hands(self, context: ssl.SSLContext, host: str, port: int) -> ssl.SSLSocket:
        with socket.create_connection((host, port), self._timeout) as plain:
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            return context.wrap_socket(plain, server_hostname=host)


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
