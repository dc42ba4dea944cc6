"""What a change would do to one device, key by key, with no secret."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from agent.config import overlay as overlays
from agent.config.overlay import Overlay
from agent.config.public import hidden
from agent.protocol.messages import Setting

UNKNOWN = "(as in its own file)"


class Difference(NamedTuple):
    key: str
    before: Any  # None: not set, which leaves a key at its default
    after: Any


def differences(old: Overlay, new: Overlay, own: Sequence[Setting] | None) -> Iterator[Difference]:
    """Compare two overlays on the device's own settings, which are None if it is offline."""
    file: Overlay = {}
    for setting in own or ():
        file = overlays.merged(file, overlays.nested(setting["key"], setting["value"]))
    sent = dict(overlays.leaves(old)), dict(overlays.leaves(new))
    whole = [overlays.laid_over(file, overlay) for overlay in (old, new)]
    for path in {**sent[0], **sent[1]}:
        if sent[0].get(path, ...) == sent[1].get(path, ...):
            continue
        before, after = (
            _typed(hidden(overlays.look_up(settings, path), path[-1]))
            if own is not None or path in leaves
            else UNKNOWN
            for settings, leaves in zip(whole, sent, strict=True)
        )
        if before != after or path[-1] in ("url", "password"):  # The hidden part may differ.
            yield Difference(overlays.dotted(path), before, after)


def _typed(value: Any) -> Any:
    """An overlay holds numbers as they were written, for the device to read."""
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_typed(item) for item in value]
    with contextlib.suppress(ValueError, TypeError):
        if isinstance(number := json.loads(value, parse_constant=str), int | float):
            return number
    return value
