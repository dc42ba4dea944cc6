"""A login in a URL goes to the host that was meant, or else the user is told."""

import pytest

from agent.config.broker import Mqtt
from agent.config.sources import Source
from agent.config.urls import Url, doubt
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
    ("url", "host", "is_doubtful"),
    [
        ("rtsp://admin:p@ss@cam/stream", "cam", False),
        ("rtsp://admin:p/s?s@cam/stream", "cam", False),
        ("rtsp://admin:pw@cam/stream?user=me%40example.com", "cam", False),
        ("rtsp://cam/stream?user=me@example.com", "cam", False),
        ("rtsp://cam:554/stream?user=me@example.com", "cam", True),
        ("rtsp://admin:2024/Winter@cam/stream", "admin", True),
        ("rtsp://admin:Winter@2024/x@cam/stream", "cam", True),
        ("rtsp://admin:Winter@2024?x@cam/stream", "cam", True),
    ],
)
def test_a_cameras_url_that_reads_two_ways_gets_a_warning(url, host, is_doubtful):
    address, warning = Url.parse(url), doubt(url) or ""
    assert address.host == host
    assert ("%40" in warning and "%2F" in warning) == is_doubtful
    assert not any(secret in f"{warning} {address}" for secret in ("2024", "Winter"))


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://admin:Winter@cam/stream?user=me@example.invalid",
        "rtsp://admin:Winter@cam:554?user=me@example.invalid&at=1:x",
        "http://admin:Winter@cam/snap?me@",
        "http://cam?password=Winter&user=me@example.invalid",
    ],
)
def test_a_host_is_never_taken_from_a_query(url):
    source = Source(url=url)  # the settings are accepted, so other cameras run
    with pytest.raises(SourceError, match="%40") as refusal:
        open_source(source, None)
    assert "Winter" not in str(refusal.value)
