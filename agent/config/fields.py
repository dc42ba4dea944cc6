"""The building blocks of the settings."""

import difflib
import re
from collections.abc import Iterable
from enum import Enum, auto
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from agent.config.textfiles import TextFileError, read_text

MAX_LISTED = 40
ON, OFF = ("true", "yes", "on"), ("false", "no", "off")
T = TypeVar("T")


class Trait(Enum):
    """What a field's annotation says about its setting.

    With none, a change to a device's setting restarts the daemon's parts and cannot come from afar.
    A change to a source's setting reopens that source, and may come from afar.
    """

    LIVE = auto()  # A change is applied while the daemon runs.
    SELECTS_MODELS = auto()  # After a change, the models that now serve say nothing about labels.
    ANALYSIS = auto()  # It says what is done with frames, so a change leaves the source open.
    REMOTE = auto()  # It may come from afar.
    LOCAL_FILE = auto()  # It names a file, so it never comes from afar, even if its group may.
    PER_DEVICE = auto()  # It differs between devices that do the same work.


class Section(BaseModel):
    """A group of settings. An unknown key is an error; an empty one takes its default."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        keys = cls.own_keys()
        for key in given:
            if key not in keys:
                raise ValueError(unknown("key", str(key), keys))
        return {key: value for key, value in given.items() if value is not None}

    @classmethod
    def or_off(cls, given: Any) -> "Section | Literal[False]":
        """Read a section that may also be written as `true`, for its defaults, or as `false`.

        Unlike a union of the two types, this gives errors that name the mistaken key alone.
        """
        text = str(given).lower()
        return False if text in OFF else cls.model_validate({} if text in ON else given)

    @classmethod
    def own_keys(cls) -> list[str]:
        return [field.alias or key for key, field in cls.model_fields.items()]

    @classmethod
    def keys_with(cls, trait: Trait) -> list[str]:
        return [key for key, field in cls.model_fields.items() if trait in field.metadata]

    @classmethod
    def all_keys(cls) -> set[str]:
        """Return the keys of this section and of all its subclasses."""
        return set(cls.own_keys()).union(*(kind.all_keys() for kind in cls.__subclasses__()))


class FileText(str):
    """Text from a settings file, which knows where its relative paths start."""

    __slots__ = ("folder",)
    folder: Path


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    choices = list(known)
    name = re.split(r"[:=]", name)[0]  # `password:secret`, with no space, is read as one key
    if nearest := _nearest(name.lower(), choices):
        return f"unknown {kind} `{name}`; did you mean `{nearest}`?"
    more = f" and {len(choices) - MAX_LISTED:,} more" if len(choices) > MAX_LISTED else ""
    return f"unknown {kind} `{name}`; known: {', '.join(choices[:MAX_LISTED]) or 'none'}{more}"


def _nearest(name: str, choices: list[str]) -> str | None:
    """Return a choice that is a typing mistake away, or a shorter or longer form of the name."""
    by_lower = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(name, by_lower, n=1, cutoff=0.75)
    near += [each for each in by_lower if sorted(each) == sorted(name)]
    if len(name) >= 4:
        near += [e for e in by_lower if len(e) >= 4 and (e.startswith(name) or name.startswith(e))]
    return by_lower[near[0]] if near else None


def locate(text: Any) -> Any:
    """Make a path absolute. Links are kept, since a link may be pointed elsewhere later."""
    if not isinstance(text, str | Path):
        return text
    folder = text.folder if isinstance(text, FileText) else Path.cwd()
    try:
        return folder / Path(text).expanduser()
    except RuntimeError:  # no such user's home
        return folder / text


def read_secret(file: Path) -> str:
    try:
        return read_text(file).strip("\n")
    except TextFileError as error:
        raise ValueError(f"password_file: {error}") from None


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _check_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise ValueError(f"`{name[:80]}` may hold only letters, digits, - and _, at most 64")
    return name


Name = Annotated[str, AfterValidator(_check_name)]  # safe in topics, paths and entity ids
Located = Annotated[Path, BeforeValidator(locate)]
LocalFile = Annotated[Located | None, Trait.LOCAL_FILE, Trait.PER_DEVICE]
Live = Annotated[T, Trait.LIVE, Trait.REMOTE]
SelectsModels = Annotated[T, Trait.SELECTS_MODELS]
Analysis = Annotated[T, Trait.ANALYSIS]
PerDevice = Annotated[T, Trait.PER_DEVICE]
Fraction = Annotated[float, Field(ge=0, le=1)]
Seconds = Annotated[float, Field(gt=0, le=86_400)]
# One text may stand for a list of one.
ONE_OR_MORE = BeforeValidator(_as_list, json_schema_input_type=list[str] | str)
Labels = Annotated[list[str], ONE_OR_MORE, Field(min_length=1, max_length=1000)]
