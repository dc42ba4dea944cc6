import json

import pytest

from agent.fleet.audit.folder import Folder
from tests.fleet.dashboard.conftest import browser, page, phone  # noqa: F401


@pytest.fixture
def folder(tmp_path):
    """An audit with only the fields that a person would write. Its clips counted 3, 5 and 0."""
    seen = {"c01": {"Bär": 3}, "c02": {"Bär": 5}, "03": {}}
    clips = [
        {"id": name, "start": 60 * number, "seconds": 60, "counts": {"007": {"in": seen[name]}}}
        for number, name in enumerate(seen)
    ]
    (tmp_path / "audit.json").write_text(json.dumps({"clips": clips}))
    return Folder(tmp_path)
