"""What the kernel tells about a HiSilicon chip, its NNIE driver and its media memory (MMZ)."""

import itertools
import os
import re
from collections.abc import Iterator

from backends import host
from backends.contract import Finding

CHIPS = re.compile(r"hi3516(cv500|dv300|av300)|hi3519av100|hi3559(av100|cv100|v200)", re.I)
TWO_CORES = ("Hi3559AV100", "Hi3559CV100")
NODES = ("/dev/nnie", "/dev/mmz_userdev", "/dev/sys")
STATUS = "/proc/umap/nnie"
COUNTERS = {"QTCnt": "query_timeouts", "STCnt": "system_timeouts", "CfgErrCnt": "config_errors"}
MIN_FREE_BYTES = 16 << 20  # about what yolov4-tiny takes
MORE_MEMORY = "lower the streamer's resolution, or give MMZ more of the RAM (`osmem` on OpenIPC)"


def probe() -> str | None:
    if chip() or host.path(NODES[0]).exists() or host.find("/sys/bus/platform/devices/*nnie*"):
        return None
    return "no HiSilicon chip with an NNIE"


def chip() -> str | None:
    # The driver names only the family, so the device tree comes first.
    match = CHIPS.search(f"{host.read('/proc/device-tree/compatible')} {driver_version()}")
    return f"Hi{match[0][2:].upper()}" if match else None


def cores() -> int:
    return 2 if chip() in TWO_CORES else 1


def driver_version() -> str:
    match = re.search(r"Version: *\[([^]]*)]", host.read(STATUS) or "")
    return match[1] if match else ""


def release(version: str) -> str | None:
    """Return the first three numbers of `Hi3516CV500_MPP_V2.0.2.1`, as the fourth varies."""
    match = re.search(r"MPP_V(\d+\.\d+\.\d+)", version)
    return match[1] if match else None


def hardware() -> Finding:
    return Finding("hardware", True, f"{chip() or 'HiSilicon'}, NNIE cores: {cores()}")


def driver() -> Finding:
    missing = [node for node in NODES if not host.path(node).exists()]
    locked = [node for node in NODES if not os.access(host.path(node), os.R_OK | os.W_OK)]
    if missing and (reason := probe()):
        return Finding("driver", False, reason, "choose another backend")
    if missing == [NODES[0]]:
        return Finding(
            "driver",
            False,
            "the NNIE kernel module is not loaded",
            "on OpenIPC run `modprobe open_nnie nnie_save_power=1 nnie_max_tskbuf_num=32`; "
            "with HiSilicon's SDK, insmod its hi35*_nnie.ko",
        )
    if missing:
        fix = "load the media modules (`load_hisilicon -i` on OpenIPC); in a chroot, bind /dev"
        return Finding("driver", False, f"{', '.join(missing)} not found", fix)
    if locked:
        fix = "run as root, or give this user's group read and write access"
        return Finding("permissions", False, f"no access to {', '.join(locked)}", fix)
    return Finding("driver", True, driver_version() or NODES[0])


def memory() -> Iterator[Finding]:
    if mmz := _mmz():
        free = mmz["mmz_total_bytes"] - mmz["mmz_used_bytes"]
        detail = f"{free / 2**20:.0f} of {mmz['mmz_total_bytes'] / 2**20:.0f} MB of MMZ free"
        enough = free >= MIN_FREE_BYTES
        yield Finding("memory", enough, detail, "" if enough else MORE_MEMORY)


def health() -> dict[str, float]:
    readings, status = _mmz(), host.read(STATUS) or ""
    if loads := _column(status, "HwUtilization"):
        readings["load_percent"] = sum(loads) / len(loads)
    for column, name in COUNTERS.items():
        if counts := _column(status, column):
            readings[name] = sum(counts)
    return readings


def _mmz() -> dict[str, float]:
    match = re.search(r"total size=(\d+)KB.*?used=(\d+)KB", host.read("/proc/media-mem") or "")
    if not match:
        return {}
    return {"mmz_total_bytes": int(match[1]) * 1024, "mmz_used_bytes": int(match[2]) * 1024}


def _column(status: str, name: str) -> list[int]:
    """Return one number for each core, from the rows under the heading that has this column."""
    lines = (line.replace("%", "").split() for line in status.splitlines())
    heading = next((words for words in lines if name in words), [])
    rows = itertools.takewhile(lambda row: len(row) == len(heading), lines)
    cells = (row[heading.index(name)] for row in rows)
    return [int(cell) for cell in itertools.takewhile(str.isdecimal, cells)]
