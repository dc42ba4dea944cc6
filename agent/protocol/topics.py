"""The names of the topics."""

from dataclasses import dataclass
from typing import Literal

CHUNK_BYTES = 60_000
DEFAULT_MODEL = "default"  # the name of the one that the setting `model` gives


@dataclass(frozen=True)
class Topics:
    """The topics of one device or, with `+` as its name, of all."""

    prefix: str
    device: str

    def __call__(self, *levels: str) -> str:
        return "/".join([self.prefix, self.device, *levels])


def model_levels(name: str) -> str:
    """Return the levels that come before `/desired` and `/state` in a model's topics."""
    return "model" if name == DEFAULT_MODEL else f"models/{name}"


def chunk_topic(prefix: str, sha256: str, number: int | Literal["+"], named: bool = False) -> str:
    """Return a bundle chunk's topic. It is outside `<prefix>/#`, so dashboards do not get it."""
    return f"{prefix}-models/{'named/' * named}{sha256}/{number}"
