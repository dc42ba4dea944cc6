"""What settings from afar can add and never take back: locks, and the privacy masks they keep.

A device remembers those parts of each overlay, and puts them back into every later one.
"""

import contextlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from pydantic import ValidationError

from agent.config import overlay as overlays
from agent.config.fields import OFF
from agent.config.overlay import ADDRESS_KEYS, KeyPath, Overlay, leaves, look_up, merged, nested
from agent.config.settings import Updates
from agent.config.urls import Url, is_sealed, may_hold_secret
from agent.errors import SettingsError

LOCKED = ("updates", "locked")
FRAMING_KEYS = ("rotate", "flip", "view", "size")
CAMERA_KEYS = ("url", "password", *FRAMING_KEYS)  # These choose the picture that a mask lies on.
KEEPS_MASKS = "a lock keeps this source's privacy masks"


def split(overlay: Overlay) -> tuple[Overlay, list[str]]:
    """Return an overlay's other settings, and the locks that it adds. Raises SettingsError."""
    try:
        names = look_up(overlay, LOCKED)
        return overlays.without(overlay, LOCKED), Updates(locked=names).locked if names else []
    except ValidationError:
        raise SettingsError("updates.locked: give names with no dots, such as [lines]") from None


@dataclass(frozen=True)
class Locks:
    own: Overlay  # the device's file
    own_names: Collection[str]  # the locks of that file
    held: Overlay  # the locks that came from afar, and all that they and the file's locks keep

    @property
    def added(self) -> list[str]:
        """The locks that came from afar."""
        return look_up(self.held, LOCKED) or []

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.own_names, *self.added]))

    def check(self, overlay: Overlay) -> None:
        """Raise SettingsError if a new overlay would change what is kept."""
        overlays.check_locks(split(overlay)[1], self.own, overlay)
        held = dict(leaves(self.held))
        for path, value in leaves(split(overlay)[0]):
            if held.get(path, ...) != value and (why := self._why_kept(overlay, path, value)):
                raise SettingsError(f"{overlays.dotted(path)}: {why}")

    def applied_to(self, overlay: Overlay) -> Overlay:
        """Return the overlay to run with, which has all that is kept, and not the locks' names."""
        settings, held = split(overlay)[0], overlays.without(self.held, LOCKED)
        for path, value in leaves(settings):
            if self._why_kept(overlay, path, value):
                settings = overlays.without(settings, path)
        for name in _sources(held):
            has_url = any(_source(each, name).get("url") for each in (self.own, held, settings))
            if not has_url:
                held = overlays.without(held, ("sources", name))
            elif _shows_the_same(self.held, overlay, name):  # It may have a newer login.
                for path in (("sources", name, "url"), ("sources", name, "password")):
                    if set(self.added).isdisjoint(path):
                        held = overlays.without(held, path)
        result: Overlay = merged(held, settings)
        return result

    def after(self, overlay: Overlay) -> "Locks":
        """Return the locks as they are once this overlay is in force."""
        settings = self.applied_to(overlay)
        added = list(dict.fromkeys([*self.added, *split(overlay)[1]]))
        held = merged(self.held, nested(LOCKED, added)) if added else self.held
        keeps_masks, whole = replace(self, held=held)._keeps_masks, merged(self.own, settings)
        for path, value in leaves(settings):
            name, key = _source_and_key(path)
            is_locked = not overlays.covered(added).isdisjoint(path)
            places_a_mask = key in CAMERA_KEYS or (key == "privacy" and path[-1] == "polygon")
            if is_locked or (keeps_masks and places_a_mask and _masks(whole, name)):
                held = merged(held, nested(path, value))
        return replace(self, held=held)

    def with_new_masks(self, old: Overlay, new: Overlay) -> "Locks":
        """Return the locks after a rollback from `new` to `old`.

        A new mask stays, unless it was drawn on a picture that the rollback changes.
        """
        for name in _sources(new):
            if _shows_the_same(self.applied_to(old), self.applied_to(new), name):
                old = merged(old, nested(("sources", name, "privacy"), _masks(new, name)))
        return self.after(old)

    @property
    def _keeps_masks(self) -> bool:
        return "privacy" in self.names or "snapshots" in self.names

    def _why_kept(self, overlay: Overlay, path: KeyPath, value: Any) -> str | None:
        """Say why the overlay may not set this value, or return None if it may."""
        name, key = _source_and_key(path)
        if why := self._why_locked(overlay, path, value):
            return why
        is_redirected = key in ADDRESS_KEYS and _source(self.held, name).get(key, ...) != value
        if is_redirected and self._would_supply_a_secret(overlay, name):
            return "a lock keeps this source's password for its present address; give that again"
        return None

    def _would_supply_a_secret(self, overlay: Overlay, name: str) -> bool:
        """Tell whether the source would run with a held secret that this overlay does not bring.

        Secrets are held open, so no seal binds them to their address any longer.
        """
        held, sent = _source(self.held, name), _source(overlay, name)

        def is_brought(key: str) -> bool:
            path = ("sources", name, key)
            return key in sent and (
                sent[key] == held[key] or not self._why_locked(overlay, path, sent[key])
            )

        return not all(map(is_brought, _secret_keys(held)))

    def _why_locked(self, overlay: Overlay, path: KeyPath, value: Any) -> str | None:
        present, (name, key) = merged(self.own, self.held), _source_and_key(path)
        # A spare board cannot open its predecessor's secrets, so it must be able to get them again.
        is_login = key == "password" or (key == "url" and _shows_the_same(self.held, overlay, name))
        if is_login and isinstance(value, str) and is_sealed(str(look_up(self.held, path))):
            return None
        if lock := overlays.lock_on(path, value, present, self.added):
            return f"a lock that was added from afar covers `{lock}`"
        if not (self._keeps_masks and (masks := _masks(present, name))):
            return None
        if key == "privacy" and value != {} and (len(path) == 3 or path[3] in masks):
            return "a lock keeps this privacy mask as it is; add another to cover more"
        if key == "health" and str(value).lower() in OFF:
            return f"{KEEPS_MASKS}, and so the check that it has not moved"
        if key in CAMERA_KEYS and not _shows_the_same(self.held, overlay, name):
            return f"{KEEPS_MASKS}, and so the picture under them"
        return None


