"""Failures that a user can act on. Their text is shown as it is, with no traceback."""


class AgentError(Exception):
    exit_code = 1


class SettingsError(AgentError):
    exit_code = 2


class ModelError(AgentError):
    """A model's files cannot be used."""


class BlindModelError(ModelError):
    """A new model does not find what the serving one was sure of."""


class UnsettledError(ModelError):
    """A fact that could change a model's results is neither stated nor shown."""


class UnsuitedError(ModelError):
    """A model lacks a label or a task that the settings require."""


class SourceError(AgentError):
    """A camera, stream or file gives no frames. The text holds no password."""


def system_error(error: BaseException) -> OSError | None:
    """Return the operating system's or TLS's error that caused a library's own, if any."""
    cause = error.__cause__ or error.__context__
    if isinstance(error, OSError) and error.errno:
        return error
    return system_error(cause) if cause else None
