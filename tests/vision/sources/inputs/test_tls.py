"""A camera's certificate is checked as its source says, for HTTPS and RTSPS alike."""

import ssl
import threading

import psutil
import pytest

from tests.support.cameras import HttpCamera, RtspCamera, certificate, number_of
from tests.support.waiting import free_port, wait_for


@pytest.fixture(scope="module")
def factory(tmp_path_factory):
    return certificate(tmp_path_factory.mktemp("tls"), "factory")


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return certificate(tmp_path_factory.mktemp("tls"), "authority")


@pytest.fixture(scope="module")
def rtsps(tmp_path_factory, factory):
    port, files = free_port(), {"rtspServerCert": str(factory[0]), "rtspServerKey": str(factory[1])}
    settings = {"rtspEncryption": "optional", "rtspsAddress": f"127.0.0.1:{port}", **files}
    with RtspCamera(tmp_path_factory.mktemp("rtsps"), ("admin", "pw"), "digest", **settings) as one:
        one.start()
        yield f"rtsps://admin:pw@127.0.0.1:{port}/cam"


@pytest.fixture(scope="module")
def https(factory):
    with HttpCamera(tls=factory).start() as camera:
        yield camera.snapshot_url


@pytest.fixture(params=["rtsps", "https"])
def url(request):
    return request.getfixturevalue(request.param)


def outcome(watch, url, **settings):
    watched = watch(url, retry=False, max_fps=50, **settings)
    return "frames" if all(watched.take(3)) else watched.wait_down()


def test_by_default_only_rtsps_trusts_a_first_sight(watch, rtsps, https):
    assert outcome(watch, rtsps) == "frames"
    assert "not trusted (self-signed certificate); save the" in outcome(watch, https)


def test_the_check_can_be_switched_either_way(watch, url):
    assert outcome(watch, url, tls_verify=False) == "frames"
    assert "`ca_file`, or set `tls_verify: false`" in outcome(watch, url, tls_verify=True)


def test_a_factory_certificate_that_names_no_address_can_be_pinned(watch, url, factory, authority):
    assert outcome(watch, url, ca_file=factory[0]) == "frames"
    assert "certificate is not trusted" in outcome(watch, url, ca_file=authority[0])


@pytest.mark.parametrize(
    ("address", "result"), [("127.0.0.1", "frames"), ("127.0.0.2", "mismatch")]
)
def test_an_authority_vouches_only_for_the_address_it_named(
    watch, tmp_path, authority, address, result
):
    with HttpCamera(tls=certificate(tmp_path, "camera", address, authority)).start() as camera:
        assert result in outcome(watch, camera.snapshot_url, ca_file=authority[0])


def test_video_over_https_is_under_the_same_trust(watch, factory, clip):
    with HttpCamera(tls=factory).start() as camera:
        camera.pages["/clip"] = 200, {}, clip.read_bytes()
        assert len(watch(camera.url("/clip"), ca_file=factory[0], pace=False).drain()) == 30


def test_a_certificate_file_is_read_however_it_was_saved(watch, https, factory, tmp_path):
    file, pem = tmp_path / "camera.crt", factory[0].read_text()
    assert "No such file" in outcome(watch, https, ca_file=file)
    for saved in (
        ssl.PEM_cert_to_DER_cert(pem),
        f"é\n{pem}".replace("\n", "\r\n").encode("utf-16"),
    ):
        file.write_bytes(saved)
        assert outcome(watch, https, ca_file=file) == "frames"
    for saved in (b"", factory[1].read_bytes()):
        file.write_bytes(saved)
        assert "holds no certificate" in outcome(watch, https, ca_file=file)


@pytest.mark.parametrize("scheme", ["https", "rtsps"])
def test_a_port_without_tls_is_named(watch, web, scheme):
    assert "TLS failed" in outcome(watch, f"{scheme}://127.0.0.1:{web.port}/", tls_verify=True)


def test_a_checked_stream_loses_nothing_and_leaves_nothing_behind(watch, rtsps, factory):
    def listeners():
        return [c for c in psutil.Process().net_connections() if c.status == "LISTEN"]

    before, threads = listeners(), set(threading.enumerate())
    refused = outcome(watch, rtsps.replace(":pw@", ":no@"), ca_file=factory[0])
    assert refused.startswith(f"cannot read rtsps://{rtsps[17:-4]}: the login was refused")
    watched = watch(rtsps, ca_file=factory[0])
    first, *_, last = watched.take(5)
    assert (number_of(last.picture) - number_of(first.picture)) % 300 == last.index - first.index
    assert listeners() == before
    watched.manager.close()
    wait_for(lambda: set(threading.enumerate()) <= threads)
