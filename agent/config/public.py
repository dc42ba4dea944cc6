"""Settings as anyone on the broker may see them."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

from agent.config.fields import Trait
from agent.config.settings import Settings
from agent.config.sources import Source
from agent.config.urls import hide_passwords, shown

HIDDEN = "(hidden)"


def public(settings: Settings) -> dict[str, Any]:
    fields = settings.model_dump(exclude_none=True, by_alias=True)
    for options in fields["backend_options"].values():  # any text there may be a credential
        options |= {k: HIDDEN for k, value in options.items() if not isinstance(value, int | float)}
    return dict(hidden(fields))


def hidden(value: Any, key: str = "") -> Any:
    """Hide each password, and cut each URL down to its scheme, host and port."""
    if isinstance(value, Mapping):
        return {name: hidden(item, name) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [hidden(item) for item in value]
    if value is None or isinstance(value, int | float):
        return value
    if key == "password":
        return HIDDEN
    text = str(value).encode(errors="replace").decode()  # a path need not be UTF-8
    if re.match(r"[A-Za-z][A-Za-z0-9+.-]*:/", text):
        return shown(text)
    return HIDDEN if ":/" in text else hide_passwords(text)


def fingerprint(settings: Settings) -> str:
    """Return a digest that is equal on devices that do the same work, whatever their logins.

    The cameras' addresses do not count either.
    """
    own = {"sources": {"__all__": set(Source.keys_with(Trait.PER_DEVICE))}}
    keys = set(Settings.keys_with(Trait.REMOTE)) - set(Settings.keys_with(Trait.PER_DEVICE))
    # Defaults are left out, so that a key which a later release adds makes no difference.
    shared = settings.model_dump(include=keys, exclude=own, exclude_defaults=True)
    return hashlib.sha256(json.dumps(shared, sort_keys=True, default=str).encode()).hexdigest()[:8]
