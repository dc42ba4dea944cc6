"""Child processes that run a module of ours, and die with their parent."""

import ctypes
import os
import signal
import sys

PR_SET_PDEATHSIG = 1


def command(module: str, *arguments: str) -> list[str]:
    """Call `main` of a module in our own release, and never in a stray agent.py in this folder."""
    steps = (
        "import sys",
        f"sys.path = {[folder for folder in sys.path if folder]!a}",
        f"import agent.system.child_process; agent.system.child_process.die_with({os.getpid()})",
        f"import {module}; {module}.main()",
    )
    return [sys.executable, "-c", "; ".join(steps), *arguments]


def die_with(parent: int) -> None:
    """Have the kernel end this process, which may by then be stuck in a driver."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
    if os.getppid() != parent:
        os._exit(1)
