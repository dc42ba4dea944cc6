"""A model that is asked for by name arrives whole and labelled, or not at all."""

import hashlib
import subprocess
import sys

import pytest

from agent.config.catalog import CATALOG
from agent.errors import ModelError
from agent.models import pull
from tests.support.web import file_server

CONTENT = bytes(range(256)) * 1000


@pytest.fixture(autouse=True)
def listed(monkeypatch):
    facts = {"size": len(CONTENT), "sha256": hashlib.sha256(CONTENT).hexdigest()}
    monkeypatch.setitem(CATALOG, "yolox-nano", CATALOG["yolox-nano"]._replace(**facts))


@pytest.mark.parametrize("ranges", [True, False])
async def test_a_cut_download_carries_on(tmp_path, monkeypatch, ranges):
    with file_server(CONTENT, cut_after=100_000, ranges=ranges) as web:
        monkeypatch.setenv(pull.MIRROR, web.url)
        for _ in range(2):
            with pytest.raises(ModelError, match="try again"):
                await pull.obtain("yolox-nano", tmp_path)
        folder = await pull.obtain("yolox-nano", tmp_path)
    assert web.starts == ([0, 100_000, 200_000] if ranges else [0, 0, 0])
    assert (folder / "yolox_nano.onnx").read_bytes() == CONTENT
    labels = (folder / "labels.txt").read_text().splitlines()
    assert (len(labels), labels[0], labels[-1]) == (80, "person", "toothbrush")
    assert await pull.obtain("yolox-nano", tmp_path) == folder  # with the server gone


async def test_other_bytes_are_not_kept(tmp_path, monkeypatch):
    with file_server(CONTENT[::-1]) as web, pytest.raises(ModelError, match="wrong SHA-256"):
        monkeypatch.setenv(pull.MIRROR, web.url)
        await pull.pull("yolox-nano", tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_the_command_and_the_daemon_say_why_they_cannot(edge_agent, make_daemon, tmp_path):
    assert "did you mean `yolox-nano`" in edge_agent("model", "pull", "yolox").stderr
    with file_server(b"", status=404) as web:
        run = edge_agent("model", "pull", "yolox-nano", "-o", tmp_path, env={pull.MIRROR: web.url})
        daemon = make_daemon(model="yolox-nano").start(env={pull.MIRROR: web.url})
        assert "HTTP 404" in daemon.problem("no_model")
    assert run.returncode == 1 and "HTTP 404" in run.stderr


def test_the_supervisor_loads_the_http_client_only_to_download():
    script = "import sys, agent.cli, agent.supervisor.daemon; assert 'httpx' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
