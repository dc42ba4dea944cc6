"""Waiting on conditions, processes and ports."""

import contextlib
import random
import socket
import time

import psutil

PATIENCE = 60  # seconds: only a failing test waits this long
RECOVERY = 15  # seconds from the end of a fault, as the operations page promises


def wait_for(condition, timeout=PATIENCE, explain=str):
    """Return the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {timeout} s. {explain()}"
        time.sleep(0.02)
    return value


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def free_port():
    """Below those that the kernel gives to clients, which would take it while a server is down."""
    while True:
        port = random.SystemRandom().randrange(10_000, 32_768)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
