"""The page works as the viewer of a broker that has TLS, logins and the shipped ACL."""

import json
import subprocess
from pathlib import Path

import pytest

from agent.signing.minisign import SecretKey
from tests.fleet.dashboard.pages import all_show, in_row, visit
from tests.support.certificates import Authority
from tests.support.needs import need_program
from tests.support.waiting import free_port

pytestmark = pytest.mark.operator
ACL = Path(__file__).parents[3] / "systemd" / "mosquitto.acl"


def test_what_a_viewer_sees(pages, serve, broker, daemon, edge_agent, tmp_path):
    authority, port = Authority(tmp_path), free_port()
    url, passwords = f"mqtts://127.0.0.1:{port}", tmp_path / "passwords"
    passwords.touch(0o600)

    def login(user, password=None):
        command = [need_program("mosquitto_passwd"), "-b", passwords, user, f"{user}-secret"]
        subprocess.run(command, check=True)
        mqtt = {"url": url, "username": user, "password": password or f"{user}-secret"}
        return mqtt | {"ca_file": str(authority.file)}

    def desk(name, mqtt):
        (file := tmp_path / f"{name}.yaml").write_text(json.dumps({"mqtt": mqtt}))
        return "--config", file

    viewer, operator = (desk(user, login(user)) for user in ("viewer", "operator"))
    mistaken = desk("mistaken", login("viewer", "wrong"))
    (key := SecretKey.generate()).write(tmp_path / "fleet.key")
    key.public.write(tmp_path / "fleet.pub")
    door = {"front": {"points": [[0.9, 0], [0.9, 1]], "entrance": "in"}}
    daemon.configure(
        mqtt=login("d1"),
        timezone="UTC",
        site={"name": "Köln"},
        sources={"cam": daemon.source(max_fps=4, lines=door)},
        updates={"trusted_keys": [str(tmp_path / "fleet.pub")], "settings": True, "probation": 0},
    )
    tls = [*authority.listener(port), "allow_anonymous false"]
    tls.remove("require_certificate true")
    broker.restart(*tls, f"password_file {passwords}", f"acl_file {ACL}", "log_type all")
    daemon.start()

    address = serve(*viewer, url=url)[1]
    visit(pages, address)
    all_show(pages, "#site-cards .visitors", "0visitors today")
    visit(pages, f"{address}#/device/d1")
    all_show(pages, "#counts", "1 red")
    visit(pages, f"{address}#/")
    all_show(pages, in_row("d1", ".fps"), ".")

    flags = "--device", "d1", "--key", tmp_path / "fleet.key", *operator
    done = edge_agent("config", "set", "sources.cam.max_fps=3", *flags)
    assert done.returncode == 0, done.stderr
    pages[1].click("summary:has(#rollouts-hint)")
    all_show(pages, "#rollouts .share", "Settings: sourcessucceeded1 of 1 active")
    assert "Denied" not in (broker.folder / "mosquitto.log").read_text()

    visit(pages, serve(*mistaken, url=url)[1])
    all_show(pages, "#banner", "it refused the login")
