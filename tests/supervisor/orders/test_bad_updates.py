"""Each bad update is turned down with a reason, while the good model keeps serving."""

import json
import random
import resource
import tarfile
from datetime import datetime, timezone

import pytest

from agent.signing import orders
from agent.signing.minisign import SecretKey
from tests.support.orders import Operator, archive_of, files_under
from tests.support.web import file_server

NOISE = random.Random(0).randbytes(200_000)


@pytest.fixture(scope="module")
def deployed(lasting_daemon):
    operator = Operator(lasting_daemon, stall_timeout=3)
    lasting_daemon.configure(detect={"classes": ["red"]}, memory={"budget_mb": 400})
    lasting_daemon.start().status()
    assert operator.install(operator.pack("good"), version="good")["state"] == "active"
    operator.await_comparison()
    return operator


@pytest.fixture
def operator(deployed):
    daemon, worker = deployed.daemon, deployed.daemon.worker()
    yield deployed
    assert daemon.next_result()["model"]["version"] == "good"
    assert daemon.worker() == worker
    assert len(list((daemon.state_dir / "models").iterdir())) == 2
    assert list((daemon.state_dir / "incoming").iterdir()) == []


def rejection(verdict):
    assert (verdict["state"], verdict["active"]["version"]) == ("rejected", "good")
    return verdict["reason"]


def altered(operator, **changes):
    signed = json.loads(orders.sign(operator.write(b"x"), operator.key))
    return json.dumps(signed | {k: change(signed[k]) for k, change in changes.items()}).encode()


def signed(operator, key=None, **fields):
    return orders.sign(operator.write(b"x", **fields), key or operator.key)


PAST = datetime(2020, 1, 1, tzinfo=timezone.utc)
FORGERIES = {
    "no signature": lambda o: altered(o, signature=lambda _: ""),
    "unknown key": lambda o: signed(o, SecretKey.generate()),
    "altered after signing": lambda o: altered(o, order=lambda t: t.replace('"2"', '"3"')),
    "another device, edge/d2": lambda o: signed(o, device="d2"),
    "another device, site/d1": lambda o: signed(o, prefix="site"),
    "replayed": lambda o: signed(o, serial=5),
    "expired": lambda o: signed(o, expires=PAST),
    "no signed order": lambda o: b"\xff\xfe",
    "over the limit": lambda o: b" " * 20_000,
}


@pytest.mark.parametrize("reason", FORGERIES)
def test_an_order_that_fails_verification_changes_nothing(operator, reason):
    daemon = operator.daemon
    files, before = files_under(daemon.state_dir), daemon.messages("model/state")[-1]
    state = operator.refusal(FORGERIES[reason](operator))
    assert reason in state["refused"]["reason"]
    assert [state[key] for key in ("serial", "state", "active")] == [
        before[key] for key in ("serial", "state", "active")
    ]
    assert files_under(daemon.state_dir) == files


@pytest.mark.parametrize(
    ("entries", "reason"),
    [
        ([("a.onnx", {"type": tarfile.SYMTYPE, "linkname": "b"})], "is a link"),
        ([("a.onnx", {"type": tarfile.LNKTYPE, "linkname": "b"})], "is a link"),
        ([("../a.onnx", {})], "leaves the model's directory"),
        ([("/a.onnx", {})], "leaves the model's directory"),
        ([("a.onnx", {"size": 5_000_000_000})], "unpacks to over"),
        ([(f"{n}.txt", {}) for n in range(2001)], "over the limit of 2,000 files"),
        ([("a.pt", {})], "can run code"),
        ([("notes.txt", {})], "holds no model file"),
        ([("a.hef", {})], "needs hailo"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_archive(operator, entries, reason):
    assert reason in rejection(operator.install(archive_of(*entries)))


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        ({"extra": {"model.onnx": NOISE}}, "new/model.onnx: the file is damaged"),
        ({"labels": ["crimson", "green", "blue"]}, "lacks a label that the settings use"),
    ],
    ids=["corrupt", "renamed"],
)
def test_a_bad_model(operator, model, reason):
    assert reason in rejection(operator.install(operator.pack("bad", **model)))


def test_a_model_over_the_memory_budget(operator):
    huge = operator.pack("huge", size=4096)  # its cells are too small to match the others' boxes
    assert "memory budget" in rejection(operator.install(huge, compare=False))


def test_a_model_that_fails_its_known_answers(operator, edge_agent):
    folder, archive = operator.folder / "swapped", operator.folder / "swapped.tar.gz"
    operator.pack("swapped", {"metadata.yaml": b"color: bgr"})
    answers = ["--canary", operator.daemon.picture, "--reference", operator.daemon.model]
    assert edge_agent("model", "pack", folder, "-o", archive, *answers).returncode == 0
    assert "red.png" in rejection(operator.install(archive.read_bytes()))


def test_chunks_of_another_size_or_digest(operator):
    operator.stock(NOISE)
    sent = operator.send(NOISE, bundle={"size": len(NOISE) + 1})
    assert "not of the size 200,001" in rejection(operator.verdict(sent))
    sent = operator.send(NOISE, bundle={"size": 120_000})
    assert "wrong SHA-256" in rejection(operator.verdict(sent))


def test_chunks_that_never_come(operator):
    operator.stock(NOISE[1:], numbers=[0])
    assert "stalled at 60,000 of" in rejection(operator.verdict(operator.send(NOISE[1:])))


@pytest.mark.parametrize(
    ("server", "reason"),
    [
        ({"content": NOISE[::-1]}, "wrong SHA-256"),
        ({"content": NOISE[1:]}, "199,999 bytes, not 200,000"),
        ({"content": b"", "status": 403}, "HTTP 403"),
        ({"content": b"", "endless": NOISE}, "sends more than"),
        ({"content": b"", "endless": b"x"}, "stalled"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_download(operator, server, reason):
    with file_server(**server) as web:
        url = web.url.replace("//", "//me:€hunter2@") + "/m.tar.gz?token=hunter2"
        sent = operator.send(NOISE, bundle={"url": url})
        verdict = operator.verdict(sent)
    assert reason in rejection(verdict)
    assert "hunter2" not in json.dumps(verdict) + operator.daemon.log


def test_a_disk_that_takes_no_more(operator):
    pid, unlimited = operator.daemon.process.pid, resource.RLIM_INFINITY
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (100_000, unlimited))
    try:
        assert "cannot store the model" in rejection(operator.install(NOISE))
    finally:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))


def test_a_model_below_min_fps_is_rolled_back_and_not_tried_again(operator):
    content = operator.pack("slow", edition="slow")
    operator.stock(content)
    sent = operator.send(content, min_fps=100_000)
    assert operator.reached(sent, "probation")["active"]["version"] == "2"
    verdict = operator.verdict(sent)
    assert (verdict["state"], verdict["active"]["version"]) == ("rolled_back", "good")
    assert "below min_fps" in verdict["reason"]
    operator.post(orders.sign(sent, operator.key))
    again = operator.daemon.wait("model/state", lambda state: state["seq"] > verdict["seq"])
    assert (again["state"], again["reason"]) == ("rolled_back", verdict["reason"])
