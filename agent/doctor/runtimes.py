"""Examining each backend."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

from agent.system.isolate import isolated
from backends.contract import Accelerator, Finding
from backends.table import BACKENDS, import_backend


@dataclass(frozen=True)
class Verdict:
    absent: str | None  # why this board is not one for the backend, which is no fault
    findings: list[Finding]

    @property
    def reason(self) -> str | None:
        """Why the backend cannot be used, if it cannot."""
        faults = ("; ".join(filter(None, (f.detail, f.fix))) for f in self.findings if not f.ok)
        return self.absent or next(faults, None)


def examine(name: str, pinned: bool, seconds: float) -> Verdict:
    items = isolated("check", lambda: _examine(name, pinned), seconds)
    absent = next((item for item in items if isinstance(item, str)), None)
    return Verdict(absent, [item for item in items if isinstance(item, Finding)])


def readings(name: str) -> Iterator[Finding]:
    if BACKENDS[name].accelerator and (health := cast(Accelerator, import_backend(name)).health()):
        text = ", ".join(f"{key} {round(value, 1):.12g}" for key, value in health.items())
        yield Finding("readings", True, text)


def _examine(name: str, pinned: bool) -> Iterator[Finding | str]:
    backend = import_backend(name)
    if absent := backend.probe():
        yield absent
        if pinned:
            yield Finding("settings", False, f"`backend` is {name}", "set `backend: auto`")
        return
    yield from backend.diagnose()
    yield from readings(name)
