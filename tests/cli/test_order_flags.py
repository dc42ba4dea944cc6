"""An order is readable on the broker, so its URL may hold no login."""

import pytest

from agent.cli.orders import read_url
from agent.errors import SettingsError


@pytest.mark.parametrize("login", ["me:hunter2", "hunter2", ":hunter2", "me:12/hunter2"])
def test_a_login_in_a_url_is_refused_and_not_repeated(login):
    with pytest.raises(SettingsError, match="--url") as refusal:
        read_url(f"https://{login}@files.example/model.tar.gz")
    assert "hunter2" not in str(refusal.value)


def test_a_url_that_opens_one_file_is_taken():
    assert read_url(url := "https://files.example/model@2.tar.gz?signature=abc") == url
