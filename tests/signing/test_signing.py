"""Keys and signatures are minisign's, and bundles are reproducible."""

import contextlib
import gzip
import json
import os
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.errors import AgentError
from agent.models import bundle
from agent.signing import minisign, orders
from agent.system import disk
from tests.support.models import colour_detector
from tests.support.needs import need_program

BUNDLE_1 = Path(__file__).parents[1] / "fixtures/bundle-1.tar.gz"
KEY = minisign.SecretKey.generate()
RESET = orders.Order(prefix="edge", device="d1", serial=1, action="reset")


# Each use of a password takes seconds and a gigabyte, by design.
@pytest.mark.parametrize("password", ["", pytest.param("pässword", marks=pytest.mark.peers)])
@pytest.mark.parametrize("maker", ["edge-agent", "minisign"])
def test_each_side_uses_the_others_keys_and_signatures(tmp_path, edge_agent, maker, password):
    def real(*arguments, typed=""):
        command = [need_program("minisign"), *arguments]
        return subprocess.run(command, cwd=tmp_path, input=typed.encode(), capture_output=True)

    if maker == "minisign":
        flags = [] if password else ["-W"]
        real("-G", "-p", "k.pub", "-s", "k.key", *flags, typed=f"{password}\n" * 2)
    else:
        edge_agent("model", "keygen", tmp_path / "k", env={"EDGE_AGENT_KEY_PASSWORD": password})
        assert (tmp_path / "k.key").stat().st_mode & 0o077 == 0
        assert "never overwritten" in edge_agent("model", "keygen", tmp_path / "k").stderr
    secret = minisign.SecretKey.read(tmp_path / "k.key", lambda: password)
    signed = json.loads(orders.sign(RESET, secret))
    (tmp_path / "order").write_text(signed["order"])
    (tmp_path / "order.minisig").write_text(signed["signature"])
    assert real("-V", "-p", "k.pub", "-m", "order").returncode == 0

    assert real("-S", "-s", "k.key", "-m", "order", typed=f"{password}\n").returncode == 0
    theirs = (tmp_path / "order.minisig").read_text()
    assert theirs != signed["signature"]
    payload = json.dumps(signed | {"signature": theirs}).encode()
    assert orders.verify(payload, [minisign.PublicKey.read(tmp_path / "k.pub")])[0] == RESET


@given(st.integers(0, 600), st.binary(max_size=3))
def test_no_change_to_a_payload_makes_another_order(at, junk):
    payload = orders.sign(RESET, KEY)
    with contextlib.suppress(orders.OrderError):
        assert orders.verify(payload[:at] + junk + payload[at + 1 :], [KEY.public])[0] == RESET


def test_a_bundle_depends_on_the_models_files_alone(tmp_path, edge_agent):
    model = colour_detector(tmp_path / "m" / "model.onnx")
    edge_agent("model", "pack", model.parent, "-o", tmp_path / "a.tar.gz")
    os.utime(model, (0, 0))
    model.chmod(0o600)
    KEY.write(model.with_name("secret.key"))
    edge_agent("model", "pack", model.parent, "-o", tmp_path / "b.tar.gz")
    assert (tmp_path / "a.tar.gz").read_bytes() == (tmp_path / "b.tar.gz").read_bytes()


def test_deploy_sends_nothing_of_a_broken_directory(tmp_path, edge_agent, broker):
    model, heard = colour_detector(tmp_path / "m" / "model.onnx"), broker.listen("#")
    model.write_bytes(model.read_bytes()[:300])
    KEY.write(tmp_path / "k.key")
    flags = ["--device", "d1", "--key", tmp_path / "k.key", "--broker", broker.url]
    run = edge_agent("deploy", model.parent, *flags)
    assert (run.returncode, heard.heard) == (1, [])
    assert f"{model}: the file is truncated" in run.stderr


def test_a_bundle_of_format_1_opens(tmp_path):
    bundle.unpack(BUNDLE_1, tmp_path / "out")
    assert bundle.read_manifest(tmp_path / "out").name == "fixture"
    assert (tmp_path / "out/model.onnx").stat().st_size == 1643


@given(st.integers(0, 3600), st.binary(min_size=1, max_size=8))
def test_a_mangled_bundle_is_unpacked_or_leaves_nothing(tmp_path_factory, at, junk):
    folder, tar = tmp_path_factory.mktemp("mangled"), gzip.decompress(BUNDLE_1.read_bytes())
    (folder / "b").write_bytes(gzip.compress(tar[:at] + junk + tar[at + len(junk) :]))
    try:
        bundle.unpack(folder / "b", folder / "out")
    except AgentError:
        assert [file.name for file in folder.iterdir()] == ["b"]
    else:
        assert {file.name for file in folder.iterdir()} == {"b", "out"}


def test_space_is_checked_before_it_is_used(tmp_path):
    with pytest.raises(OSError, match="not enough disk space: the download takes 1000000016 MB"):
        disk.check_space(tmp_path, 10**15, "the download")
