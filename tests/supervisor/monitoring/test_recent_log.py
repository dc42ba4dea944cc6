"""The log in memory is bounded, holds no secret, and is handed out in pages."""

import os
import shutil
from pathlib import Path

import pytest

from agent.supervisor.monitoring import recent_log
from agent.supervisor.monitoring.recent_log import RecentLog
from agent.supervisor.worker.output import WorkerOutput
from agent.system import logs
from agent.system.logs import log

FIXTURES = Path(__file__).parents[2] / "fixtures"


@pytest.fixture(autouse=True)
def _own_listeners(monkeypatch):
    monkeypatch.setattr(logs, "listeners", [])


async def events(ring, **request):
    found = []
    while True:
        answer = await ring.answer(request)
        found += [item["event"] for item in answer["items"]]
        if "next" not in answer:
            return found
        request["after"] = answer["next"]


async def test_the_oldest_lines_go_and_the_rest_come_in_order(tmp_path):
    ring = RecentLog(tmp_path)
    for number in range(400):
        log.info(str(number), filler="x" * 1000)
    kept = await events(ring)
    assert kept == [str(number) for number in range(400 - len(kept), 400)]
    assert 200 < len(kept) < recent_log.MAX_BYTES / 1000
    assert await events(ring, since=50, now=40) == []
    assert await events(ring, since=0, now=600) == kept  # however far the asker's clock is off


async def test_after_a_power_cut_a_follower_is_not_sent_old_runs_again(tmp_path):
    shutil.copy(FIXTURES / "last-run-1.json", tmp_path / recent_log.FILE)
    ring = RecentLog(tmp_path)
    log.info("new")
    assert await events(ring) == ["starting", "stopped", "new"]
    assert await events(ring, after="0a1b2c3d:1") == ["stopped", "new"]
    assert await events(ring, after="unsaved:7") == ["new"]


@pytest.mark.parametrize("junk", [b"", b"[]", b'{"format": 1, "lines": [[1, 2]]}', b"[" * 99_999])
async def test_a_damaged_file_is_passed_over(tmp_path, junk):
    (tmp_path / recent_log.FILE).write_bytes(junk)
    assert await events(RecentLog(tmp_path)) == []


async def test_the_workers_last_words_are_kept_without_their_secrets(tmp_path):
    ring, (ours, theirs) = RecentLog(tmp_path), os.pipe()
    output = WorkerOutput(os.fdopen(ours, "rb"))
    os.write(theirs, b"open rtsp://me:se cret@cam:554/a?b=secret: failed\n\xff'http://cam/secret'")
    output.close()
    os.close(theirs)
    assert await events(ring) == ["open rtsp://cam:554: failed", "\ufffd'http://cam'"]


async def test_the_level_chooses_what_is_kept(tmp_path, monkeypatch):
    ring = RecentLog(tmp_path)
    for level in ("debug", "info", "error"):
        monkeypatch.setattr(logs, "threshold", level)
        log.debug(f"minor at {level}")
        log.info(f"usual at {level}")
    assert await events(ring) == ["minor at debug", "usual at debug", "usual at info"]
