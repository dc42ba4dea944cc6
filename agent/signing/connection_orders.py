"""The signed order on `connection/desired`, which changes a device's broker, login or authority."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from agent.signing import orders


class ConnectionOrder(orders.Addressed):
    """Whatever it leaves out stays as it is."""

    MAX_BYTES: ClassVar[int] = 60_000

    action: Literal["set_connection"] = "set_connection"
    url: Annotated[str, Field(max_length=1000)] | None = None  # with no login
    username: Annotated[str, Field(min_length=1, max_length=256)] | None = None
    password: Annotated[str | None, Field(repr=False)] = None  # sealed
    ca: Annotated[str, Field(max_length=50_000)] | None = None  # PEM
    expires: orders.Expiry = None

    def password_context(self, present_broker: str) -> Any:
        """Return the address and the authority to which the password's seal is bound."""
        return [["mqtt", "password"], self.url or present_broker, self.ca]
