"""Running `edge-agent dashboard`."""

import contextlib
import os
import subprocess
import tempfile

from tests.support.daemon import COMMAND


@contextlib.contextmanager
def dashboard(url, state_dir, *flags):
    """Gives its process and its address. It keeps the devices that it saw in `state_dir`."""
    command = [COMMAND, "dashboard", "--broker", url, "--port", "0", *map(str, flags)]
    options = {"env": os.environ | {"STATE_DIRECTORY": str(state_dir)}, "text": True}
    with (
        tempfile.TemporaryFile("w+") as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, **options) as process,
    ):
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()
        errors.seek(0)
        assert "Traceback" not in (log := errors.read()), log
