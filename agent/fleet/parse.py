"""Reading what devices send, which may come from a later release, or be junk."""

import functools
import json
import types
from collections.abc import Callable
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict

from agent import messages

T = TypeVar("T")
Sieve = Callable[[Any], Any]

MISFIT = object()
LARGEST_NUMBER = 2**53  # what JavaScript holds exactly


def read(shape: type[T], payload: bytes) -> T | None:
    """The parts of a JSON object that fit a shape from `agent.messages`; None if it is no object.

    Whatever is unknown or of the wrong type is left out, so one odd field hides no other. A
    required field that is absent is given empty, but a number is never made up: use `get`. Where
    the shape lists the words that a field may hold, any word passes.
    """
    if len(payload) > messages.MAX_BYTES:
        return None
    try:
        found = _sieve(cast(Any, shape))(json.loads(payload))
    except (ValueError, RecursionError):
        return None
    return None if found is MISFIT else cast(T, found)


@functools.cache
def _sieve(shape: Any) -> Sieve:
    origin, parts = get_origin(shape), get_args(shape)
    if is_typeddict(shape):
        return _record(shape)
    if origin in (Union, types.UnionType):  # always `X | None`
        return _optional(_sieve(parts[0]))
    if origin is dict:
        return _mapping(_sieve(parts[1]))
    if origin is list:
        return _sequence(_sieve(parts[0]))
    if origin is tuple:
        return _fixed(_sequence(_sieve(parts[0])), len(parts))
    if origin is Literal:
        return _text
    scalars: dict[type, Sieve] = {str: _text, bool: _truth, int: _integer, float: _number}
    return scalars[shape]


def _record(shape: Any) -> Sieve:
    sieves = {key: _sieve(hint) for key, hint in get_type_hints(shape).items()}

    def sift(given: Any) -> Any:
        if not isinstance(given, dict):
            return MISFIT
        kept = {}
        for key, sieve in sieves.items():
            value = sieve(given[key]) if key in given else MISFIT
            if value is MISFIT and key in shape.__required_keys__:
                value = _empty(sieve)
            if value is not MISFIT:
                kept[key] = value
        return kept

    return sift


def _empty(sieve: Sieve) -> Any:
    fitting = (value for value in map(sieve, (None, "", [], {})) if value is not MISFIT)
    return next(fitting, MISFIT)


def _optional(sieve: Sieve) -> Sieve:
    return lambda given: None if given is None else sieve(given)


def _mapping(sieve: Sieve) -> Sieve:
    def sift(given: Any) -> Any:
        if not isinstance(given, dict):
            return MISFIT
        pairs = ((_text(key), sieve(value)) for key, value in given.items())
        return {key: value for key, value in pairs if value is not MISFIT}

    return sift


def _sequence(sieve: Sieve) -> Sieve:
    def sift(given: Any) -> Any:
        if not isinstance(given, list):
            return MISFIT
        return [value for value in map(sieve, given) if value is not MISFIT]

    return sift


def _fixed(sieve: Sieve, length: int) -> Sieve:
    def sift(given: Any) -> Any:
        values = sieve(given)
        return values if values is not MISFIT and len(values) == len(given) == length else MISFIT

    return sift


def _text(given: Any) -> Any:
    # JSON can spell half a surrogate pair, which cannot be printed.
    return given.encode(errors="replace").decode() if isinstance(given, str) else MISFIT


def _truth(given: Any) -> Any:
    return given if isinstance(given, bool) else MISFIT


def _integer(given: Any) -> Any:
    return MISFIT if _number(given) is MISFIT else int(given)


def _number(given: Any) -> Any:
    return given if type(given) in (int, float) and abs(given) <= LARGEST_NUMBER else MISFIT
