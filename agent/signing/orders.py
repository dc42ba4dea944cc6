"""Signing and verifying orders of every kind, and the orders that install a bundle."""

import contextlib
import functools
import hashlib
import json
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from agent.config.fields import Name
from agent.config.urls import AmbiguousUrlError, Url
from agent.errors import AgentError
from agent.signing import minisign
from agent.signing.minisign import PublicKey, SecretKey

MAX_PAYLOAD_BYTES = 16_000
SIGNATURE_BYTES = 1000  # The signature and the JSON around an order take no more than this.
MAX_BUNDLE_BYTES = 2_000_000_000
MAX_SERIAL = 2**53 - 1  # what every JSON reader keeps exact
MAX_FPS = 100_000
MAX_TITLE = 100  # characters of a name or a version
MAX_URL = 4_000  # presigned ones are long

Action = Literal["install", "revert", "reset"]


class OrderError(AgentError):
    def __init__(self, reason: str, serial: int | None = None) -> None:
        super().__init__(reason)
        self.serial = serial  # as claimed: it may be forged


def check_title(text: str) -> str:
    if not 0 < len(text) <= MAX_TITLE or not text.isprintable():
        raise ValueError(f"must be 1 to {MAX_TITLE} printable characters")
    return text


def check_url(text: str) -> str:
    if len(text) > MAX_URL or not text.isprintable():
        raise ValueError(f"must be at most {MAX_URL} printable characters")
    # An ambiguous URL is refused when it is fetched, so that a stored order stays readable.
    with contextlib.suppress(AmbiguousUrlError):
        Url.parse(text)
    if not text.lower().startswith(("http://", "https://")):
        raise ValueError("must start with http:// or https://")
    return text


Title = Annotated[str, AfterValidator(check_title)]
Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Expiry = AwareDatetime | None


class Part(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, strict=True, allow_inf_nan=False, hide_input_in_errors=True
    )


class BundleRef(Part):
    name: Title
    version: Title
    size: Annotated[int, Field(ge=0, le=MAX_BUNDLE_BYTES)]  # 0 if unknown, in a `revert`
    sha256: Digest
    url: Annotated[str, AfterValidator(check_url)] | None = Field(default=None, repr=False)


class Addressed(Part):
    MAX_BYTES: ClassVar[int] = MAX_PAYLOAD_BYTES  # when it is signed

    schema_: Literal[1] = Field(default=1, alias="schema")  # pydantic has taken the plain name
    prefix: Annotated[str, Field(pattern=r"^[A-Za-z0-9_./-]{1,64}$")]
    device: Name
    serial: Annotated[int, Field(ge=0, le=MAX_SERIAL)]  # the signer's time, in milliseconds

    def asks_the_same_as(self, other: "Addressed") -> bool:
        timing = {"serial", "expires"}
        return self.model_dump(exclude=timing) == other.model_dump(exclude=timing)


OrderT = TypeVar("OrderT", bound=Addressed)


class BundleOrder(Addressed):
    action: Action
    bundle: BundleRef | None = None  # the one to install, or for `revert` the one to leave
    expires: Expiry = None

    @model_validator(mode="after")
    def _check_bundle(self) -> "BundleOrder":
        if self.bundle is None and self.action != "reset":
            raise ValueError(f"`{self.action}` needs a `bundle`")
        if self.action == "install" and self.bundle and not self.bundle.size:
            raise ValueError("`install` needs the bundle's size")
        return self


class Order(BundleOrder):
    model: Name | None = None  # absent for the default one
    min_fps: Annotated[float, Field(gt=0, le=MAX_FPS)] | None = None
    compare: Literal[False] | None = None  # It is absent unless the comparison is turned off.


class AgentOrder(BundleOrder):
    software: Literal["edge-agent"]  # No order for a model can thus be replayed as an upgrade.


def sign(order: Addressed, key: SecretKey, **beside: Any) -> bytes:
    """Any further fields stand beside the order, and are not signed."""
    text = order.model_dump_json(by_alias=True, exclude_none=True)
    comment = f"edge-agent order {order.serial} for {order.prefix}/{order.device}"
    signature = minisign.sign(text.encode(), key, comment)
    return json.dumps({"order": text, "signature": signature, **beside}).encode()


def with_signature(payload: bytes, signature: str) -> bytes:
    return json.dumps(_fields(payload) | {"signature": signature}).encode()


def with_previous(payload: bytes, others: Iterable[bytes]) -> bytes:
    """Put other signed orders beside this one, in place of any that it has."""
    fields = {key: value for key, value in _fields(payload).items() if key != "previous"}
    links = [{key: _fields(each).get(key) for key in ("order", "signature")} for each in others]
    return json.dumps(fields | {"previous": links} if links else fields).encode()


def previous(payload: bytes) -> list[bytes]:
    """Return the orders that stand beside this one. Each has to be verified on its own."""
    links = _fields(payload).get("previous")
    return [json.dumps(link).encode() for link in links] if isinstance(links, list) else []


@functools.lru_cache(maxsize=2)
def digest(payload: bytes) -> str:
    """Hash only the signed text, since anyone can change the JSON around it."""
    return hashlib.sha256(
        str(_fields(payload).get("order")).encode(errors="surrogatepass")
    ).hexdigest()


def verify(payload: bytes, keys: Sequence[PublicKey]) -> tuple[Order, str]:
    return verify_as(Order, payload, keys)


def verify_as(kind: type[OrderT], payload: bytes, keys: Sequence[PublicKey]) -> tuple[OrderT, str]:
    """Return the order and its signer's id. Its address, expiry and serial are not checked."""
    text, signature = split(payload, kind)
    try:
        if not signature:
            raise OrderError("the order has no signature; send it with `edge-agent deploy --key`")
        key = minisign.verify(text, signature, keys)
        return _parse(kind, text), key.id
    except AgentError as error:
        serial = _fields(text).get("serial")
        sound = type(serial) is int and 0 <= serial <= MAX_SERIAL
        raise OrderError(str(error), serial if sound else None) from None


def claimed(payload: bytes) -> Order:
    return claimed_as(Order, payload)


def claimed_as(kind: type[OrderT], payload: bytes) -> OrderT:
    """Read an order without checking its signature. A device must have verified it before."""
    return _parse(kind, split(payload, kind)[0])


def split(payload: bytes, kind: type[Addressed]) -> tuple[bytes, str]:
    """Return the signed text and its signature."""
    if len(payload) > kind.MAX_BYTES:
        raise OrderError(f"the order is over the limit of {kind.MAX_BYTES:,} bytes")
    fields = _fields(payload)
    text, signature = fields.get("order"), fields.get("signature") or ""
    if not (isinstance(text, str) and isinstance(signature, str)):
        raise OrderError("this is no signed order; expected JSON with the texts order, signature")
    return text.encode(errors="surrogatepass"), signature


def _parse(kind: type[OrderT], text: bytes) -> OrderT:
    try:
        return kind.model_validate_json(text)
    except ValidationError as error:
        mistake = error.errors()[0]
    key = repr(".".join(map(str, mistake["loc"]))[:64])[1:-1] or "text"
    if key == "schema" or mistake["type"] == "extra_forbidden":
        raise OrderError(f"the order's `{key}` is unknown to this edge-agent; upgrade the device")
    problem = mistake["msg"].removeprefix("Value error, ").removeprefix("Input ")
    raise OrderError(f"the order's `{key}` is wrong: {problem}")


def _fields(text: bytes) -> dict[str, Any]:
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return fields if isinstance(fields, dict) else {}
