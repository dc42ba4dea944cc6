"""Pictures that travel with a model, and what it must find in them before it may serve."""

from agent.vision.checks.known_answers.checking import MismatchError, verify

__all__ = ["MismatchError", "verify"]
