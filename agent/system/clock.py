"""Whether the wall clock can be believed. Most boards have no battery for theirs."""

import ctypes
from pathlib import Path

TIME_ERROR = 5
_Timex = ctypes.c_char * 512  # a `struct timex` of zeros only reads
_adjtimex = getattr(ctypes.CDLL(None), "adjtimex", None)
_was_synced = False


def is_synced() -> bool:
    """Return False only if the kernel says that no time service has set the clock."""
    return _adjtimex is None or _adjtimex(_Timex()) != TIME_ERROR


def is_set() -> bool:
    """Tell whether the clock was ever synced, as hours without a server do not spoil it."""
    global _was_synced
    _was_synced = _was_synced or is_synced()
    return _was_synced


def boot_id() -> str | None:
    """Return the kernel's boot id. Monotonic times can be compared only within one boot."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return None
