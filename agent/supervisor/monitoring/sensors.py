"""Readings of the board. One that it lacks is left out."""

import shutil
import subprocess
from pathlib import Path

from agent.protocol import messages
from backends import host

THROTTLE_BITS = {
    "under_voltage": 0x1,
    "throttled": 0xE,
    "under_voltage_since_boot": 0x10000,
    "throttled_since_boot": 0xE0000,
}


def disk(folder: Path) -> messages.Disk | None:
    try:
        usage = shutil.disk_usage(folder)
    except OSError:
        return None
    return {"free_bytes": usage.free, "total_bytes": usage.total}


def power_flags() -> dict[str, bool]:
    """Read a Raspberry Pi's under-voltage and throttling. This may run a program, so it blocks."""
    flags = {}
    text = host.read("/sys/devices/platform/soc/soc:firmware/get_throttled") or _ask_firmware()
    try:
        bits = int(text.rpartition("=")[2], 16)
        flags = {name: bool(bits & mask) for name, mask in THROTTLE_BITS.items()}
    except ValueError:
        pass
    for name in host.find("/sys/class/hwmon/*/name"):
        alarm = host.number(name.with_name("in0_lcrit_alarm"))
        if alarm is not None and host.read(name) == "rpi_volt":
            flags["under_voltage"] = flags.get("under_voltage", False) or bool(alarm)
    return flags


def _ask_firmware() -> str:
    if (program := shutil.which("vcgencmd")) is None:
        return ""
    try:
        command = [program, "get_throttled"]
        return subprocess.run(command, capture_output=True, text=True, timeout=1).stdout.strip()
    except (OSError, subprocess.TimeoutExpired):
        return ""
