"""The dashboard answers only its own page, changes nothing, and needs a token beyond loopback."""

import contextlib

import aiohttp
import pytest
from yarl import URL

from agent.config.broker import Mqtt
from agent.errors import AgentError
from agent.fleet import dashboard
from agent.fleet.dashboard.access import Access
from agent.fleet.devices import Scope
from agent.signing.minisign import SecretKey
from tests.fleet.retained_relay import no_retained_for_wildcards

TOKEN = "0123456789abcdef"


@pytest.fixture
async def session():
    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as session:
        yield session


@pytest.fixture
async def page(broker):
    async with contextlib.AsyncExitStack() as stack:
        yield lambda url=broker.url, **options: stack.enter_async_context(
            dashboard.serve(Mqtt(url=url), **options)
        )


async def code(session, url, method="GET", **headers):
    async with session.request(method, url, headers=headers) as response:
        return response.status


async def test_other_host_names_and_other_sites_are_refused(page, session):
    url = await page()
    assert URL(url).host == "127.0.0.1"
    assert await code(session, url) == 200
    assert await code(session, url, Host="localhost:8080") == 200
    for host in ("other.example", "127.0.0.1.other.example", "192.0.2.1"):
        assert await code(session, url, Host=host) == 403
    for origin in ("http://other.example", "null", "http://127.0.0.1:1"):
        with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
            await session.ws_connect(f"{url}live", origin=origin)
    async with session.ws_connect(f"{url}live", origin=url.rstrip("/")) as socket:
        assert "fleet" in await socket.receive_json()


async def test_only_the_pages_files_are_served_and_nothing_is_written(page, session):
    url = await page()
    assert await code(session, f"{url}main.js") == 200
    assert await code(session, URL(f"{url}..%2Fserver.py", encoded=True)) == 404
    for method in ("POST", "PUT", "DELETE"):
        assert await code(session, url, method) == 405


async def test_a_token_is_given_once_and_guards_everything(page, session):
    url = await page(token=TOKEN, allowed_hosts=["fleet.example"])
    assert TOKEN not in url
    for path in ("", "main.js", "live", f"?token={TOKEN[::-1]}"):
        assert await code(session, url + path) == 401
    bearer = {"Authorization": f"Bearer {TOKEN}"}
    assert await code(session, url, Host="fleet.example", **bearer) == 200
    assert await code(session, url, Host="other.example", **bearer) == 403
    async with session.get(f"{url}?token={TOKEN}") as response:
        assert (response.status, str(response.url)) == (200, url)
    async with session.ws_connect(f"{url}live") as socket:
        assert "fleet" in await socket.receive_json()


def test_a_token_is_made_wherever_another_machine_could_reach_the_page():
    for host in ("127.0.0.1", "::1", "localhost"):
        assert Access(host, None, ()).token is None
        assert Access(host, None, ["proxy.example"]).token
    for host in ("0.0.0.0", "::", "", "192.0.2.1", "board.example"):
        assert len(Access(host, None, ()).token) >= 32
    for weak in ("", "short"):
        with pytest.raises(AgentError, match="16 to 256"):
            Access("0.0.0.0", weak, ())


async def test_a_port_in_use_is_named(page, broker):
    with pytest.raises(AgentError, match=f"port {broker.port}: Address already in use"):
        await page(port=broker.port)


async def test_a_page_can_ask_only_for_results_of_known_devices(page, session, boards, broker):
    boards.add("a")
    sent = broker.listen("#")
    async with session.ws_connect(f"{await page()}live") as socket:
        while not (await socket.receive_json())["fleet"]["rows"]:
            pass
        for selection in (
            "junk",
            '{"device": "#"}',
            '{"device": "a/model/desired", "source": "+"}',
        ):
            await socket.send_str(selection)
        await socket.send_json({"device": "a", "source": "door", "pictures": True})
        while "shapes" not in await socket.receive_json():
            pass
    topics = {h.topic for h in sent.heard if not h.retained and "/reply/" not in h.topic}
    assert topics <= {"edge/a/cmd/ping", "edge/a/cmd/watch"}  # it allows no snapshots


