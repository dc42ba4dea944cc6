"""Settings of the MQTT connection."""

import re
import ssl
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, SecretStr, ValidationError, field_validator, model_validator

from agent.config.fields import LocalFile, Section, read_secret, unknown
from agent.config.urls import Url
from agent.errors import SettingsError

PORTS = {"mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": 443}
ENCRYPTED = ("mqtts", "wss")
LOGIN_KEYS = ("url", "username", "password", "password_file", "ca", "ca_file")


class Mqtt(Section):
    url: str = Field(default="mqtt://localhost:1883", repr=False)
    username: str | None = None
    password: SecretStr | None = None
    password_file: LocalFile = None
    prefix: str = "edge"
    ca: Annotated[str | None, Field(repr=False)] = None  # PEM text, in place of `ca_file`
    ca_file: LocalFile = None
    cert_file: LocalFile = None
    key_file: LocalFile = None
    client_id: Annotated[str, Field(min_length=1, max_length=128)] | None = None
    keepalive: Annotated[int, Field(ge=1, le=1160)] = 30
    protocol: Literal["auto", "5", "3.1.1"] = "auto"  # auto: 5, unless the broker lacks it
    retain: bool = True  # false for a broker that forbids it, and has no MQTT 5 to say so

    @field_validator("url")
    @classmethod
    def _check_url(cls, text: str) -> str:
        if "://" not in text:
            raise ValueError("must be a URL, such as mqtt://host:1883 or mqtts://host:8883")
        if (scheme := Url.parse_broker(text).scheme) not in PORTS:
            raise ValueError(unknown("scheme", scheme, PORTS))
        return text

    @field_validator("prefix")
    @classmethod
    def _check_prefix(cls, prefix: str) -> str:
        if len(prefix) > 64 or not re.fullmatch(r"[\w.-]+(/[\w.-]+){0,3}", prefix, re.ASCII):
            raise ValueError(
                "must be up to four topic levels of letters, digits, . - and _, such as site/edge"
            )
        return prefix

    @model_validator(mode="after")
    def _check_credentials(self) -> "Mqtt":
        address = Url.parse_broker(self.url)
        has_password = address.password is not None or self.password_file or self.password
        if has_password and not address.username and self.username is None:
            raise ValueError("a password needs a `username`")
        certificates = self.ca, self.ca_file, self.cert_file, self.key_file
        if address.scheme not in ENCRYPTED and any(certificates):
            raise ValueError(
                f"certificates are set, but the URL is not encrypted; use {address.scheme}s://"
            )
        if self.key_file and not self.cert_file:
            raise ValueError("`key_file` needs a `cert_file`")
        return self

    def check_files(self) -> None:
        """Raise SettingsError if a password or certificate file cannot be used.

        Validating the settings reads none of these files.
        """
        try:
            self.address()
            self.tls_context()
        except ValueError as error:
            raise SettingsError(f"mqtt: {error}") from None

    def name(self) -> str:
        """Return the broker as messages show it, with no login."""
        return str(Url.parse_broker(self.url))

    def user(self) -> str | None:
        return Url.parse_broker(self.url).username or self.username

    def login(self) -> dict[str, str | None]:
        """Return the settings that say where to connect, as whom, and whom to trust."""
        values = {key: getattr(self, key) for key in LOGIN_KEYS}
        values["password"] = self.password and self.password.get_secret_value()
        return {key: None if value is None else str(value) for key, value in values.items()}

    def with_login(self, login: Mapping[str, str | None]) -> "Mqtt":
        fields = dict(self) | dict(login)
        if not str(fields["url"]).lower().startswith(ENCRYPTED):
            fields |= dict.fromkeys(("ca_file", "cert_file", "key_file"))
        try:
            return Mqtt.model_validate(fields)
        except ValidationError as error:
            reason = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise SettingsError(f"mqtt: {reason}") from None

    def changed(
        self, url: str | None, username: str | None, password: str | None, ca: str | None
    ) -> "Mqtt":
        """Return these settings with the given values, where None keeps the present one.

        The present password is never kept for another address.
        """
        try:
            old = self.address()
            new = Mqtt(url=url).address() if url else old
        except ValueError:
            raise SettingsError("mqtt: the URL is wrong, or `password_file` is missing") from None
        login = self.login() | {
            "url": url or Url.parse_broker(self.url).without_login(),
            "username": username or old.username,
            "password": password or (old.password if str(new) == str(old) else None),
            "password_file": None,
        }
        if ca or new.scheme not in ENCRYPTED:
            login |= {"ca": ca, "ca_file": None}
        return self.with_login(login)

    def address(self) -> Url:
        """Return the broker, with its port and login. A password file is read anew on each call."""
        url = Url.parse_broker(self.url)
        password = url.password
        if password is None and self.password_file:
            password = read_secret(self.password_file)
        if password is None and self.password:
            password = self.password.get_secret_value()
        port = url.port or PORTS[url.scheme]
        return replace(url, port=port, username=url.username or self.username, password=password)

    def tls_context(self) -> ssl.SSLContext | None:
        """Certificates are read anew on each call, so that renewed ones are picked up."""
        if Url.parse_broker(self.url).scheme not in ENCRYPTED:
            return None
        try:
            context = trusting(self.ca_file, self.ca)
        except OSError as error:
            key = "ca" if self.ca else f"ca_file {self.ca_file}"
            raise ValueError(f"{key}: {_why_unusable(error)}") from None
        if self.cert_file:
            try:
                context.load_cert_chain(self.cert_file, self.key_file, password="")
            except OSError as error:
                files = f"cert_file {self.cert_file} with key_file {self.key_file}"
                raise ValueError(f"{files}: {_why_unusable(error)}") from None
        return context


def trusting(ca_file: Path | None = None, text: str | None = None) -> ssl.SSLContext:
    """Return a TLS context that trusts this authority, or else the system's authorities."""
    context = ssl.create_default_context(cafile=ca_file, cadata=text and _as_ascii(text))
    # Python 3.13 turned this on, and it refuses most home-made certificate authorities.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def _as_ascii(pem: str) -> str:
    """Comments between certificates may hold any letter, which OpenSSL does not take as text."""
    return pem.encode("ascii", "ignore").decode()


def _why_unusable(error: OSError) -> str:
    if not isinstance(error, ssl.SSLError):
        return str(error.strerror)
    if error.reason == "KEY_VALUES_MISMATCH":
        return "the key does not belong to the certificate"
    return "expected PEM text, with no passphrase on a key"
