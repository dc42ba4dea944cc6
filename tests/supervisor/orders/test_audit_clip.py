"""No clip is kept of a camera that has moved, since its masks may no longer cover what they did."""

import asyncio
from types import SimpleNamespace

import pytest

from agent.config.settings import Settings
from agent.protocol import ipc
from agent.supervisor.orders.kinds.audit_clip import ClipTaker, NoClipError
from agent.system.tasks import Signal
from tests.fleet.audit.clips import GATE, MASK

MOVED = ipc.SourceState("up", "source_moved", "the camera has moved")
SUSPECTED = ipc.SourceState("up", onset=1)


@pytest.mark.parametrize("state", [MOVED, SUSPECTED])
@pytest.mark.parametrize("is_recording", [False, True])
async def test_a_moved_camera_gives_no_clip(is_recording, state):
    source = {"url": "rtsp://127.0.0.1/", "lines": GATE, "privacy": MASK, "audit": True}
    status = SimpleNamespace(
        sources={"door": ipc.SourceState("up") if is_recording else state},
        models={"default": {"name": "colours"}},
        model_of=lambda source: None,
        idle_rules=set(),
        changed=Signal(),
    )
    asked = []

    async def ask(request, *_):
        asked.append(request)
        await asyncio.sleep(0)
        status.sources["door"] = state
        status.changed.fire()
        return ipc.Clip(b"pixels")

    settings = Settings(sources={"door": source})
    watchdog = SimpleNamespace(settings=settings, listeners=[], ask=ask, send=asked.append)
    with pytest.raises(NoClipError, match="moved"):
        await ClipTaker("door", watchdog, status).take(1)
    assert asked == [ipc.RecordClip("door", 1), ipc.StopClip("door")] * is_recording
