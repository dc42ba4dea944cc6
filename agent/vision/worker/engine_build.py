"""A process that compiles one model for its backend, while the worker serves on another."""

import os
import pickle
import sys

from agent.errors import ModelError
from agent.protocol import ipc
from agent.vision.inference.loading import build
from backends.contract import BackendError, Options


def main() -> None:
    """Reads a `Load` from standard input. A failure's cause is the last line of standard error."""
    request: ipc.Load = pickle.load(sys.stdin.buffer)
    os.nice(10)
    try:
        build(request.candidate, Options(settings=request.settings, cache_dir=request.cache_dir))
    except (BackendError, ModelError) as error:
        sys.exit(" ".join(str(error).split()))
