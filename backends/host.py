"""What the kernel tells about this board, through /dev, /proc and /sys."""

import math
import os
from pathlib import Path


def path(absolute: str) -> Path:
    """Locate a system file. In a container, EDGE_AGENT_HOST_ROOT says where the host's are."""
    return Path(os.environ.get("EDGE_AGENT_HOST_ROOT", "/"), absolute.lstrip("/"))


def find(pattern: str) -> list[Path]:
    try:
        return sorted(path("/").glob(pattern.lstrip("/")))
    except OSError:
        return []


def read(file: Path | str) -> str | None:
    """Return the text of a system file, or None if the board lacks it or hides it from us."""
    try:
        content = (path(file) if isinstance(file, str) else file).read_bytes()
    except OSError:
        return None
    # A sensor that is offline answers EAGAIN, which Python turns into None.
    return content.decode(errors="replace").strip("\0 \n") if content else None


def number(file: Path | str) -> float | None:
    try:
        return float(read(file) or "")
    except ValueError:
        return None


def temperatures() -> dict[str, float]:
    """Degrees Celsius by thermal zone, such as `cpu-thermal`. Offline sensors are left out."""
    readings = {}
    for zone in find("/sys/class/thermal/thermal_zone*"):
        millidegrees = number(zone / "temp")
        if millidegrees is not None and millidegrees > -100_000:
            readings[(read(zone / "type") or zone.name).lower()] = millidegrees / 1000
    return readings


def usable_cores() -> int:
    """Return the cores that this process may use, after its affinity and its cgroup's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, math.ceil(min([cores or 1, *map(_cpu_quota, cgroups())])))


def cgroups() -> list[Path]:
    """Return the folder of our cgroup and of each one above it, for cgroups v2 and v1."""
    folders = []
    for line in (read("/proc/self/cgroup") or "").splitlines():
        _, controllers, group = line.split(":", 2)
        ancestors = (Path(group), *Path(group).parents)
        folders += [path(f"/sys/fs/cgroup/{controllers}/{ancestor}") for ancestor in ancestors]
    return folders


def _cpu_quota(cgroup: Path) -> float:
    """Return how many cores this control group may use."""
    quota, _, period = (
        read(cgroup / "cpu.max")
        or f"{read(cgroup / 'cpu.cfs_quota_us')} {read(cgroup / 'cpu.cfs_period_us')}"
    ).partition(" ")
    return int(quota) / int(period) if quota.isdigit() and period.isdigit() else math.inf
