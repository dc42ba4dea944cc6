"""A sealed secret opens on one device, under one key of the settings, for one address."""

import json
from functools import partial
from pathlib import Path

import pytest

from agent.config import overlay as overlays
from agent.config.load import LocalSettings
from agent.fleet.orders.sealer import KnownKeys
from agent.signing import sealing, secrets
from agent.supervisor.orders import device_key

KEY, OTHER = bytes(range(32)), bytes(range(1, 33))
SEAL = partial(secrets.seal, sealing.public_key(KEY), b"seed")
DOOR = {"url": "rtsps://me@cam/1", "password": "hünter2 "}
FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_it_is_the_hpke_that_cryptography_has():
    hpke = pytest.importorskip("cryptography.hazmat.primitives.hpke")
    suite = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.CHACHA20_POLY1305)
    key = sealing.X25519PrivateKey.from_private_bytes(KEY)
    ours = sealing.seal(b"text", sealing.public_key(KEY), b"context")
    assert suite.decrypt(ours, key, info=b"context") == b"text"
    theirs = suite.encrypt(b"text", key.public_key(), info=b"context")
    assert sealing.unseal(theirs, KEY, b"context") == b"text"


@pytest.mark.parametrize(
    "source",
    [DOOR, {"url": "rtsp://me:hunter2@[::1]:8554/1"}, {"url": "http://cam/?k=hunter2"}],
)
def test_only_the_device_reads_it_and_sealing_again_changes_nothing(source):
    overlay = {"sources": {"door": source, "yard": {"url": "rtsp://cam/2"}}}
    sealed = secrets.sealed(overlay, SEAL)
    assert "nter2" not in json.dumps(sealed) and sealed["sources"]["yard"]["url"] == "rtsp://cam/2"
    assert sealed == secrets.sealed(overlay, SEAL) == secrets.sealed(sealed, SEAL)
    assert secrets.opened(sealed, partial(secrets.unseal, KEY)) == overlay

    spare = LocalSettings({}).resolve(secrets.opened(sealed, partial(secrets.unseal, OTHER)))
    assert spare.sources["yard"].address().host == "cam"
    with pytest.raises(ValueError, match="sealed for another board"):
        spare.sources["door"].address()


@pytest.mark.parametrize(
    "change", [{"url": "rtsps://me@thief/1"}, {"tls_verify": "false"}, {"fingerprint": "0" * 64}]
)
def test_a_colleague_cannot_send_it_elsewhere(change):
    sealed = secrets.sealed({"sources": {"door": DOOR}}, SEAL)
    moved = {"sources": {"other": sealed["sources"]["door"]}}
    for overlay in (moved, overlays.merged(sealed, {"sources": {"door": change}})):
        assert secrets.opened(overlay, partial(secrets.unseal, KEY)) == overlay


@pytest.mark.parametrize("place", ["file", "environment"])
def test_a_password_on_the_device_does_not_follow_a_new_address(place):
    given = {"file": {"sources": {"door": {"url": DOOR["url"]}}}, "environment": {}}
    given[place] = overlays.merged(given[place], {"sources": {"door": {"password": "own"}}})

    def password(**door):
        settings = LocalSettings(**given).resolve({"sources": {"door": door}})
        return settings.sources["door"].address().password

    assert password(max_fps=1) == "own"
    assert password(url="rtsps://me@thief/1") is None
    assert password(url="rtsps://me@thief/1", password="x") != "own"
    assert password(url="rtsps://me@new/1", password="own") == "own"


def test_the_stored_formats_open(tmp_path):
    (tmp_path / device_key.FILE).write_bytes((FIXTURES / "device-key-1.json").read_bytes())
    known = KnownKeys.model_validate_json((FIXTURES / "device-keys-1.json").read_bytes())
    assert device_key.public_key(tmp_path) == known.keys["edge/a"]
    sealed = secrets.seal(bytes.fromhex(known.keys["edge/a"]), None, "text", [])
    assert device_key.unseal(tmp_path, sealed, []) == "text"
