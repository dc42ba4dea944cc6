"""A login in a URL goes to the host that was meant, or nowhere."""

import pytest

from agent.config.broker import Mqtt
from agent.config.sources import Source
from agent.config.urls import Url, shown
from agent.errors import SourceError
from agent.vision.sources.open import open_source


@pytest.mark.parametrize("password", ["2024/Winter", "/x", "a@b/c?d=e", "1883", "80?x"])
@pytest.mark.parametrize(("scheme", "port"), [("mqtt", 1883), ("wss", 443)])
def test_a_brokers_login_ends_at_the_last_at_sign(password, scheme, port):
    settings = Mqtt(url=f"{scheme}://gate:{password}@broker")
    address = settings.address()
    assert (address.host, address.port, address.password) == ("broker", port, password)
    assert settings.name() == f"{scheme}://broker"


@pytest.mark.parametrize(
    ("url", "password", "path"),
    [
        ("rtsp://admin:p@ss@cam/stream", "p@ss", "/stream"),
        ("rtsp://admin:p/s?s@cam/stream", "p/s?s", "/stream"),
        ("rtsp://admin:2024%2FWinter@cam/stream", "2024/Winter", "/stream"),
        ("rtsp://admin:pw@cam/a?user=me%40example.invalid", "pw", "/a?user=me%40example.invalid"),
        ("rtsp://cam/a?user=me@example.invalid", None, "/a?user=me@example.invalid"),
        ("http://cam?pwd=a&user=me@example.invalid", None, "?pwd=a&user=me@example.invalid"),
    ],
)
def test_a_url_with_one_reading_needs_no_escapes(url, password, path):
    address = Url.parse(url)
    assert (address.host, address.password, address.path) == ("cam", password, path)


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://admin:2024/Winter@cam/stream",
        "rtsp://admin:2024?Winter@cam/stream",
        "rtsp://admin:Winter@2024/x@cam/stream",
        "rtsp://admin:Winter@2024?x@cam/stream",
        "rtsp://office/admin:Winter@cam/stream",
        "rtsp://cam:554/stream?pwd=Winter&user=me@example.invalid",
        "rtsp://admin:Winter@cam/stream@example.invalid",
        "rtsp://admin:Winter@[::1]/stream?user=me@example.invalid",
        "rtsp://admin:Winter@cam:554?user=me@example.invalid&at=1:x",
        "http://admin:Winter@cam/snap?me@",
    ],
)
def test_a_url_with_two_readings_is_refused_with_the_escapes_and_without_the_password(url):
    source = Source(url=url)  # The settings are accepted, so other cameras run.
    with pytest.raises(SourceError, match=r"%2F.*%40") as refusal:
        open_source(source, None)
    assert not any(secret in f"{refusal.value} {shown(url)}" for secret in ("2024", "Winter"))


def test_a_servers_url_may_have_an_at_sign_after_a_port():
    address = Url.parse_standard("http://me:pw@cam:8080/live@1/a.ts")
    assert address.with_login() == "http://cam:8080/live@1/a.ts"
