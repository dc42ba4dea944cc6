"""A root that has booted, with its own init as process 1."""

import contextlib
import subprocess
from pathlib import Path

import psutil

from tests.support.needs import need_program
from tests.support.waiting import wait_for


class Machine:
    def __init__(self, init):
        self.init = init

    def run(self, script):
        """Run shell commands in it, as root."""
        enter = [need_program("nsenter"), f"--target={self.init.pid}", "--all", "--root", "--wd"]
        return subprocess.run(
            [*enter, "/bin/sh", "-ec", script],
            env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )

    def do(self, script):
        """The output of commands that must succeed."""
        done = self.run(script)
        assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
        return done.stdout.strip()

    def path(self, inside):
        return Path(f"/proc/{self.init.pid}/root{inside}")

    def processes(self, text):
        """Those with this text in their command line."""
        found = []
        for process in self.init.children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                if text in " ".join(process.cmdline()):
                    found.append(process)
        return found


@contextlib.contextmanager
def booted(nspawn_command, init_name):
    with subprocess.Popen(nspawn_command, stdin=subprocess.DEVNULL) as container:

        def find_init():
            assert container.poll() is None, "the root did not boot"
            with contextlib.suppress(psutil.NoSuchProcess):
                children = psutil.Process(container.pid).children()
                return next((child for child in children if child.name() == init_name), None)

        try:
            yield Machine(wait_for(find_init))
        finally:
            if container.poll() is None:
                for child in psutil.Process(container.pid).children():
                    child.kill()  # with process 1 goes every other
