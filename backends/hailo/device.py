"""This process's claim on the chip, which every open model shares."""

import contextlib
from typing import Any

from backends.contract import BackendError, Finding, NoRoomError
from backends.hailo import board, library
from backends.hailo.lock import SharedLock

# A VDevice keeps every model that it ever configured. It holds 32 on 4.x, and 8 or more on 5.x.
MAX_LOADS_ON_4, MAX_LOADS = 30, 7
HEALTH_WAIT = 0.5  # seconds for which reading a sensor may hold up frames


class Claim:
    """All models take turns on one VDevice. None gets a higher priority: it would starve others."""

    def __init__(self, device_id: str | None = None, shared: bool = False) -> None:
        self.hailo = library.load()
        older = library.release(self.hailo.__version__) < (5,)
        params = self.hailo.VDevice.create_params()
        params.scheduling_algorithm = self.hailo.HailoSchedulingAlgorithm.ROUND_ROBIN
        if device_id:
            params.device_ids = [device_id]  # as an argument of VDevice, it stops the scheduler
        if shared:
            params.group_id = "SHARED"  # as Hailo's own applications name theirs
            params.multi_process_service = older  # a 10H needs no service on the host
        self.sessions: list[Any] = []  # the open sessions
        self.loads = 0  # the models that the VDevice holds, including closed ones
        self._max_loads = MAX_LOADS_ON_4 if older else MAX_LOADS
        self._params = params
        self._vdevice = self.hailo.VDevice(params)
        self._device: Any = None

    def create_model(self, file: str) -> Any:
        if self.loads == self._max_loads:
            raise NoRoomError(f"the chip holds at most {self._max_loads} models; use fewer")
        self._vdevice = self._vdevice or self.hailo.VDevice(self._params)
        return self._vdevice.create_infer_model(file)

    def configure(self, model: Any) -> Any:
        self.loads += 1  # It counts first, as a load that fails may still take up a place.
        try:
            return model.configure()
        except Exception as error:
            if library.status(error) in library.OUT_OF_MEMORY:
                self.loads -= 1
            raise

    def control(self) -> Any:
        # Opening a Device runs the garbage collector, so it is done once.
        if self._device is None:
            self._device = self.hailo.Device(self._vdevice.get_physical_devices_ids()[0])
        return self._device.control

    def architecture(self) -> str | None:
        """Return the chip as compilers name it, such as `hailo8l`."""
        with contextlib.suppress(Exception):
            return str(self.control().identify().device_architecture).lower()
        return None

    def release(self) -> None:
        """Empty the chip. No model may be loaded; the next one claims it again."""
        for handle in filter(None, (self._device, self._vdevice)):
            handle.release()
        self._device, self._vdevice, self.loads = None, None, 0


lock = SharedLock()
_claim: Claim | None = None


def acquire(session: object, device_id: str | None, shared: bool) -> Claim:
    """Claim the chip for one more model. Pair with `release`; both need `lock` held alone."""
    global _claim
    _claim = _claim or _new_claim(device_id, shared)
    _claim.sessions.append(session)
    return _claim


def release(session: object, claim: Claim) -> None:
    """The last model to leave frees the chip, and with it all that was ever loaded."""
    global _claim
    claim.sessions.remove(session)
    if not claim.sessions:
        _claim = None
        claim.release()


def health() -> dict[str, float]:
    with contextlib.suppress(Exception), lock.exclusive(HEALTH_WAIT):  # trouble shows in frames
        if _claim:
            sensors = _claim.control().get_chip_temperature()
            hottest = max(sensors.ts0_temperature, sensors.ts1_temperature)
            return {"temperature_c": round(hottest, 1)}
    return {}


def diagnose() -> list[Finding]:
    findings = _installation()
    if not all(finding.ok for finding in findings):
        return findings
    try:
        with contextlib.ExitStack() as stack:
            claim = Claim()
            stack.callback(claim.release)
            identity = claim.control().identify()
        detail = f"{identity.device_architecture!s}, firmware {identity.firmware_version}"
        device = Finding("device", True, detail)
    except Exception as error:  # its raw errors share no base class with the others
        device = _refusal(error, None)
    return [*findings, library.examine_numpy(), device]


def _installation() -> list[Finding]:
    chip = board.family()
    if chip is None:
        fix = "check the ribbon cable, and that `lspci` lists a Hailo co-processor"
        return [Finding("hardware", False, str(board.probe()), fix)]
    return [Finding("hardware", True, chip.name), *board.examine(chip), library.examine(chip)]


def _new_claim(device_id: str | None, shared: bool) -> Claim:
    try:
        return Claim(device_id, shared)
    except Exception as error:
        # HailoRT gives the same status for a busy chip, a missing one and the wrong library.
        faults = [finding for finding in _installation() if not finding.ok]
        fault = faults[0] if faults else _refusal(error, device_id, shared)
        raise BackendError(f"{fault.detail}; {fault.fix}") from error


def _refusal(error: Exception, device_id: str | None, shared: bool = False) -> Finding:
    if shared and library.status(error) == library.RPC_FAILED and board.family() == board.HAILO_8:
        fix = "run `sudo systemctl enable --now hailort`, then restart edge-agent"
        return Finding("device", False, "`shared` needs HailoRT's service, which is silent", fix)
    if library.status(error) in library.BUSY:
        users = ", ".join(board.users()) or "another process"
        fix = "stop that process, which may be edge-agent's service, or have both share the chip"
        return Finding("device", False, f"the chip is in use by {users}", fix)
    detail, _, fix = str(library.explain("open the chip", error)).partition("; ")
    if device_id and not fix:
        fix = f"check that `hailortcli scan` lists the device_id {device_id}"
    return Finding("device", False, detail, fix or "try `hailortcli fw-control identify`")
