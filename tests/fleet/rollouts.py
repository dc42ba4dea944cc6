"""Rollouts to `Boards`, by the path that `deploy` takes."""

from agent.config.broker import Mqtt
from agent.fleet.orders import run
from agent.fleet.orders.kinds.model import ModelRequest
from agent.fleet.orders.rollout import parse_stages
from agent.signing import orders
from agent.signing.minisign import SecretKey
from tests.fleet.boards import install_order


async def roll_out(broker, version, names, stages=None, timeout=60, request=None):
    bundle = orders.claimed(install_order("a", 1, version)).bundle
    request, stages = request or ModelRequest("install", bundle), stages and parse_stages(stages)
    mqtt = Mqtt(url=broker.url)
    job = run.Job(request, mqtt, list(names), stages=stages, timeout=timeout, check_clock=False)
    return await run.carry_out(job, SecretKey.generate(), lambda *_: None)
