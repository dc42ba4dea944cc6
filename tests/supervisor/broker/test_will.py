"""A device that only renews its will never shows as offline."""

import asyncio
import signal

from agent.config.broker import Mqtt
from agent.supervisor.broker.connection import BrokerConnection
from agent.system.tasks import first_of

STALL_SECONDS = 0.2


def test_the_old_will_is_not_sent_by_a_broker_that_is_behind(broker):
    heard = broker.listen("edge/d1/#")

    async def renew(connection):
        connection.retain(connection.topics("first"), {})
        await asyncio.to_thread(heard.wait, "edge/d1/first")
        broker.process.send_signal(signal.SIGSTOP)
        try:
            for number in range(20):
                connection.retain(connection.topics("counts", str(number)), {})
            await asyncio.sleep(STALL_SECONDS)
            connection.new_boot()
            await asyncio.sleep(STALL_SECONDS)
        finally:
            broker.process.send_signal(signal.SIGCONT)
        await asyncio.to_thread(heard.wait, "edge/d1/first", lambda m: m["boot"] == connection.boot)
        assert heard.messages("edge/d1/status") == []

    async def run():
        connection = BrokerConnection(Mqtt(url=broker.url), "d1", 500)
        await first_of(connection.run(lambda: {"state": "offline"}), renew(connection))

    asyncio.run(run())


def test_a_device_that_stops_between_two_connections_shows_as_offline(broker):
    heard = broker.listen("edge/d1/status")

    async def renew(connection):
        await connection.changed.until(lambda: connection.client)
        connection.renew_will()
        while connection.client:
            await asyncio.sleep(0.01)

    async def run():
        connection = BrokerConnection(Mqtt(url=broker.url), "d1", 500)
        await first_of(connection.run(lambda: {"state": "offline"}), renew(connection))

    asyncio.run(run())
    assert heard.wait("edge/d1/status", timeout=10)["state"] == "offline"
