"""Settings from afar: an overlay on the device's own file, and what one may hold.

An overlay has the shape of a settings file. Groups merge key by key, and None removes a key.
"""

import contextlib
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from pydantic import TypeAdapter, ValidationError

from agent.config.fields import ON, Section, Trait, unknown
from agent.config.settings import Settings
from agent.config.sources import Source
from agent.config.urls import Url, is_url, may_hold_secret, reads_two_ways
from agent.errors import SettingsError

Overlay = Mapping[str, Any]
KeyPath = tuple[str, ...]

ADDRESS_KEYS = ("url", "tls_verify", "fingerprint")  # These say who is given a source's secrets.


def dotted(path: Sequence[str]) -> str:
    return ".".join(str(key)[:64] for key in path)


def leaves(tree: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    if isinstance(tree, Mapping) and (tree or not path):
        for key, value in tree.items():
            yield from leaves(value, (*path, key))
    else:
        yield path, tree


def nested(path: Sequence[str], value: Any) -> Any:
    return {path[0]: nested(path[1:], value)} if path else value


def look_up(tree: Any, path: Sequence[str]) -> Any:
    for key in path:
        tree = tree.get(key) if isinstance(tree, Mapping) else None
    return tree


def expanded(settings: Overlay) -> dict[str, Any]:
    """Write each `door: URL` out as `door: {url: URL}`, so that the two forms merge."""
    # A plain `true` would replace the file's `keep_days`.
    if str(settings.get("summaries")).lower() in ON:
        settings = {**settings, "summaries": {}}
    if isinstance(name := settings.get("site"), str):
        settings = {**settings, "site": {"name": name}}
    if not isinstance(sources := settings.get("sources"), Mapping):
        return dict(settings)
    short = {name: {"url": url} for name, url in sources.items() if isinstance(url, str | int)}
    return {**settings, "sources": {**sources, **short}}


def merged(base: Any, over: Any) -> Any:
    if not (isinstance(base, Mapping) and isinstance(over, Mapping)):
        return over
    return {**base, **{key: merged(base.get(key), value) for key, value in over.items()}}


def laid_over(base: Any, overlay: Any) -> Any:
    """Merge an overlay into the base, and drop the keys that the overlay sets to null."""
    if not isinstance(overlay, Mapping):
        return overlay
    base = base if isinstance(base, Mapping) else {}
    whole = {**base, **{key: laid_over(base.get(key), value) for key, value in overlay.items()}}
    return {key: value for key, value in whole.items() if overlay.get(key, ...) is not None}


def without(overlay: Overlay, path: Sequence[str]) -> dict[str, Any]:
    """Return the overlay without that key, and without the groups that this leaves empty."""
    key, rest = path[0], dict(overlay)
    if len(path) == 1:
        rest.pop(key, None)
    elif isinstance(rest.get(key), Mapping) and rest[key]:
        rest[key] = without(rest[key], path[1:])
        if not rest[key]:
            del rest[key]
    return rest


def parts(overlay: Overlay) -> Iterator[dict[str, Any]]:
    """Yield the parts that can be applied separately: each source, and each other key."""
    for key, value in overlay.items():
        if key == "sources" and isinstance(value, Mapping):
            for name, source in value.items():
                yield {key: {name: source}}
                if masks := look_up(source, ["privacy"]):  # They stay if the rest does not fit.
                    yield {key: {name: {"privacy": masks}}}
        else:
            yield {key: value}


def urls(overlay: Overlay) -> Iterator[tuple[KeyPath, Any]]:
    sources = expanded(overlay).get("sources")
    for name, source in sources.items() if isinstance(sources, Mapping) else ():
        if isinstance(source, Mapping) and source.get("url") is not None:
            yield ("sources", name, "url"), source["url"]


def check_allowed(overlay: Overlay) -> None:
    """Raise SettingsError if the overlay sets anything that cannot be set from afar."""
    allowed, files = Settings.keys_with(Trait.REMOTE), Source.keys_with(Trait.LOCAL_FILE)
    for key in overlay:
        if key not in allowed and key in Settings.model_fields:
            raise SettingsError(f"`{key}` cannot be set from afar; only {', '.join(allowed)} can")
        if key not in allowed:
            raise SettingsError(unknown("key", key[:64], allowed))
    for path, _ in leaves(overlay):
        if path[0] == "sources" and len(path) > 2 and path[2] in files:
            raise SettingsError(f"{dotted(path[:3])}: a file cannot be named from afar")
    for path, url in urls(overlay):
        if not (isinstance(url, str) and is_url(url)) or url.lower().startswith("file:"):
            raise SettingsError(f"{dotted(path)}: a local path or camera cannot be set from afar")
        if reads_two_ways(url):
            raise SettingsError(
                f"{dotted(path)}: the URL can be read in two ways; in a password, path or query, "
                "write @ as %40, # as %23 and a space as %20, and in a password / as %2F, ? as %3F"
            )


def check_locks(locked: Collection[str], *own: Overlay) -> None:
    """Raise SettingsError for a lock that matches no key or name, and so locks nothing."""
    keys = Section.all_keys()
    if others := set(locked) - keys:
        names = {key for settings in own for path, _ in leaves(settings) for key in path}
        if name := min(others - names, default=None):
            raise SettingsError(f"updates.locked: {unknown('key', name, sorted(keys | names))}")


def check_unlocked(overlay: Overlay, own: Overlay, locked: Collection[str]) -> None:
    """Raise SettingsError if the overlay changes a key that the device's file locks."""
    for path, value in leaves(overlay):
        if name := lock_on(path, value, own, locked):
            raise SettingsError(f"{dotted(path)}: the device's `updates.locked` covers `{name}`")


def lock_on(path: KeyPath, value: Any, own: Overlay, locked: Collection[str]) -> str | None:
    """Name a locked key that this value would change, even by removing the group that holds it."""
    names, keys = covered(locked), list(path)
    if names and not isinstance(value, Mapping):
        # A source may go with its locked keys, unless its own name is locked.
        depth = 2 - len(path) if path[0] == "sources" and len(path) <= 2 else None
        keys += [key for inner, _ in leaves(look_up(own, path)) for key in inner[:depth]]
    return next((key for key in keys if key in names), None)


def covered(locked: Collection[str]) -> set[str]:
    """Return the keys that cannot change. A lock on `privacy` still lets masks be added."""
    return {*locked, *(["snapshots_full", "audit"] if "snapshots" in locked else [])} - {"privacy"}


def without_local_login(source: dict[str, Any], own: Overlay, sent_password: Any) -> dict[str, Any]:
    """Drop a redirected camera's login, or an order could send its password anywhere."""
    url, verifies = source.get("url"), _tls_verify(source)
    weakened = _strictness(source) < _strictness(own)
    if not (isinstance(url, str) and is_url(url) and (url != own.get("url") or weakened)):
        return source
    source = {key: value for key, value in source.items() if key != "password_file"}
    if source.get("password") != sent_password:
        source.pop("password", None)
    if verifies is False or not re.match("(?i)rtsps:|https?:", url):
        source.pop("ca_file", None)  # it no longer applies, and could not be removed from afar
    if url == own.get("url"):
        source["url"] = _without_secret(url)
    return source


def _without_secret(url: str) -> str:
    with contextlib.suppress(ValueError):
        if not may_hold_secret(bare := Url.parse(url).without_login()):
            return bare
    raise SettingsError("`tls_verify` guards a secret in the URL; set a new URL with it")


def _strictness(source: Mapping[str, Any]) -> int:
    """Rank a source's TLS check: 0 takes any certificate, 1 the first seen, 2 a signed one."""
    if (verifies := _tls_verify(source)) is not None:
        return 2 if verifies else 0
    is_rtsps = str(source.get("url")).strip().lower().startswith("rtsps:")
    return 1 if is_rtsps and source.get("ca_file") is None else 2


def _tls_verify(source: Mapping[str, Any]) -> bool | None:
    with contextlib.suppress(ValidationError):
        return TypeAdapter(bool).validate_python(source.get("tls_verify"))
    return None
