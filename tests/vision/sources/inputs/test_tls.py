"""A camera's certificate is checked as its source says, for HTTPS and RTSPS alike."""

import hashlib
import shutil
import ssl
import threading
from pathlib import Path

import psutil
import pytest

from agent.config.known_certificates import KnownCertificates
from agent.config.sources import Source
from agent.doctor import checks
from agent.vision.sources.certificates import Certificates
from agent.vision.sources.inputs import tls
from tests.support.cameras import HttpCamera, RtspCamera, certificate, number_of
from tests.support.waiting import free_port, wait_for

FIXTURES = Path(__file__).parents[3] / "fixtures"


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


def test_a_changed_certificate_gets_no_password_until_it_is_accepted(
    watch, rtsps, factory, tmp_path
):
    real = hashlib.sha256(ssl.PEM_cert_to_DER_cert(factory[0].read_text())).hexdigest()
    address, stored = f"rtsps://{rtsps[17:-4]}", KnownCertificates(tmp_path)

    def after_restart(**settings):
        certificates = Certificates(KnownCertificates(tmp_path).read(), stored.remember)
        return outcome(watch, rtsps, certificates=certificates, **settings)

    assert (after_restart(), stored.read()) == ("frames", {address: real})
    stored.remember(address, "0" * 64)
    assert f"config set sources.cam.fingerprint={real}" in after_restart()
    (found,) = checks.source("cam", stored.pin(Source(url=rtsps)))
    assert "no password was sent" in found.detail
    assert after_restart(fingerprint=real.upper()) == after_restart() == "frames"


def test_an_authority_may_renew_a_remembered_certificate(tmp_path, authority, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(authority[0]))
    with HttpCamera(tls=certificate(tmp_path, "camera", "127.0.0.1", authority)).start() as camera:
        source = Source(url=f"rtsps://127.0.0.1:{camera.port}")
        certificates = Certificates({source.url: "0" * 64})
        tls.connect_rtsps(source, source.address(), certificates).close()
    assert certificates.known[source.url] != "0" * 64


def test_stored_certificates_of_format_1_open(tmp_path):
    shutil.copy(FIXTURES / "certificates-1.json", tmp_path / "certificates.json")
    assert KnownCertificates(tmp_path).read() == {"rtsps://192.0.2.20:322": "ab" * 32}


@pytest.mark.parametrize(
    "settings", [{"fingerprint": "ab"}, {"tls_verify": False}, {"url": "https://127.0.0.1/"}]
)
def test_a_fingerprint_that_would_do_nothing_is_refused(settings):
    with pytest.raises(ValueError, match="fingerprint"):
        Source(**{"url": "rtsps://127.0.0.1/", "fingerprint": "ab" * 32} | settings)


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
