"""A root that was written to a card runs from its image, and keeps its files beside it."""

import os
import subprocess

import pytest

from agent import installer
from tests.platforms.roots import CHECKOUT, copy_program
from tests.support.needs import need_program, skip_or_fail

pytestmark = pytest.mark.faults

# Stands for edge-agent, whose own root takes an emulator: `make test-arm` runs that.
PROGRAM = """#!/bin/sh
echo "VERSION $(head -n 1 /etc/edge-agent/settings.yaml) $(cat /usr/lib/libnnie.so)" > /tmp/line
touch /usr/written 2>/dev/null || cat /tmp/line >> /var/lib/edge-agent/runs
[ "$1" != run ] || exec sleep 100
"""
BOOT = """
mount -t proc none /proc
for folder in var/run tmp; do mount -t tmpfs none /$folder; done
runs() { until [ "$(grep -sc . /card/e/var/lib/edge-agent/runs)" = $1 ]; do sleep 0.05; done; }
cp /card/e/etc/init.d/S99edge-agent /S99edge-agent
"""


def busybox_root(root):
    busybox = need_program("busybox")
    copy_program(busybox, root)
    for folder in ("bin", "dev", "proc", "sys", "tmp", "var/run", "usr/lib", "etc/default"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    for applet in set(subprocess.check_output([busybox, "--list"], text=True).split()):
        if not (root / "bin" / applet).exists():
            (root / "bin" / applet).symlink_to(busybox)
    return root


@pytest.fixture
def firmware(tmp_path):
    if os.geteuid() != 0 or not os.path.exists("/dev/loop-control"):  # noqa: PTH110
        skip_or_fail("mounting an image needs root and loop devices")
    need_program("mksquashfs")
    firmware = busybox_root(tmp_path / "firmware")
    (firmware / "usr/lib/libnnie.so").write_text("vendor")
    (firmware / "etc/default/edge-agent").write_text("ROOT=/card/e\n")
    return firmware


def write_card(firmware, version):
    root = busybox_root(firmware.with_name(version))
    program = root / "opt/edge-agent/bin/edge-agent"
    program.parent.mkdir(parents=True)
    program.write_text(PROGRAM.replace("VERSION", version))
    program.chmod(0o755)
    system = installer.System(root, lambda _: None)
    installer.install(system, "/" / program.relative_to(root), use_systemd=False)
    subprocess.run([CHECKOUT / "scripts/write-card.sh", root, firmware / "card/e"], check=True)


def boot(firmware, commands):
    """Its mounts and processes are its own, and end with it."""
    enter = 'mount --bind "$0" "$0"; mount --bind /dev "$0/dev"; exec chroot "$0" /bin/sh -ec "$1"'
    alone = ["unshare", "--mount", "--pid", "--kill-child"]
    command = [*alone, "sh", "-ec", enter, firmware, BOOT + commands]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def test_it_runs_stops_and_is_upgraded(firmware):
    card = firmware / "card/e"
    write_card(firmware, "one")
    (card / "etc/edge-agent/settings.yaml").write_text("mine\n")
    commands = "/S99edge-agent start; runs 1; /S99edge-agent exec doctor; /S99edge-agent restart"
    done = boot(firmware, f"{commands}; runs 3; /S99edge-agent stop; cat /proc/mounts")
    assert (done.returncode, done.stderr) == (0, "")
    assert "edge-agent" not in done.stdout

    write_card(firmware, "two")
    assert boot(firmware, "/S99edge-agent start; runs 4").returncode == 0
    runs = (card / "var/lib/edge-agent/runs").read_text().splitlines()
    assert runs == ["one mine vendor"] * 3 + ["two mine vendor"]
    assert not any(path.is_symlink() for path in card.rglob("*"))  # which FAT cannot hold


def test_it_says_that_an_image_is_damaged_and_starts_once_that_is_mended(firmware):
    write_card(firmware, "one")
    image = "/card/e/root.squashfs"
    commands = f"mv {image} /whole; head -c 9000 /whole > {image}; /S99edge-agent start"
    done = boot(firmware, f"{commands}; mv /whole {image}; runs 1")
    assert done.returncode == 0
    assert "mount" in done.stderr
    assert "will start once it can be run from /card/e/" in done.stderr
