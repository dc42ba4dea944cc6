"""What every command that sends orders does with its flags."""

import asyncio
import sys
from collections.abc import Coroutine
from pathlib import Path
from typing import Any, TypeVar

from agent.cli import options
from agent.cli.keygen import existing_password
from agent.cli.order_output import ProgressPrinter, print_outcomes
from agent.cli.shared_flags import OrderFlags, RolloutFlags
from agent.config.urls import Url
from agent.errors import AgentError, SettingsError
from agent.fleet.orders import run
from agent.fleet.orders.request import Request
from agent.fleet.orders.rollout import Share, parse_stages
from agent.signing.minisign import SecretKey
from agent.signing.orders import check_url

T = TypeVar("T")


def make_job(request: Request, flags: OrderFlags) -> run.Job:
    totals = limit = None
    if isinstance(flags, RolloutFlags) and flags.is_staged:
        stages = "100%" if flags.stages is None else flags.stages
        totals = options.parse("--stages", parse_stages, stages)
        limit = options.parse("--max-failures", Share.parse, flags.max_failures)
    target = flags.mqtt, flags.names, flags.scope
    return run.Job(request, *target, totals, limit, flags.timeout, not flags.ignore_clock)


def read_url(text: str | None) -> str | None:
    """Refuse a URL with a login. It cannot be sealed, as a spare board must use it too."""
    url = options.parse("--url", lambda given: Url.parse(check_url(given)), text)
    if url and (url.username or url.password):
        raise SettingsError(
            "--url: everyone on the broker could read that login; "
            "give a URL that opens this file alone, or leave --url out"
        )
    return text


def read_key(file: Path | None) -> SecretKey | None:
    return SecretKey.read(file, lambda: existing_password(file)) if file else None


def dry_run(job: run.Job) -> run.DryRun:
    return _run(run.dry_run(job))


def send(job: run.Job, key: SecretKey, as_json: bool, if_not_taken_back: str = "") -> None:
    """Raises AgentError, after the verdicts are printed, unless it succeeded."""
    result = _run(run.carry_out(job, key, ProgressPrinter()))
    print_outcomes(result.outcomes, result.sites, as_json)
    if result.not_taken_back and if_not_taken_back:
        print(f"{len(result.not_taken_back):,} {if_not_taken_back}", file=sys.stderr)
    if result.failure:
        raise AgentError(result.failure)


def _run(work: Coroutine[Any, Any, T]) -> T:
    try:
        return asyncio.run(work)
    except KeyboardInterrupt:
        raise AgentError("interrupted; orders already sent stand. Run again to go on") from None
