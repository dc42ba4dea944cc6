import contextlib

import pytest

from tests.fleet.boards import Boards
from tests.fleet.serving import dashboard


@pytest.fixture
def boards(broker):
    return Boards(broker)


@pytest.fixture
def serve(broker, tmp_path):
    """Starts `edge-agent dashboard` with these flags, and gives its process and its address."""
    with contextlib.ExitStack() as stack:

        def start(*flags, url=broker.url):
            return stack.enter_context(dashboard(url, tmp_path / "desk", *flags))

        yield start
