"""Keeps a library from loading optional packages that would only cost memory."""

import contextlib
import sys
import warnings
from collections.abc import Iterator


@contextlib.contextmanager
def hidden(*packages: str) -> Iterator[None]:
    """Inside the block, these packages seem not to be installed, unless already loaded."""
    absent = [name for name in packages if name not in sys.modules]
    sys.modules.update(dict.fromkeys(absent))  # type: ignore[arg-type]
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*not installed")
            yield
    finally:
        for name in absent:
            sys.modules.pop(name, None)
