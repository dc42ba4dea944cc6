"""Loading HailoRT, and putting its failures into words that name the fix."""

import os
import re
import sys
from typing import Any

from backends import host
from backends.contract import BackendError, Finding, NoRoomError
from backends.hailo import board

OLDEST = (4, 20)
FIRST_FOR_NUMPY_2 = (4, 23)  # as Raspberry Pi OS builds it
NUMPY_FIX = 'run `pip install "numpy<2" "opencv-python-headless<4.12"` in this venv'
_NUMPY_1 = re.compile(r"numpy[^;]*(?:<2(?:\.0)*(?![.\d])|==1\.)[^;]*(?:; *python_version *<(.*))?")

INVALID_ARGUMENT, INVALID_OPERATION, INVALID_HEF, OTHER_CHIP = 2, 6, 26, 93
BUSY = (73, 74)
RPC_FAILED = 77
OUT_OF_MEMORY = (3, 71, 81)
# These have a class of their own, and their text leaves the number out.
STATUS_OF_CLASS = {
    "HailoRTInvalidArgumentException": INVALID_ARGUMENT,
    "HailoRTTimeout": 4,
    "HailoRTInvalidOperationException": INVALID_OPERATION,
    "HailoRTInvalidHEFException": INVALID_HEF,
    "HailoRTDriverOperationFailedException": 36,
    "HailoCommunicationClosedException": 62,
    "HailoRTHEFNotCompatibleWithDevice": OTHER_CHIP,
}
LOST = "the chip stopped answering; check its power supply and ribbon cable, then reboot"
ADVICE = {
    4: LOST,
    8: "on a Raspberry Pi 5, put `options hailo_pci force_desc_page_size=4096` in "
    "/etc/modprobe.d/hailo_pci.conf and reboot",
    36: "the driver failed; see `sudo dmesg | grep -i hailo`, and reboot",
    62: LOST,
    76: "the driver and the library differ in version; upgrade both, then reboot",
    RPC_FAILED: LOST,
    78: "the HailoRT service is another version; run `sudo systemctl restart hailort`",
    91: "the file is damaged; copy or download it again",
    92: "the file needs a newer HailoRT; upgrade it, or use an older Dataflow Compiler",
}


def load() -> Any:
    # Otherwise it writes hailort.log to the working directory. Its errors still reach stderr.
    os.environ.setdefault("HAILORT_LOGGER_PATH", "NONE")
    import hailo_platform

    return hailo_platform


def release(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"\d+", version)[:3])


def examine(chip: board.Family) -> Finding:
    """Tell whether the library is there, and suits this chip and its driver."""
    install = f"run `sudo apt install dkms {chip.package}`, then reboot"
    try:
        version = load().__version__
    except ModuleNotFoundError as error:
        if host.find("/usr/lib/python3/dist-packages/hailo_platform"):
            install = "make the venv with `/usr/bin/python3 -m venv --system-site-packages`"
        return Finding("library", False, f"this Python cannot find {error.name}", install)
    except Exception as error:  # one of its import errors is no ImportError
        return Finding("library", False, f"HailoRT cannot be loaded: {error}", install)
    detail, driver = f"HailoRT {version}", board.driver_version(chip)
    if (release(version) < (5,)) != (chip.line < 5):
        return Finding("library", False, f"{detail} does not drive a {chip.name}", install)
    upgrade = "run `sudo apt update && sudo apt full-upgrade`, then reboot"
    if release(version) < OLDEST:
        return Finding("library", False, f"{detail} is older than 4.20", upgrade)
    if driver and release(driver) != release(version):
        fix = f"{upgrade}; a container needs the same HailoRT as its host"
        return Finding("library", False, f"{detail} does not match driver {driver}", fix)
    return Finding("library", True, detail)


def examine_numpy() -> Finding:
    version = _numpy_version()
    if release(version) >= (2,) and _needs_numpy_1():
        detail = f"this HailoRT is built for NumPy 1, and fails on every frame under {version}"
        return Finding("numpy", False, detail, NUMPY_FIX)
    return Finding("numpy", True, f"NumPy {version}")


def _needs_numpy_1() -> bool:
    """Tell whether HailoRT needs NumPy 1. Hailo's wheel may, where Raspberry Pi OS's does not."""
    from importlib import metadata

    if release(load().__version__) < FIRST_FOR_NUMPY_2:
        return True
    try:
        requirements = metadata.requires("hailort") or []
    except metadata.PackageNotFoundError:
        return False
    pins = filter(None, map(_NUMPY_1.fullmatch, requirements))
    return any(not pin[1] or sys.version_info < release(pin[1]) for pin in pins)


def status(error: BaseException) -> int | None:
    # A wrapped error ends in "74 (HAILO_NAME)", and a raw one is the bare number.
    number = re.search(r"(?:^|error: )(\d+)(?: \(HAILO_\w+\))?$", str(error))
    return int(number[1]) if number else STATUS_OF_CLASS.get(type(error).__name__)


def explain(doing: str, error: BaseException) -> BackendError:
    code = status(error)
    text = f"HailoRT failed to {doing}: {str(error).partition('. See hailort.log')[0]}"
    if code in OUT_OF_MEMORY:
        return NoRoomError(f"{text}; there is no memory left for the model")
    return BackendError(f"{text}; {ADVICE[code]}" if code in ADVICE else text)


def explain_submission(error: BaseException) -> BackendError:
    failure = explain("run a frame", error)
    # A binding built for NumPy 1 takes every NumPy 2 array to be empty.
    if status(error) == INVALID_OPERATION and release(_numpy_version()) >= (2,):
        return BackendError(f"{failure}; if no frame ever runs, NumPy 2 is the cause: {NUMPY_FIX}")
    return failure


def _numpy_version() -> str:
    return str(sys.modules["numpy"].__version__)  # HailoRT has imported it
