"""The fleet as a live web page."""

from agent.fleet.dashboard.editing import Signer
from agent.fleet.dashboard.server import serve

__all__ = ["Signer", "serve"]
