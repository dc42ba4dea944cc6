"""Fixtures that give tests the real parts."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import hypothesis
import pytest

from agent.system import logs
from tests.support.broker import Broker
from tests.support.daemon import Daemon
from tests.support.needs import skip_or_fail

KIT = Path(__file__).resolve().parents[2] / "shared" / "kit"

logs.load()  # or its first use would undo a test's `capture_logs`
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

# A shell starts a background job with SIGINT ignored, and every process that we start would
# inherit that. A handler is not inherited, so with this one a test can still interrupt them.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, lambda *_: None)


@pytest.fixture(scope="session", autouse=True)
def default_state_dir(tmp_path_factory):
    """No test leaves anything in the machine's own."""
    os.environ["STATE_DIRECTORY"] = str(tmp_path_factory.mktemp("default-state"))


@pytest.fixture(scope="session")
def kit():
    """Real models, pictures and video, with other software's answers for them."""
    if not KIT.is_dir():
        skip_or_fail("the model kit is not at ../shared/kit")
    return KIT


@pytest.fixture(scope="session")
def twins(kit, tmp_path_factory):
    """The kit's models cut where an NPU export cuts them, as `twins / "yolov8n-raw"`."""
    folder = tmp_path_factory.mktemp("twins")
    subprocess.run([sys.executable, kit / "twins.py", folder], check=True)
    return folder


@pytest.fixture
def broker(tmp_path_factory):
    mosquitto = Broker(tmp_path_factory.mktemp("broker"))
    mosquitto.start()
    yield mosquitto
    mosquitto.close()


@pytest.fixture
def make_daemon(broker, tmp_path_factory):
    """Makes daemons with the given settings, ready to `start`."""
    with contextlib.ExitStack() as stack:

        def make(name="d1", **settings):
            daemon = Daemon(tmp_path_factory.mktemp(name), broker, name, **settings)
            stack.callback(daemon.close)
            return daemon

        yield make


@pytest.fixture
def daemon(make_daemon):
    return make_daemon()


@pytest.fixture(scope="session")
def edge_agent():
    """Run the installed command to its end. `env` adds to the environment."""

    def run(*arguments, env=None, **options):
        return subprocess.run(
            [Path(sys.executable).with_name("edge-agent"), *map(str, arguments)],
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            **{"timeout": 150, **options},
        )

    return run
