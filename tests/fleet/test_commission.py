"""`commission` makes folders that boards can start from, and is safe to run again."""

import pytest
from typer.testing import CliRunner

from agent.cli.app import _build_app
from agent.config.load import load_settings
from agent.errors import SettingsError
from agent.signing.keygen import write_key_pair
from agent.signing.minisign import PublicKey
from tests.support.certificates import Authority

KEYS = "--trusted-key fleet.pub --upgrade-key release.pub --recovery-key safe.pub"


@pytest.fixture
def commission(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("fleet", "release", "safe"):
        write_key_pair(name, str)
    certificate, key = Authority(tmp_path).issue("broker")
    (tmp_path / "both.pem").write_text(certificate.read_text() + key.read_text())

    def run(flags, keys=KEYS):
        words = f"commission --broker mqtts://127.0.0.1 --ca ca.crt {keys} {flags}".split()
        return CliRunner().invoke(_build_app(words), words, catch_exceptions=False).output

    return run


def files(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_a_board_can_have_everything_changed_from_afar(commission, tmp_path):
    assert "Not changeable" not in commission("--device 007,no --group shops --pictures")
    settings = load_settings(tmp_path / "devices/007/settings.yaml")
    assert (settings.device_id, settings.group, settings.mqtt.user()) == ("007", "shops", "007")
    assert settings.mqtt.address().password == (tmp_path / "logins/007").read_text().strip()
    assert (settings.updates.fixed(), settings.updates.locked) == ({}, [])
    assert PublicKey.read(*settings.updates.recovery_keys) == PublicKey.read(tmp_path / "safe.pub")
    assert load_settings(tmp_path / "operator.yaml").mqtt.user() == "operator"
    for secret in ("logins/no", "devices/no/password", "broker/passwords"):
        assert not (tmp_path / secret).stat().st_mode & 0o077


def test_it_says_what_stays_fixed(commission, tmp_path):
    said = commission("--device a --no-pictures", keys="--trusted-key fleet.pub")
    assert "Not changeable from afar: release, lost keys." in said
    assert load_settings(tmp_path / "devices/a/settings.yaml").updates.locked == ["snapshots"]


def test_a_second_run_adds_boards_and_replaces_only_the_hashes(commission, tmp_path):
    commission("--device a,b,stolen --pictures")
    (tmp_path / "devices/a/settings.yaml").write_text("# edited")
    (tmp_path / "logins/stolen").unlink()
    before, passwords = files(tmp_path), tmp_path / "broker/passwords"
    del before[passwords]
    said = commission("--device a,c --pictures")
    assert "Made 1 of 2" in said and "different: devices/a." in said
    assert before.items() <= files(tmp_path).items()
    users = [line.partition(":")[0] for line in passwords.read_text().splitlines()]
    assert users == ["a", "b", "c", "operator", "viewer"]
    (tmp_path / "logins/b").unlink()
    assert "new passwords first: b.\nOnly then give" in commission("--device b --pictures")


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ("--device a", "--pictures or --no-pictures"),
        ("--pictures --device a,Operator", "login of the desk"),
        ("--pictures --device a,A", "differ only in case"),
        ("--pictures --device ../a", "is no id"),
        ("--pictures --device a --group a/b", "group"),
        ("--pictures --device a --trusted-key fleet.key", "secret key"),
        ("--pictures --device a --upgrade-key fleet.pub", "two jobs"),
        ("--pictures --device a --ca both.pem", "private key"),
        ("--pictures --device a --ca fleet.pub", "PEM"),
        ("--pictures --device a --broker mqtt://127.0.0.1", "not encrypted"),
        ("--pictures --device a --broker mqtts://me:secret@127.0.0.1", "leave the login out"),
    ],
)
def test_a_mistake_writes_nothing(commission, tmp_path, flags, error):
    before = files(tmp_path)
    with pytest.raises(SettingsError, match=error):
        commission(flags)
    assert files(tmp_path) == before
