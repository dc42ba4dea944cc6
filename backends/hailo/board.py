"""What the kernel says about a Hailo chip. Nothing here needs HailoRT."""

import os
from pathlib import Path
from typing import NamedTuple

from backends import host
from backends.contract import Finding

VENDOR_ID = "0x1e60"
MODELS = "/usr/share/hailo-models"


class Family(NamedTuple):
    """Chips that share a driver and a line of HailoRT releases."""

    name: str
    line: int  # HailoRT's major version
    module: str
    package: str  # on Raspberry Pi OS
    detectors: tuple[str, ...]  # that the package brings, best first


# The 8 and the 8L have one PCI id, and both run files for the 8L.
HAILO_8 = Family(
    "Hailo-8 or 8L",
    4,
    "hailo_pci",
    "hailo-all",
    ("yolov8s_h8l", "yolov6n_h8l", "yolox_s_leaky_h8l_rpi"),
)
HAILO_10 = Family("Hailo-10H", 5, "hailo1x_pci", "hailo-h10-all", ("yolov8m_h10", "yolov11m_h10"))


def probe() -> str | None:
    return None if family() else "no Hailo chip is on the PCIe bus"


def default_model() -> Path | None:
    """Return a COCO detector for this chip, out of those that Raspberry Pi OS installs."""
    chip = family()
    files = [host.path(f"{MODELS}/{name}.hef") for name in chip.detectors] if chip else []
    return next((file for file in files if file.is_file()), None)


def family() -> Family | None:
    for device in host.find("/sys/bus/pci/devices/*"):
        if host.read(device / "vendor") == VENDOR_ID:
            return HAILO_8 if host.read(device / "device") == "0x2864" else HAILO_10
    if nodes := _nodes():  # a container may hide the bus, and a Hailo-15 is on none
        older = nodes[0].name[5:].isdigit() and not driver_version(HAILO_10)
        return HAILO_8 if older else HAILO_10
    return None


def driver_version(chip: Family) -> str | None:
    return host.read(f"/sys/module/{chip.module}/version")


def examine(chip: Family) -> list[Finding]:
    """Return the driver and its device node."""
    version, nodes = driver_version(chip), _nodes()
    if not nodes and not version:
        fix = f"run `sudo apt install dkms {chip.package}`, then reboot"
        return [Finding("driver", False, f"the {chip.module} driver is not loaded", fix)]
    driver = f"{chip.module} {version or 'of an unknown version'}"
    if not nodes:
        fix = "see `sudo dmesg | grep -i hailo`; a container needs `--device /dev/hailo0`"
        return [Finding("driver", False, f"{driver} is loaded, but there is no device node", fix)]
    node = f"/dev/{nodes[0].name}"
    if os.access(nodes[0], os.R_OK | os.W_OK):
        access = Finding("permissions", True, f"this user may open {node}")
    else:
        rule = f'KERNEL=="{nodes[0].name.rstrip("0123456789")}*", GROUP="video", MODE="0660"'
        fix = (
            f"add the user to the group that `ls -l {node}` shows; if that is root, "
            f"put `{rule}` in /etc/udev/rules.d/51-hailo.rules and reboot"
        )
        access = Finding("permissions", False, f"this user may not open {node}", fix)
    return [Finding("driver", True, driver), access]


def users() -> list[str]:
    """Return the other processes that have the chip open, as far as this user may see them."""
    nodes = {f"/dev/{node.name}" for node in _nodes()}
    found = []
    for process in host.find("/proc/[0-9]*"):
        try:
            opened = {str(link.readlink()) for link in (process / "fd").iterdir()}
        except OSError:
            continue
        if opened & nodes and process.name != str(os.getpid()):
            found.append(f"{host.read(process / 'comm')} (process {process.name})")
    return found


def _nodes() -> list[Path]:
    return host.find("/dev/hailo*") + host.find("/dev/h1x-*")
