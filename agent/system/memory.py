"""How much memory a process holds, and giving it back."""

import ctypes
import re
from pathlib import Path
from typing import NamedTuple

MB = 1_000_000
M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, M_ARENA_MAX = -3, -1, -8

# This is loaded once, as each CDLL makes a class that only a full collection frees.
_libc = ctypes.CDLL(None)


class Usage(NamedTuple):
    rss: int
    pss: int  # shared pages are split between their users, so these add up


def resident(pid: int) -> int:
    """Return a process's RSS, which is never less than its PSS and is much quicker to read."""
    import psutil

    try:
        return int(psutil.Process(pid).memory_info().rss)
    except psutil.Error:
        return 0


def usage(pid: int) -> Usage:
    """Return a process's memory, or zeros if the process has gone."""
    try:
        text = Path(f"/proc/{pid}/smaps_rollup").read_text()
        rss, pss = (int(size) * 1024 for size in re.findall(r"^[RP]ss: +(\d+)", text, re.M))
    except (OSError, ValueError):  # kernels before 4.14, as on many cameras, only tell RSS cheaply
        rss = pss = resident(pid)
    return Usage(rss, pss)


def tune_allocator() -> None:
    """Fix glibc's thresholds. It would raise them after each large free, and fragment the heap."""
    if mallopt := getattr(_libc, "mallopt", None):
        mallopt(M_MMAP_THRESHOLD, 1 << 20)
        mallopt(M_TRIM_THRESHOLD, 4 << 20)
        mallopt(M_ARENA_MAX, 2)


def trim_heap() -> None:
    if malloc_trim := getattr(_libc, "malloc_trim", None):
        malloc_trim(0)
