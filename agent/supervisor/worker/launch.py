"""Launching a worker's process. This module imports little, so that it can run early."""

import contextlib
import os
import socket
import subprocess

from agent.system import child_process

Launched = tuple[subprocess.Popen[bytes], socket.socket]

_waiting: list[Launched] = []


def start_early() -> None:
    """Let the first worker load its libraries while we load ours."""
    with contextlib.suppress(OSError):  # `worker` tries again
        _waiting.append(worker())


def worker() -> Launched:
    """Return a process that waits for its `Setup`, and our end of its channel."""
    if _waiting:
        return _waiting.pop()
    ours, theirs = socket.socketpair()
    with theirs:
        try:
            process = subprocess.Popen(
                child_process.command("agent.vision.worker.main", str(theirs.fileno())),
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env={k: v for k, v in os.environ.items() if k != "NOTIFY_SOCKET"}
                | {"PYTHONUNBUFFERED": "1"},  # A crash would lose buffered output.
                start_new_session=True,  # Ctrl-C is for the supervisor to act on
            )
        except OSError:
            ours.close()
            raise
    return process, ours
