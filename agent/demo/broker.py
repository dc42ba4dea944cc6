"""An MQTT broker inside the demo's process, on loopback."""

import contextlib
import socket
import warnings
from collections.abc import AsyncIterator

from agent.errors import AgentError
from backends.library import how_to_install


@contextlib.asynccontextmanager
async def embedded_broker() -> AsyncIterator[str]:
    """Yield its URL. It speaks MQTT 3.1.1 only."""
    try:
        from amqtt.broker import Broker
    except ImportError:
        raise AgentError(f"the demo needs its broker; {how_to_install('demo')}") from None
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    login = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        broker = Broker(
            {"listeners": {"default": {"type": "tcp", "bind": address}}, "plugins": login}
        )
    await broker.start()
    try:
        yield f"mqtt://{address}"
    finally:
        await broker.shutdown()
