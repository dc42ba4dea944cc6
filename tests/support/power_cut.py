"""`edge-agent`, with each step on the store logged, and the process killed just before one of them.

python power_cut.py STATE_DIR LOG STEP run ...
"""

import os
import signal
import sys

from agent import cli

state_dir, fatal = sys.argv[1], int(sys.argv[3])
log = os.open(sys.argv[2], os.O_RDWR | os.O_CREAT | os.O_APPEND)
del sys.argv[1:4]
main, real_fsync = os.getpid(), os.fsync


def step(*words):
    if words[1].startswith(state_dir):
        # The log keeps the count, since an upgrade goes on in other processes.
        if os.pread(log, 1_000_000, 0).count(b"\n") + 1 == fatal:
            os.kill(main, signal.SIGKILL)
            os.kill(os.getpid(), signal.SIGKILL)
        os.write(log, "\t".join(words).encode() + b"\n")


def audit(event, arguments):
    if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
        step("write", str(arguments[0]))
    elif event == "os.rename":
        step("rename", str(arguments[0]), str(arguments[1]))
    elif event in ("os.mkdir", "os.remove", "os.rmdir"):
        folder = os.readlink(f"/proc/self/fd/{arguments[-1]}") if arguments[-1] >= 0 else ""  # noqa: PTH115
        step(event[3:], os.path.join(folder, arguments[0]))  # noqa: PTH118


def fsync(descriptor):
    step("sync", os.readlink(f"/proc/self/fd/{descriptor}"))  # noqa: PTH115
    real_fsync(descriptor)


os.fsync = fsync
sys.addaudithook(audit)
cli.main()
