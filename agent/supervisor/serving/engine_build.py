"""Compiling a model for its backend, in a process of its own."""

import asyncio
import pickle
import subprocess

from agent.protocol import ipc
from agent.supervisor.serving import events
from agent.system import child_process, compat

MAX_SECONDS = 7200


async def build(request: ipc.Load) -> events.Built:
    return events.Built(request.candidate, await _run(request))


async def _run(request: ipc.Load) -> str | None:
    """Return why it failed, or None."""
    try:
        process = await asyncio.create_subprocess_exec(
            *child_process.command("agent.vision.worker.engine_build"),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except OSError as error:
        return f"cannot start the build: {error.strerror}"
    try:
        async with compat.timeout(MAX_SECONDS):
            _, errors = await process.communicate(pickle.dumps(request))
    except asyncio.TimeoutError:
        return f"the build took over {MAX_SECONDS} s"
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode == 0:
        return None
    last_line = errors.decode(errors="replace").strip().rpartition("\n")[2]
    return f"the build failed with status {process.returncode}: {last_line}"
