"""A device says so while it cannot keep a rule's hours."""

import asyncio

from agent.config.settings import Settings
from agent.supervisor.broker.connection import BrokerConnection
from agent.supervisor.broker.status import Status
from agent.supervisor.publishing import events
from agent.supervisor.publishing.outbox_sender import OutboxSender
from agent.system import clock


def test_the_warning_lasts_until_the_clock_is_set(tmp_path, monkeypatch):
    line = {"points": [[0, 0], [1, 1]], "active": "20:00-06:00"}
    settings = Settings(state_dir=tmp_path, sources={"cam": {"url": "0", "lines": {"gate": line}}})
    monkeypatch.setattr(events, "CLOCK_SECONDS", 0)
    monkeypatch.setattr(clock, "is_set", lambda: False)

    async def run():
        connection, said = BrokerConnection(settings.mqtt, "d1"), asyncio.Queue()
        status = Status(settings, connection)
        connection.retain = lambda topic, fields, again: said.put_nowait(fields["warnings"])
        sender = OutboxSender(settings, connection, status)
        job = asyncio.create_task(events.Events(settings, connection, status, sender).watch_clock())
        assert [warning["code"] for warning in await said.get()] == ["hours_ignored"]
        monkeypatch.setattr(clock, "is_set", lambda: True)
        assert await said.get() == []
        job.cancel()

    asyncio.run(run())
