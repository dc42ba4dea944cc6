"""A camera's password reaches one device, and nobody else on the broker."""

import shutil

import pytest

from tests.support.cameras import HttpCamera


@pytest.mark.faults
def test_a_password_outlives_a_colleague_and_a_restart_but_not_its_board(shops):
    shops.new_key("colleague")
    everything, daemon = shops.broker.listen("#"), shops.add("a").start()
    daemon.status()
    (shops.folder / "a.txt").write_bytes("hunter2\r\n".encode("utf-16"))
    secret = "--secret", f"sources.yard.password={shops.folder}/{{device}}.txt"

    trust = "--trust-key", shops.folder / "colleague.pub"

    def colleague(*words):
        return shops.config(*words, "--trust-key", shops.folder / "fleet.pub", key="colleague")

    with HttpCamera(("me", "hunter2")).start() as camera:
        camera.thaw()
        url = f"sources.yard.url=http://me@127.0.0.1:{camera.port}/stream"
        words = "set", url, f"sources.shed={camera.snapshot_url}", *secret
        assert shops.config(*words) == (0, {"a": "active"})
        assert shops.config(*words)[0] == 0 and "already" in shops.reasons["a"]
        assert colleague("set", f"{url}2") == (1, {"a": "skipped"})
        assert "sealed for its present address" in shops.reasons["a"]
        assert colleague("set", "sources.yard.max_fps=2") == (0, {"a": "active"})
        daemon.restart().status()
        shown = shops.run("config", "get", "--device", "a").stdout
        assert "(hidden)" in shown

        daemon.stop()
        shutil.rmtree(daemon.state_dir)
        daemon.start()
        state = daemon.now("settings/state", lambda state: "unopened" in state)
        assert state["unopened"] == ["sources.shed.url", "sources.yard.password"]
        assert "sealed for another board" in daemon.problem("source_down")
        assert shops.config(*words, *trust) == (1, {"a": "skipped"})
        assert "--accept-new-device-key" in shops.reasons["a"]
        assert shops.config(*words, *trust, "--accept-new-device-key") == (0, {"a": "active"})
        daemon.status()
    carried = b"".join(each.payload for each in everything.heard).decode(errors="replace")
    assert "hunter2" not in carried + daemon.log + shown
    assert not [
        f for f in daemon.state_dir.rglob("*.*") if f.is_file() and b"hunter2" in f.read_bytes()
    ]
