"""Making, at the desk, the folder that each board starts from, and the broker's logins for them."""

import base64
import hashlib
import os
import secrets
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from agent.config.broker import Mqtt
from agent.config.fields import read_secret
from agent.config.load import LocalSettings
from agent.config.settings import Settings
from agent.errors import AgentError, SettingsError
from agent.fleet.devices import is_device_id
from agent.signing.key_lists import KeyLists
from agent.system import disk

DESK_USERS = ("operator", "viewer")  # The ACL gives these two more rights than a device.
PRIVATE = 0o600
HASH_ROUNDS = 101  # This is Mosquitto's own default, and the passwords are long and random.


@dataclass(frozen=True)
class Template:
    """What the boards have in common."""

    broker: Mqtt  # with the authority as text, and with no login
    keys: KeyLists
    allows_pictures: bool
    group: str | None = None
    site: str | None = None

    def check(self) -> Settings:
        """Return the settings that a board would run with. Raises SettingsError."""
        if self.broker.user():
            raise SettingsError("--broker: leave the login out, as each board gets its own")
        if "PRIVATE KEY" in (self.broker.ca or ""):
            raise SettingsError("--ca: the file holds a private key; give the certificate alone")
        self.broker.check_files()
        listed = Counter(key for keys in vars(self.keys).values() for key in set(keys))
        if twice := [key.id for key, count in listed.items() if count > 1]:
            raise SettingsError(f"the key {twice[0]} is given for two jobs; make a key for each")
        return LocalSettings(self._settings("any")).resolve()

    def board_files(self, name: str, password: str) -> dict[str, str]:
        keys = {
            f"{job}-{key.id}.pub": f"untrusted comment: minisign public key {key.id}\n{key.text}\n"
            for job, keys in vars(self.keys).items()
            for key in keys
        }
        authority = {"ca.pem": self.broker.ca} if self.broker.ca else {}
        own = {"settings.yaml": _as_yaml(self._settings(name)), "password": f"{password}\n"}
        return own | authority | keys

    def desk_settings(self, user: str) -> str:
        mqtt = {"url": self.broker.url, "username": user, "password_file": f"logins/{user}"}
        return _as_yaml({"mqtt": mqtt | ({"ca": self.broker.ca} if self.broker.ca else {})})

    def _settings(self, name: str) -> dict[str, Any]:
        mqtt = {"url": self.broker.url, "username": name, "password_file": "password"}
        updates: dict[str, Any] = {
            f"{job}_keys": [f"{job}-{key.id}.pub" for key in dict.fromkeys(keys)]
            for job, keys in vars(self.keys).items()
        }
        locked = [] if self.allows_pictures else ["snapshots"]
        settings = {
            "device_id": name,
            "group": self.group,
            "site": self.site,
            "mqtt": mqtt | ({"ca_file": "ca.pem"} if self.broker.ca else {}),
            "updates": updates | {"settings": True, "access": True, "locked": locked},
        }
        return {key: value for key, value in settings.items() if value is not None}


@dataclass
class Commissioned:
    made: list[str] = field(default_factory=list)  # the boards that got a folder
    different: list[Path] = field(default_factory=list)  # kept, though not as they would be made
    new_passwords: list[str] = field(default_factory=list)  # of boards that had a folder before


def commission(folder: Path, names: Sequence[str], template: Template) -> Commissioned:
    """Add what is missing, and replace nothing but the broker's file of passwords."""
    try:
        _check_names(names, _users(folder))
        return _commission(folder, names, template)
    except OSError as error:
        raise AgentError(f"cannot write to {error.filename or folder}: {error.strerror}") from None


def _commission(folder: Path, names: Sequence[str], template: Template) -> Commissioned:
    passwords = {user: _read_login(folder / "logins" / user) for user in _users(folder)}
    result = Commissioned()
    for user in (*DESK_USERS, *names):
        if user not in passwords:
            passwords[user] = secrets.token_hex(24)
            disk.write_whole(folder / "logins" / user, f"{passwords[user]}\n".encode(), PRIVATE)
            result.new_passwords += [user] if (folder / "devices" / user).exists() else []
    lines = (f"{user}:{_hashed(password)}\n" for user, password in sorted(passwords.items()))
    disk.write_whole(folder / "broker" / "passwords", "".join(lines).encode(), PRIVATE)
    for name in names:
        board, files = folder / "devices" / name, template.board_files(name, passwords[name])
        if not board.exists():
            _write_board(board, files)
            result.made.append(name)
        elif not all(_holds(board / file, text) for file, text in files.items()):
            result.different.append(board)
    for user in DESK_USERS:
        file, text = folder / f"{user}.yaml", template.desk_settings(user)
        if not file.exists():
            disk.write_whole(file, text.encode())
        elif not _holds(file, text):
            result.different.append(file)
    return result


def _users(folder: Path) -> list[str]:
    return [file.name for file in folder.glob("logins/*") if is_device_id(file.name)]


def _check_names(names: Sequence[str], known: Sequence[str]) -> None:
    """On many desks, two names that differ only in case are one file."""
    spellings = {user.lower(): user for user in known}
    for name in names:
        if name.lower() in DESK_USERS:
            raise SettingsError(f"`{name}` is a login of the desk; give the board another id")
        if (other := spellings.setdefault(name.lower(), name)) != name:
            raise SettingsError(f"`{name}` and `{other}` differ only in case; choose another id")


def _read_login(file: Path) -> str:
    try:
        password = read_secret(file)
    except ValueError as error:
        raise SettingsError(str(error)) from None
    if not password or "\n" in password:
        raise SettingsError(f"{file} must hold one line; delete it to get a new password")
    return password


def _write_board(board: Path, files: Mapping[str, str]) -> None:
    """A folder is there whole or not at all, so that an interrupted run can be repeated."""
    draft = board.with_name(f".{board.name}.draft")
    disk.remove(draft)
    draft.mkdir(0o700, parents=True)
    for name, text in files.items():
        (draft / name).write_bytes(text.encode())
    (draft / "password").chmod(PRIVATE)
    disk.move_into_place(draft, board)


def _holds(file: Path, text: str) -> bool:
    return file.is_file() and file.read_bytes() == text.encode()


def _hashed(password: str) -> str:
    """Return the password as `mosquitto_passwd` of Mosquitto 2 would store it."""
    salt = os.urandom(12)
    digest = hashlib.pbkdf2_hmac("sha512", password.encode(), salt, HASH_ROUNDS)
    return f"$7${HASH_ROUNDS}${base64.b64encode(salt).decode()}${base64.b64encode(digest).decode()}"


def _as_yaml(settings: Mapping[str, Any]) -> str:
    return yaml.safe_dump(dict(settings), sort_keys=False, allow_unicode=True)
