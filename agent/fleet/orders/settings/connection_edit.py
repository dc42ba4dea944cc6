"""The part of `config set` that concerns the broker, which travels as an order of its own."""

import ssl
from dataclasses import dataclass, field

from agent.config.broker import Mqtt, trusting
from agent.config.urls import Url
from agent.errors import SettingsError
from agent.fleet.orders.sealer import read_secret_for
from agent.fleet.orders.settings.edit import Edit

KEYS = ("url", "username", "password", "ca")
MAX_CA_LENGTH = 50_000


@dataclass(frozen=True)
class ConnectionEdit:
    url: str | None = None  # with no login
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    password_file: str | None = None
    ca: str | None = None

    @classmethod
    def of(cls, edit: Edit) -> "ConnectionEdit | None":
        """Return None if the edit is of other settings. Raises SettingsError."""
        groups = {*edit.patch, *(path[0] for path in edit.secrets)}
        if "mqtt" not in groups:
            return None
        if len(groups) > 1:
            raise SettingsError("change `mqtt` in a command of its own, as it is proven apart")
        given = edit.patch.get("mqtt", {})
        if not (isinstance(given, dict) and given.keys() <= set(KEYS)):
            raise SettingsError("of `mqtt`, only url, username, password and --ca come from afar")
        if not all(isinstance(text, str) and text for text in given.values()):
            raise SettingsError("give each key of `mqtt` a text, as none can be removed from afar")
        if "ca" in given:
            _check_ca(given["ca"])
        if "url" in given:
            Mqtt(username="any").with_login(given)
            url = Url.parse_broker(given["url"])
            login = {"username": url.username, "password": url.password}
            given = login | given | {"url": url.without_login()}
        return cls(**given, password_file=edit.secrets.get(("mqtt", "password")))

    def password_for(self, device: str) -> str | None:
        return read_secret_for(device, self.password_file) if self.password_file else self.password

    def with_login_of(self, desk: Mqtt) -> Mqtt:
        """Return the settings with which the desk tries its present login on the new broker."""
        return desk.changed(self.url, None, desk.address().password, self.ca)


def _check_ca(text: str) -> None:
    if "PRIVATE KEY" in text:
        raise SettingsError("--ca: the file holds a private key; give the certificate alone")
    try:
        trusting(text=text if len(text) <= MAX_CA_LENGTH else "too long")
    except (ssl.SSLError, ValueError):
        raise SettingsError("--ca: expected certificates as PEM text, of 50 KB at most") from None
