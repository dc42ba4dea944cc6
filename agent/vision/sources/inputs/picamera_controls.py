"""A source's `controls`, in the types that libcamera insists on."""

from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter

from agent.config.fields import unknown
from agent.config.sources import Control, Source
from agent.errors import SourceError

MANUAL_FOCUS, CONTINUOUS_FOCUS = 0, 2


def camera_controls(source: Source, offered: Mapping[str, Any]) -> dict[str, Any]:
    """`offered` holds each control's least, greatest and usual value."""
    controls: dict[str, Any] = {}
    if "AfMode" in offered:  # Picamera2 would leave the lens where it is
        controls["AfMode"] = MANUAL_FOCUS if "LensPosition" in source.controls else CONTINUOUS_FOCUS
    for name, given in source.controls.items():
        if name not in offered:
            raise SourceError(f"{source.url}: {unknown('control', name, sorted(offered))}")
        least, greatest, _ = offered[name]
        kind = type(least[0] if isinstance(least, tuple) else least)
        try:
            if isinstance(given, list):
                controls[name] = tuple(_typed(name, value, kind) for value in given)
            else:
                controls[name] = _typed(name, given, kind)
        except ValueError:
            wanted = ", ".join(_choices(name)) or f"values from {least} to {greatest}"
            raise SourceError(f"{source.url}: the control `{name}` takes {wanted}") from None
    return controls


def _typed(name: str, value: Control, kind: type) -> Any:
    for choice, number in _choices(name).items():
        if choice.lower() == str(value).lower():
            return number
    return TypeAdapter(kind).validate_python(value)


def _choices(name: str) -> dict[str, int]:
    from libcamera import controls

    enum = getattr(controls, f"{name}Enum", None) or getattr(controls.draft, f"{name}Enum", None)
    return {choice: int(value) for choice, value in enum.__members__.items()} if enum else {}
