"""Reads what devices send, which may come from a later release, or be junk."""

import contextlib
import functools
import json
from datetime import datetime
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, cast, get_args, get_origin

from pydantic import AfterValidator, Field, OnErrorOmit, StrictBool, TypeAdapter, ValidationError
from typing_extensions import TypedDict, get_type_hints, is_typeddict

from agent.protocol import messages

T = TypeVar("T")

LARGEST_NUMBER = 2**53  # JavaScript holds no larger one exactly.
Number = Annotated[
    float, Field(strict=True, allow_inf_nan=False, ge=-LARGEST_NUMBER, le=LARGEST_NUMBER)
]
WholeNumber = Annotated[Number, Field(multiple_of=1), AfterValidator(int)]
SCALARS: dict[Any, Any] = {float: Number, int: WholeNumber, bool: StrictBool}


def read(shape: type[T], payload: bytes) -> T | None:
    """Return the parts of a JSON object that fit a message's shape, or None if it is no object.

    Whatever is unknown or of the wrong type is left out, so one odd field hides no other. A
    required field that is absent is given empty, but a number is never made up: use `get`. Where
    the shape lists the words that a field may hold, any word passes.
    """
    if len(payload) > messages.MAX_BYTES:
        return None
    validator = _validator(cast(Any, shape))
    with contextlib.suppress(ValidationError):
        return cast(T, validator.validate_json(payload))
    # JSON can spell half a surrogate pair, which pydantic refuses and nothing can print.
    with contextlib.suppress(ValueError, RecursionError):
        mended = json.dumps(json.loads(payload), ensure_ascii=False).encode(errors="replace")
        return cast(T, validator.validate_json(mended))
    return None


def seconds_of(ts: str | None) -> float:
    """Return the seconds since 1970, or 0 if the text is not a time."""
    try:
        return datetime.fromisoformat((ts or "").replace("Z", "+00:00")).timestamp()
    except (ValueError, OverflowError):
        return 0


@functools.cache
def _validator(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(_lenient(shape))


def _lenient(hint: Any) -> Any:
    """Return a type like this one, which drops each part that does not fit and keeps the rest."""
    origin: Any = get_origin(hint)
    parts = get_args(hint)
    if is_typeddict(hint):
        fields = {name: _omittable(each) for name, each in get_type_hints(hint).items()}
        record = cast(Any, TypedDict)(hint.__name__, fields, total=False)
        return Annotated[record, AfterValidator(functools.partial(_filled_in, hint))]
    if origin is Literal:
        return str
    if origin in (list, dict):
        return origin[(*map(_lenient, parts[:-1]), _omittable(parts[-1]))]
    if origin in (tuple, Union, UnionType):
        return (tuple if origin is tuple else cast(Any, Union))[tuple(map(_lenient, parts))]
    return SCALARS.get(hint, hint)


def _omittable(hint: Any) -> Any:
    return cast(Any, OnErrorOmit)[_lenient(hint)]


def _filled_in(shape: Any, record: dict[str, Any]) -> dict[str, Any]:
    """Give an empty value to each required field that is absent, where its type has one."""
    for name in shape.__required_keys__ - record.keys():
        hint = shape.__annotations__[name]
        kind = get_origin(hint) or hint
        if NoneType in get_args(hint) and kind in (Union, UnionType):
            record[name] = None
        elif is_typeddict(hint):
            record[name] = _filled_in(hint, {})
        elif kind in (str, Literal):
            record[name] = ""
        elif kind in (list, dict):
            record[name] = kind()
    return record
