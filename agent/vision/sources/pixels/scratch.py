"""Working memory that each thread keeps, so that scaling a frame allocates nothing."""

import math
import threading

import numpy as np

from backends.contract import Array


class Scratch(threading.local):
    def __init__(self) -> None:
        self._bytes = np.empty(0, np.uint8)

    def array(self, *shape: int) -> Array:
        """Valid until this thread's next call."""
        size = math.prod(shape)
        if size > self._bytes.size:
            self._bytes = np.empty(size, np.uint8)
        return self._bytes[:size].reshape(shape)
