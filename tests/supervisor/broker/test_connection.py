"""The link logs in, checks certificates, and comes back after whatever the broker does."""

import asyncio
import contextlib
import signal
import socket
import subprocess
import threading

import pytest

from agent.config.broker import Mqtt
from agent.supervisor.broker.connection import BrokerConnection
from tests.support.certificates import Authority
from tests.support.needs import need_program, skip_or_fail
from tests.support.waiting import PATIENCE, free_port

PASSWORD = "p@ss:w/o#rd%zz"


@contextlib.asynccontextmanager
async def linked(**settings):
    """A link that has connected, or failed to."""
    link = BrokerConnection(Mqtt(**settings), "d1")
    task = asyncio.create_task(link.run(lambda: {"state": "offline"}))
    assert await link.changed.until(lambda: link.client or link.failure, PATIENCE)
    try:
        yield link
    finally:
        task.cancel()
        await asyncio.wait([task])


async def test_retained_messages_are_sent_again_to_a_broker_that_forgot(broker):
    async with linked(url=broker.url) as link:
        link.retain("edge/d1/status", {"state": "online"})
        first = await asyncio.to_thread(broker.listen().wait, "edge/d1/status")
        await asyncio.to_thread(broker.restart)
        again = await asyncio.to_thread(broker.listen().wait, "edge/d1/status")
    assert (again["state"], again["seq"]) == ("online", first["seq"] + 1)


async def test_a_link_that_was_stopped_while_connecting_never_logs_in(monkeypatch):
    """It would take the client id from the link that a reload has made since."""
    asked, answer, look_up = threading.Event(), threading.Event(), socket.getaddrinfo

    def slowly(*arguments):
        asked.set()
        answer.wait(PATIENCE)
        return look_up(*arguments)

    monkeypatch.setattr(socket, "getaddrinfo", slowly)
    with socket.create_server(("127.0.0.1", 0)) as server:
        link = BrokerConnection(Mqtt(url=f"mqtt://127.0.0.1:{server.getsockname()[1]}"), "d1")
        task = asyncio.create_task(link.run(lambda: {"state": "offline"}))
        await asyncio.to_thread(asked.wait, PATIENCE)
        task.cancel()
        await asyncio.wait([task])
        answer.set()
        connection, _ = await asyncio.to_thread(server.accept)
        with connection:
            assert await asyncio.to_thread(connection.recv, 100) == b""


async def test_a_frozen_broker_makes_results_drop_and_not_pile_up(broker):
    async with linked(url=broker.url) as link:
        broker.process.send_signal(signal.SIGSTOP)
        for _ in range(1000):
            link.send_result("edge/d1/detections/cam", {"filler": "x" * 10_000}, at=0)
            await asyncio.sleep(0)
        broker.process.send_signal(signal.SIGCONT)
    assert 950 < link.sender.results_dropped < 1000


@pytest.mark.parametrize("way", ["url", "file", "wrong"])
async def test_a_password_may_hold_anything_and_is_never_shown(broker, tmp_path, way):
    passwords, secret = tmp_path / "passwords", tmp_path / "secret"
    subprocess.run(
        [need_program("mosquitto_passwd"), "-c", "-b", passwords, "me", PASSWORD], check=True
    )
    broker.restart("allow_anonymous false", f"password_file {passwords}")
    secret.write_text(f"{PASSWORD}\r\n")
    settings = {
        "url": {"url": f"mqtt://me:{PASSWORD}@127.0.0.1:{broker.port}"},
        "file": {"url": broker.url, "username": "me", "password_file": secret},
        "wrong": {"url": f"mqtt://me:{PASSWORD}x@127.0.0.1:{broker.port}"},
    }[way]
    async with linked(**settings) as link:
        cause = "it refused the login; check the user name and password"
        assert link.failure == (
            f"cannot connect to {broker.url}: {cause}" if way == "wrong" else None
        )


@pytest.mark.parametrize(
    ("certificate", "has_own", "failure"),
    [
        ({}, True, None),
        ({"days": -1}, True, "certificate has expired"),
        ({"address": "127.0.0.9"}, True, "IP address mismatch"),
        ({}, False, "certificate"),
    ],
)
async def test_tls_checks_both_ends(broker, tmp_path, certificate, has_own, failure):
    authority, port = Authority(tmp_path), free_port()
    broker.restart(*authority.listener(port, **certificate))
    own = (
        dict(zip(["cert_file", "key_file"], authority.issue("d1"), strict=True)) if has_own else {}
    )
    async with linked(url=f"mqtts://127.0.0.1:{port}", ca_file=authority.file, **own) as link:
        assert failure in link.failure if failure else link.client


@pytest.mark.parametrize("scheme", ["ws", "wss"])
async def test_a_websocket_carries_large_messages_both_ways(broker, tmp_path, scheme):
    authority, port, heard = Authority(tmp_path), free_port(), []
    listener, *tls, _ = authority.listener(port)
    broker.restart(listener, "protocol websockets", *(tls if scheme == "wss" else []))
    trust = {"ca_file": authority.file} if scheme == "wss" else {}
    async with (
        linked(url=f"{scheme}://127.0.0.1:{port}", **trust) as link,
        link.listening(["big"], lambda *got: (heard.append(got[1]), link.changed.fire())),
    ):
        link.retain("big", content := bytes(range(250)) * 400)
        assert await link.changed.until(lambda: content in heard, PATIENCE)


async def test_a_websocket_url_for_a_plain_port_says_so(broker):
    async with linked(url=f"ws://127.0.0.1:{broker.port}") as link:
        assert "does not take WebSockets" in link.failure


async def test_a_huge_message_is_skipped_unread_under_mqtt_3(broker):
    heard, sender = [], broker.listen("nothing")
    for topic, size in [("in/huge", 5_000_000), ("in/small", 5)]:
        sender.publish(topic, bytes(size), retain=True)
    async with (
        linked(url=broker.url, protocol="3.1.1") as link,
        link.listening(
            ["in/huge", "in/small"], lambda *got: (heard.append(got[0]), link.changed.fire())
        ),
    ):
        await link.changed.until(lambda: heard, PATIENCE)
        assert heard == ["in/small"] and not link.last_disconnect


async def test_a_broker_may_have_an_ipv6_address(broker):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        skip_or_fail("loopback has no IPv6 address")
    port = free_port()
    broker.restart(f"listener {port} ::1")
    async with linked(url=f"mqtt://[::1]:{port}") as link:
        assert link.client