async def test_a_list_of_devices_does_without_wildcards(page, session, boards, broker):
    boards.add(*"abcdefg")
    with no_retained_for_wildcards(broker) as relay:
        url, states = await page(relay, devices=list("abcdef")), {}
        async with session.ws_connect(f"{url}live") as socket:
            while set(states.values()) != {("online", 12.5)}:
                rows = (await socket.receive_json())["fleet"]["rows"]
                states |= {row["device"]: (row["state"], row["fps"]) for row in rows}
    assert sorted(states) == list("abcdef")


async def test_only_rules_are_signed_and_only_with_their_own_token(page, session, boards, broker):
    boards.add("a")
    sent, signer = broker.listen("edge/+/settings/#"), dashboard.Signer(SecretKey.generate())
    url, token = (await page(signer=signer, token=TOKEN)).split("#apply=")
    assert await code(session, f"{url}?token={TOKEN}") == 200  # it may now see the page
    async with session.ws_connect(f"{url}live") as socket:
        while not (update := await socket.receive_json())["fleet"]["rows"]:
            assert token not in str(update)
    change = {"kind": "lines", "name": "new", "patch": {"points": [[0, 0], [1, 1]]}}
    line = {"device": "a", "source": "door", "changes": [change]}
    allowed = {"X-Apply-Token": token}

    async def post(body=line, headers=allowed, address=f"{url}shapes"):
        async with session.post(address, json=body, headers=headers) as response:
            return response.status, await response.text()

    for headers in (
        {},
        {"X-Apply-Token": TOKEN},
        {"Authorization": f"Bearer {token}"},
        allowed | {"Origin": "http://other.example"},
        allowed | {"Host": "other.example"},
    ):
        assert (await post(headers=headers))[0] == 403
    for more in ({"url": "rtsp://other.example"}, {"source": "door.url"}, {"changes": []}):
        assert (await post(line | more))[0] == 400
    for more, why in (
        ({"kind": "controls"}, "kind"),
        ({"name": "exit.classes"}, "name"),
        ({"patch": change["patch"] | {"url": None}}, "unknown key `url`"),
        ({"patch": {"classes": ["car"]}}, "new.points"),
        ({"patch": {"points": [[0, 0], [2, 1]]}}, "new.points"),
        ({"kind": "zones", "patch": {"polygon": [[0, 0], [0.1, 0.1], [0.3, 0.3]]}}, "no area"),
        ({"kind": "privacy", "patch": {"polygon": [[0, 0], [1, 1], [1, 0], [0, 0.5]]}}, "crosses"),
    ):
        status, text = await post(line | {"changes": [change | more]})
        assert status == 400 and why in text
    for more in ({"device": "b"}, {"source": "yard"}):
        assert (await post(line | more))[0] == 409
    assert "remote settings are off" in (await post())[1]
    assert (await post(address=f"{await page()}shapes"))[0] == 405  # it has no key
    assert not sent.heard


async def test_a_key_is_refused_beyond_loopback(page):
    with pytest.raises(AgentError, match="--key needs a --host on loopback"):
        await page(host="0.0.0.0", signer=dashboard.Signer(SecretKey.generate()))


async def test_one_sites_page_asks_no_device_of_another_site(page, session, boards):
    boards.add("own", site={"name": "Ulm"})
    boards.add("other", site={"name": "Köln"})
    url = await page(scope=Scope(site="Ulm"))
    async with session.ws_connect(f"{url}live") as socket:
        while not (await socket.receive_json())["fleet"]["rows"]:
            pass
        for path in ("counts", "counts.csv", "log"):
            assert await code(session, f"{url}{path}?device=other") == 404
        await socket.send_json({"number": 1, "device": "other", "source": "door"})
        assert "look" not in await socket.receive_json()  # The fleet's heartbeat comes instead.
    assert {command for name, command in boards.commands if name == "other"} <= {"ping"}
