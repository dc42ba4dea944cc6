"""The shape of every payload: the one definition, for devices and fleet tools alike.

They use the TypedDict of `typing_extensions`, which pydantic needs before Python 3.12.
"""

# ruff: noqa: F403
from agent.protocol.messages.commands import *
from agent.protocol.messages.envelope import *
from agent.protocol.messages.events import *
from agent.protocol.messages.orders import *
from agent.protocol.messages.results import *
from agent.protocol.messages.rollouts import *
from agent.protocol.messages.status import *
from agent.protocol.messages.telemetry import *
