"""A HiSilicon camera: BusyBox firmware, the NNIE double built for it, and a card in its slot."""

import contextlib
import socket
import subprocess
import sys
import threading
from collections import Counter
from unittest import mock

from tests.doubles.chip.build import write_files
from tests.doubles.nnie import board as nnie
from tests.platforms import roots
from tests.platforms.machine import booted
from tests.support.needs import need_program

CARD = "/mnt/mmcblk0p1/edge-agent"
SHARED = "/srv"  # in the card's root: models, pictures and the double's own files

# Emulated soft float would take minutes a frame, so the chip's arithmetic is done outside.
HAND_OVER = f"""#!/usr/bin/python3 -IS
import socket
link = socket.socket(socket.AF_UNIX)
link.connect("{SHARED}/chip.socket")
socket.send_fds(link, [b"x"], [0])
"""
BOOT = 'syslogd -O /var/log/messages\nfor script in /etc/init.d/S*; do "$script" start; done\n'


@contextlib.contextmanager
def camera(card, folder):
    """What is written to the card does not last. `folder / "shared"` appears in it as SHARED."""
    firmware, shared, changes = folder / "firmware", folder / "shared", folder / "changes"
    _write_firmware(firmware)
    compiler = need_program("arm-linux-gnueabi-gcc")
    with mock.patch.dict("os.environ", CC=compiler):
        nnie.install(shared, python=f"{SHARED}/chip")
    for library in (shared / "root/usr/lib").iterdir():
        library.rename(firmware / "usr/lib" / library.name)
    (shared / "chip").write_text(HAND_OVER)
    (shared / "chip").chmod(0o755)
    changes.mkdir()
    options = [f"--overlay={card}:{changes}:{CARD}", f"--bind={shared}:{CARD}{SHARED}"]
    options += ["--resolv-conf=off", "--timezone=off"]
    with _chip(shared), booted(roots.nspawn(firmware, *options, "/bin/init"), "init") as machine:
        yield machine


def plug_in_double(machine):
    variables = f"export NNIE_DOUBLE={SHARED} EDGE_AGENT_HOST_ROOT={SHARED}/root"
    machine.do(f"echo {variables} >> /etc/default/edge-agent")


def emulated_memory(process):
    """Bytes in the 4 GB that the ARM program sees, which leaves out QEMU's own."""
    areas = process.memory_maps(grouped=False)
    starts = [int(area.addr.partition("-")[0], 16) for area in areas]
    base = next(at for at, area in zip(starts, areas, strict=True) if "bin/python3" in area.path)
    ours = [area for at, area in zip(starts, areas, strict=True) if 0 <= at - base < 1 << 32]
    return Counter(Pss=sum(a.pss for a in ours), Anonymous=sum(a.anonymous for a in ours))


def _write_firmware(root):
    busybox = need_program("busybox")
    roots.copy_program(busybox, root)
    for folder in ("bin", "usr/lib", "etc/init.d", "var/run", "var/log", CARD.lstrip("/")):
        (root / folder).mkdir(parents=True, exist_ok=True)
    for applet in subprocess.check_output([busybox, "--list"], text=True).split():
        with contextlib.suppress(FileExistsError):
            (root / "bin" / applet).symlink_to(busybox)
    files = {"etc/inittab": "::sysinit:/bin/sh /etc/init.d/rcS\n", "etc/init.d/rcS": BOOT}
    write_files(root, files | {"etc/hosts": "127.0.0.1 localhost broker\n"})


@contextlib.contextmanager
def _chip(shared):
    script, chips = roots.CHECKOUT / "tests/doubles/chip/compute.py", []

    def serve():
        with contextlib.suppress(OSError):  # which is how it ends
            while True:
                with listener.accept()[0] as link:
                    (descriptor,) = socket.recv_fds(link, 1, 1)[1]
                with socket.socket(fileno=descriptor) as end:
                    chips.append(subprocess.Popen([sys.executable, script], stdin=end))

    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(shared / "chip.socket"))
        listener.listen()
        threading.Thread(target=serve, daemon=True).start()
        try:
            yield
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            for chip in chips:
                chip.kill()
                chip.wait()
