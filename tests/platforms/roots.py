"""Debian roots that are kept between runs, and the documented commands to run in them."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from tests.support.needs import need_program, skip_or_fail

CHECKOUT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "edge-agent-roots"
COMMAND = "/opt/edge-agent/bin/edge-agent"
# pip, inside a root, reaches the index as it does outside.
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
NETWORK_VARIABLES = ("PIP_INDEX_URL", "PIP_DEFAULT_TIMEOUT", "https_proxy", "no_proxy")


def documented(heading, page="install.md", block=0):
    """Return a block of commands under this heading of a page, for a shell that is root."""
    page = (CHECKOUT / "docs" / page).read_text()
    section = re.split(rf"^#+ {re.escape(heading)}\n", page, flags=re.M)[1]
    return re.findall(r"```sh\n(.*?)```", section, re.S)[block].replace("sudo ", "")


def place(name):
    if os.geteuid() != 0:
        skip_or_fail("building and entering a Debian root needs root")
    CACHE.mkdir(parents=True, exist_ok=True)
    return CACHE / name


def cached(name, program, *arguments):
    """The root that this program builds. One that was left half built is begun again."""
    root, stamp, recipe = place(name), CACHE / f"{name}.built", " ".join([program, *arguments])
    if not (stamp.exists() and stamp.read_text() == recipe):
        stamp.unlink(missing_ok=True)
        subprocess.run(["rm", "-rf", "--one-file-system", root], check=True)
        subprocess.run([need_program(program), *arguments, root], check=True)
        stamp.write_text(recipe)
    return root


def need_emulation(architecture):
    if subprocess.run([need_program("arch-test"), architecture], capture_output=True).returncode:
        skip_or_fail(f"{architecture} programs do not run; install qemu-user-static")


def nspawn(root, *options):
    plain = ["--quiet", "--register=no", "--keep-unit", "--link-journal=no", "--console=pipe"]
    return [need_program("systemd-nspawn"), *plain, f"--directory={root}", *map(str, options)]


def install_program(root, heading):
    """After the first time, this is an upgrade to the source as it is now."""
    options = [f"--bind-ro={CHECKOUT}:/srv/edge-agent", "--chdir=/srv", "--resolv-conf=copy-host"]
    options += [f"--bind-ro={CERTIFICATES}"]
    options += [f"--setenv={name}" for name in NETWORK_VARIABLES if name in os.environ]
    command = nspawn(root, *options, "sh", "-ec", documented(heading))
    subprocess.run(command, stdin=subprocess.DEVNULL, check=True)


def copy_program(program, root):
    """With the libraries that it needs."""
    needed = subprocess.run(["ldd", program], capture_output=True, text=True).stdout
    for file in (program, *re.findall(r"(/\S+) \(", needed)):
        copy = root / file.lstrip("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
