"""Reading what devices send, which may come from a later release, or be junk."""

import contextlib
import functools
import json
from datetime import datetime
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter
from pydantic_core import SchemaValidator, ValidationError, core_schema

from agent.protocol import messages

T = TypeVar("T")

LARGEST_NUMBER = 2**53  # what JavaScript holds exactly
NUMBER = core_schema.float_schema(
    strict=True, allow_inf_nan=False, ge=-LARGEST_NUMBER, le=LARGEST_NUMBER
)
# By pydantic's name for a type: what is taken for it, and what stands in when it is missing.
SCALARS = {
    "float": NUMBER,
    "int": core_schema.chain_schema([NUMBER, core_schema.int_schema()]),
    "bool": core_schema.bool_schema(strict=True),
    "literal": core_schema.str_schema(),
}
EMPTY: dict[str, Any] = {
    "nullable": None,
    "str": "",
    "list": [],
    "dict": {},
    "typed-dict": {},
    "definition-ref": {},
}


def read(shape: type[T], payload: bytes) -> T | None:
    """The parts of a JSON object that fit the shape of a message; None if it is no object.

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
    """Since 1970. 0 if it is no time."""
    try:
        return datetime.fromisoformat((ts or "").replace("Z", "+00:00")).timestamp()
    except (ValueError, OverflowError):
        return 0


@functools.cache
def _validator(shape: Any) -> SchemaValidator:
    return SchemaValidator(_lenient(TypeAdapter(shape).core_schema))


def _lenient(schema: Any) -> Any:
    """Pydantic's schema, changed to drop each part that does not fit rather than the whole."""
    if isinstance(schema, list):
        return [_lenient(part) for part in schema]
    if schema["type"] in SCALARS:
        return SCALARS[schema["type"]]
    inner = ("definitions", "schema", "items_schema", "keys_schema", "values_schema")
    schema = schema | {key: _lenient(schema[key]) for key in inner if key in schema}
    if key := {"list": "items_schema", "dict": "values_schema"}.get(schema["type"]):
        schema[key] = core_schema.with_default_schema(schema[key], on_error="omit")
    elif schema["type"] == "typed-dict":
        schema["fields"] = {name: _field(field) for name, field in schema["fields"].items()}
    return schema


def _field(field: core_schema.TypedDictField) -> core_schema.TypedDictField:
    schema = _lenient(field["schema"])
    if field["required"] and schema["type"] in EMPTY:
        # Validating the empty record fills in its own required fields.
        schema = core_schema.with_default_schema(
            schema, default=EMPTY[schema["type"]], validate_default=True, on_error="default"
        )
    else:
        schema = core_schema.with_default_schema(schema, on_error="omit")
    return core_schema.typed_dict_field(schema, required=False)