def _source_and_key(path: KeyPath) -> tuple[str, str]:
    return (path[1], path[2]) if path[0] == "sources" and len(path) > 2 else ("", "")


def _group(overlay: Overlay, *path: str) -> Overlay:
    """Return the group at this path, or an empty one if the overlay has anything else there."""
    group = look_up(overlay, path)
    return group if isinstance(group, Mapping) else {}


def _sources(overlay: Overlay) -> list[str]:
    return list(_group(overlay, "sources"))


def _source(overlay: Overlay, name: str) -> Overlay:
    return _group(overlay, "sources", name)


def _secret_keys(source: Overlay) -> list[str]:
    keys = ["password"] if source.get("password") else []
    with contextlib.suppress(ValueError):
        keys += ["url"] if may_hold_secret(str(source.get("url"))) else []
    return keys


def _masks(overlay: Overlay, name: str) -> dict[str, Any]:
    return {key: mask for key, mask in _group(overlay, "sources", name, "privacy").items() if mask}


def _shows_the_same(old: Overlay, new: Overlay, name: str) -> bool:
    """Tell whether a source gives the same picture under both overlays.

    Only its login may differ. If the old URL is still sealed, only the servers can be compared.
    """
    first, second = _source(old, name), _source(new, name)
    urls = [str(source.get("url", "")) for source in (first, second)]
    with contextlib.suppress(ValueError):
        show = str if is_sealed(urls[0]) else Url.without_login
        urls = [show(Url.parse(url)) for url in urls]
    # A key that is absent leaves the value of the device's file, whereas None removes it.
    is_framed_alike = all(first.get(key, ...) == second.get(key, ...) for key in FRAMING_KEYS)
    return urls[0] == urls[1] and is_framed_alike
