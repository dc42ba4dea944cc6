"""What every backend offers. A backend moves tensors and knows nothing of their meaning."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

if TYPE_CHECKING:  # the supervisor reads this module, and never loads NumPy
    from numpy.typing import NDArray

    Array = NDArray[Any]
else:
    Array = Any

Axes = Literal["hwc", "chw"]
VARYING = -1  # in an output's shape: as many rows as an NMS in the graph leaves at each run


class BackendError(Exception):
    """A runtime cannot do what was asked. The text names the cause and, if known, the fix."""


class NoRoomError(BackendError):
    """The model may load once other models are closed, or in a new process."""


class NotBuiltError(BackendError):
    """The model will load once the backend's `build` has run."""


class Spec(NamedTuple):
    """One tensor with no batch axis, padding or channel blocks. Real = (raw - zero) * scale.

    An input has three axes and always states their order. If it is uint8 with the default scale,
    it takes plain 0-255 pixels.
    """

    shape: tuple[int, ...]
    dtype: str
    axes: Axes | None = None  # None where the runtime cannot say
    scale: float = 1.0
    zero: float = 0.0
    name: str = ""  # a hint at most: converters rename tensors

    @property
    def picture_size(self) -> tuple[int, int]:
        """An input's height and width."""
        height, width = self.shape[:2] if self.axes == "hwc" else self.shape[1:]
        return height, width


@dataclass(frozen=True)
class Options:
    """What a backend may need to know before it opens a file."""

    conf: float = 0.25  # for runtimes that do NMS themselves
    iou: float = 0.7
    metadata: Mapping[str, Any] = field(default_factory=dict)  # from the files beside the model
    settings: Mapping[str, Any] = field(default_factory=dict)  # the user's `backend_options`
    cache_dir: Path | None = None


class Slot(Protocol):
    """One frame's buffers. Slots may run at once; each is used by one thread at a time."""

    @property
    def input(self) -> Array:
        """Written in place, and may be a strided view. `run` leaves it as it was."""

    def run(self) -> Sequence[Array]:
        """Infer, blocking. The arrays may be strided views, and hold until the next run."""


class Session(Protocol):
    """A loaded model, with all its buffers allocated."""

    @property
    def input(self) -> Spec: ...

    @property
    def outputs(self) -> Sequence[Spec]: ...

    @property
    def slots(self) -> Sequence[Slot]: ...

    @property
    def metadata(self) -> Mapping[str, Any]:
        """What the file carries or the runtime implies, under the keys of `metadata.yaml`."""

    def close(self) -> None:
        """Free everything. No slot is running, and none of its arrays is used again."""


class Finding(NamedTuple):
    """One line of `edge-agent doctor`."""

    subject: str  # such as "driver" or "library"
    ok: bool
    detail: str
    fix: str = ""


class Backend(Protocol):
    """A module named in `backends.table`. It imports its vendor's code only when called."""

    def probe(self) -> str | None:
        """Return why this machine is not one for this backend, or None. Loads no vendor code.

        Hardware that is there but unusable passes, so that `open` fails and the fault is reported.
        """

    def open(self, file: Path, options: Options) -> Session:
        """Load a model, or raise `BackendError` leaving nothing behind. Callers add the path.

        Several may be open and running. They take turns, and no failure or close harms another.
        """

    def diagnose(self) -> Sequence[Finding]:
        """Examine hardware, driver, library and permissions. Runs in a process of its own."""


class Accelerator(Backend, Protocol):
    def health(self) -> Mapping[str, float]:
        """Readings such as `temperature_c` and `load_percent`. Missing ones are left out."""


class Builder(Backend, Protocol):
    def build(self, file: Path, options: Options) -> None:
        """Compile into `options.cache_dir`, for as long as it takes. Follows `NotBuiltError`."""
