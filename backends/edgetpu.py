"""Google's Coral Edge TPU, as a delegate of LiteRT."""

from pathlib import Path
from typing import Any

from backends import host, litert, simple_session
from backends.contract import BackendError, Finding, Options

# libedgetpu is built against one version of the interpreter, and so ships with a tflite_runtime.
LITERT = litert.LITERT._replace(modules=litert.MODULES[::-1])
DELEGATE = "libedgetpu.so.1"
USB_IDS = {("1a6e", "089a"), ("18d1", "9302")}  # before and after its firmware is loaded
NO_DEVICE = "there is no Coral Edge TPU on USB or PCIe"
DELEGATE_FIX = (
    "install libedgetpu1-std, and add this user to the group plugdev (USB) or apex (PCIe)"
)


def probe() -> str | None:
    return None if _devices() else NO_DEVICE


def diagnose() -> list[Finding]:
    if not (devices := _devices()):
        return [Finding("device", False, NO_DEVICE)]
    findings = [Finding("device", True, ", ".join(devices)), *LITERT.diagnose()]
    if findings[-1].ok:
        try:
            _delegate(None)
            findings.append(Finding("delegate", True, DELEGATE))
        except BackendError as error:
            findings.append(Finding("delegate", False, str(error.__cause__), DELEGATE_FIX))
    return findings


def health() -> dict[str, float]:
    """Return the temperature, which only the PCIe modules report."""
    readings = [
        value for f in host.find("/sys/class/apex/apex_*/temp") if (value := host.number(f))
    ]
    return {"temperature_c": max(readings) / 1000} if readings else {}


def open(file: Path, options: Options) -> simple_session.Session:
    delegates = [_delegate(options.settings.get("device"))]
    with LITERT.failures():
        interpreter = LITERT.load().Interpreter(str(file), experimental_delegates=delegates)
        return litert.start(interpreter, file, options)


def _delegate(device: str | None) -> Any:
    try:
        return LITERT.load().load_delegate(DELEGATE, {"device": device} if device else {})
    except (OSError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise BackendError(f"the Edge TPU is busy or unusable ({cause}); {DELEGATE_FIX}") from error


def _devices() -> list[str]:
    on_usb = [
        f"USB {port.name}"
        for port in host.find("/sys/bus/usb/devices/*")
        if (host.read(port / "idVendor"), host.read(port / "idProduct")) in USB_IDS
    ]
    return [f"PCIe {node.name}" for node in host.find("/dev/apex_*")] + on_usb
