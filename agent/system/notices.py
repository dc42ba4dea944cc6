"""Sending notices to systemd, or to the launcher in its place. With neither, nothing is sent."""

import contextlib
import os
import socket


def notify(*assignments: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        message = "\n".join(" ".join(text.split()) for text in assignments)
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.settimeout(0.5)  # its queue may be full for a moment
            with contextlib.suppress(OSError):
                abstract = address.startswith("@")
                target = "\0" + address[1:] if abstract else address
                sender.sendto(message.encode(errors="replace"), target)
