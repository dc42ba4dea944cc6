"""A running device records only what was signed for, and an audit outlasts what happens to it."""

import json
import signal
import subprocess

import pytest
from playwright.sync_api import expect

from agent.fleet.audit.folder import Folder
from agent.signing import orders
from agent.signing.audit_orders import AuditOrder
from agent.signing.minisign import SecretKey
from agent.supervisor.broker.commands import PAGE_BYTES
from tests.fleet.audit.clips import GATE, MASK, crossings_seen, shows_marker, walks
from tests.support.daemon import COMMAND
from tests.support.orders import Operator
from tests.support.waiting import wait_for


@pytest.fixture
def operator(daemon):
    return Operator(daemon)


def film(daemon, **more):
    source = {"url": str(walks(daemon.folder, 2)), "loop": True, "lines": GATE, **more}
    daemon.configure(sources={"door": source})


def command(operator, broker, *words):
    return ["audit", *map(str, words), "--key", operator.key_file, "--broker", broker.url]


def record(operator, broker, clips, length, *more):
    size = ["--clips", clips, "--length", length, "--over", clips * length]
    where = ["--device", "d1", "--source", "door", "--output", operator.folder / "audit"]
    return command(operator, broker, "record", *where, *size, *more)


def recorded(state):
    return sum(audit["recorded"] for audit in state["audits"].values())


def test_clips_need_the_setting_and_a_signature(daemon, operator, broker, edge_agent):
    film(daemon, pace=False, max_fps=1)
    daemon.start().status()
    assert daemon.ask("clip")["code"] == "off"
    assert not daemon.messages("audit/state")

    film(daemon, audit=True)
    daemon.process.send_signal(signal.SIGHUP)
    daemon.now("audit/state", lambda state: state["sources"] == ["door"])
    assert edge_agent(*record(operator, broker, 2, 30, "--no-wait")).returncode == 0
    (audit,) = daemon.now("audit/state", lambda state: state["audits"])["audits"]
    address = {"prefix": "edge", "device": "d1", "serial": 1}
    fetch = AuditOrder(action="fetch_clip", audit=audit, clip=0, **address)
    for key, error in [(SecretKey.generate(), "key"), (operator.key, "no such clip")]:
        assert error in daemon.ask("clip", signed=orders.sign(fetch, key).decode())["error"]


@pytest.mark.faults
def test_an_audit_outlasts_a_restart_an_outage_and_a_closed_laptop(
    daemon, operator, broker, edge_agent
):
    film(daemon, audit=True, privacy=MASK)
    daemon.start().status()
    folder, words = Folder(daemon.folder / "audit"), record(operator, broker, 3, 4)
    with subprocess.Popen([COMMAND, *words]) as desk:
        try:
            wait_for(lambda: folder.index.exists() and folder.read().clips)
        finally:
            desk.kill()
    daemon.restart(signal.SIGKILL).status()
    operator.install(operator.pack("next"))  # The audit holds up no other order.
    broker.stop()
    sealed = wait_for(lambda: list(daemon.state_dir.glob("audits/*/1.sealed")))
    assert b"ftyp" not in sealed[0].read_bytes()
    assert sealed[0].stat().st_size > PAGE_BYTES * 3 / 4
    broker.start()
    broker.listen().wait("edge/d1/audit/state")
    assert edge_agent(*words).returncode == 0

    clips = folder.read().clips
    assert [clip.id for clip in clips] == ["c01", "c02", "c03"]
    for clip in clips:
        assert clip.counted().total() == crossings_seen(folder.clip_file(clip.id))
    assert not any(map(shows_marker, folder.path.glob("*/*.mp4")))
    assert not list(daemon.state_dir.glob("audits/*"))


@pytest.mark.faults
def test_a_clip_from_before_a_mask_stays_on_the_device(daemon, operator, broker, edge_agent):
    film(daemon, audit=True)
    daemon.start().status()
    edge_agent(*record(operator, broker, 2, 1, "--no-wait"))
    daemon.now("audit/state", recorded)
    film(daemon, audit=True, privacy=MASK)
    daemon.process.send_signal(signal.SIGHUP)
    done = edge_agent(*command(operator, broker, "fetch", daemon.folder / "audit", "--wait"))
    assert "c01 is left out: a privacy mask was added" in done.stderr
    (clip,) = daemon.folder.glob("audit/clips/*")
    assert not shows_marker(clip)


@pytest.mark.operator
def test_from_record_to_the_report_in_a_browser(daemon, operator, broker, edge_agent, page, phone):
    film(daemon, audit=True)
    daemon.start().status()
    assert edge_agent(*record(operator, broker, 2, 4)).returncode == 0
    folder = Folder(daemon.folder / "audit")
    serving = [COMMAND, "audit", "count", folder.path, "--port", "0"]
    with subprocess.Popen(serving, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            assert "counts" not in page.request.get(f"{url}audit").text()
            page.goto(url)
            expect(page.locator("#done")).to_be_disabled()
            for key in ["ArrowUp"] * 3 + ["Space"]:
                page.keyboard.press(key)
            expect(page.locator("#done")).to_be_enabled()
            assert page.evaluate("document.querySelector('video').playbackRate") == 8
            for key in ("i", "o", "z", "Enter"):
                page.keyboard.press(key)
            wait_for(folder.truth.exists)
            assert page.request.post(f"{url}result").status == 409

            page.goto("about:blank")
            phone.goto(url)  # It carries on with the second clip.
            expect(phone.locator("#heading")).to_have_text("Clip 2 of 2")
            phone.get_by_text("8×").tap()  # noqa: RUF001
            phone.locator("#play").tap()
            expect(phone.locator("#done")).to_be_enabled()
            for selector in ("button.in", "button.in", "#done", "#reveal"):
                phone.locator(selector).tap()
            expect(phone.locator("#clips .warning")).to_have_text("c02 · off by 1")
            phone.locator("#undo").tap()
            expect(phone.locator("#clips .warning")).to_have_count(0)
        finally:
            server.terminate()
    html = daemon.folder / "proof.html"
    report = json.loads(edge_agent("audit", "report", folder.path, "--json", "--html", html).stdout)
    assert [report[key] for key in ("counted", "true", "bias", "revised")] == [2, 2, 0, ["c02"]]
    page.set_content(html.read_text("utf-8"))
    expect(page.locator("h1")).to_have_text("There are too few crossings to tell.")
    expect(page.locator("dl")).to_contain_text(daemon.status()["model"]["version"])
