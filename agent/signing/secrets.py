"""Passwords and URLs in orders, sealed so that one device can read them, for one address.

A sealed password is `sealed:` and Base64. A sealed URL has that as its path, after its real host.
"""

import base64
import contextlib
import json
from collections.abc import Callable, Collection, Iterator
from typing import Any

from agent.config import overlay as overlays
from agent.config.overlay import ADDRESS_KEYS, KeyPath, Overlay
from agent.config.urls import SEALED, Url, is_sealed, may_hold_secret
from agent.errors import AgentError

PADDING = 32  # Secrets grow to a multiple of this many bytes, which hides their length.

Seal = Callable[[str, Any], str]  # It takes a secret and its context.
Unseal = Callable[[str, Any], str | None]  # It returns None if the secret does not open.


def seal(device_key: bytes, seed: bytes | None, secret: str, context: Any) -> str:
    """The context is any JSON, and the secret opens only with the same."""
    from agent.signing import sealing

    text = json.dumps(secret)
    padded = text + " " * (-len(text) % PADDING)
    sealed = sealing.seal(padded.encode(), device_key, _encode(context), seed)
    return SEALED + base64.urlsafe_b64encode(sealed).decode().rstrip("=")


def unseal(secret_key: bytes, text: str, context: Any) -> str | None:
    from agent.signing import sealing

    with contextlib.suppress(AgentError, ValueError):
        sealed = base64.urlsafe_b64decode(text.rpartition(SEALED)[2] + "==")
        return str(json.loads(sealing.unseal(sealed, secret_key, _encode(context))))
    return None


def sealed(overlay: Overlay, seal: Seal, urls: Collection[KeyPath] = ()) -> Overlay:
    """Seal every password, every URL that may hold one, and the URLs at the paths in `urls`."""
    for path, text in _texts(overlay):
        is_url = path[-1] == "url"
        if not is_sealed(text) and (not is_url or path in urls or may_hold_secret(text)):
            server = f"{Url.parse(text)}/" if is_url else ""
            value = server + seal(text, context_of(overlay, path))
            overlay = overlays.merged(overlay, overlays.nested(path, value))
    return overlay


def opened(overlay: Overlay, unseal: Unseal) -> Overlay:
    """A secret that does not open stays sealed, which takes only its source down."""
    result = overlay
    for path, text in sealed_texts(overlay).items():
        if (secret := unseal(text, context_of(overlay, path))) is not None:
            result = overlays.merged(result, overlays.nested(path, secret))
    return result


def sealed_texts(overlay: Overlay) -> dict[KeyPath, str]:
    return {path: text for path, text in _texts(overlay) if is_sealed(text)}


def context_of(overlay: Overlay, path: KeyPath) -> Any:
    """Return what a secret is bound to: its key, and the overlay's address for its source."""
    source = overlays.look_up(overlay, path[:-1])
    return [path, {key: source[key] for key in ADDRESS_KEYS if key in source and key != path[-1]}]


def _texts(overlay: Overlay) -> Iterator[tuple[KeyPath, str]]:
    """URLs come first, since a password is bound to its URL as the order holds that."""
    sources = overlay.get("sources")
    for key in ("url", "password"):
        for name in sources if isinstance(sources, dict) else ():
            if isinstance(text := overlays.look_up(overlay, path := ("sources", name, key)), str):
                yield path, text


def _encode(context: Any) -> bytes:
    return b"edge-agent secret " + json.dumps(context, sort_keys=True).encode()
