"""`edge-agent upgrade`"""

import asyncio
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from agent.cli import options
from agent.errors import SettingsError


def upgrade(
    wheels: Annotated[
        list[Path] | None,
        typer.Argument(metavar="WHEEL...", help="edge-agent's wheel, and any that boards lack."),
    ] = None,
    device: options.Device = None,
    devices: options.Devices = None,
    group: options.Group = None,
    site: options.Site = None,
    key: options.Key = None,
    broker: options.Broker = None,
    config: options.Config = None,
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help="Devices fetch it from here.")
    ] = None,
    output: Annotated[
        Path | None, options.option("FILE", "Write the file that --url must serve.")
    ] = None,
    timeout: options.Timeout = 900,
    expires: options.Expires = None,
    stages: options.Stages = None,
    max_failures: options.MaxFailures = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the plan only.")] = False,
    revert: Annotated[bool, typer.Option("--revert", help="Back to the previous release.")] = False,
    from_version: Annotated[
        str | None,
        typer.Option("--from", metavar="VERSION", help="The one to revert. Default: the newest."),
    ] = None,
    reset: Annotated[bool, typer.Option("--reset", help="Back to the installed release.")] = False,
    no_check: Annotated[bool, typer.Option("--no-check", help="Do not try the URL here.")] = False,
    ignore_clock: options.IgnoreClock = False,
    as_json: options.Json = False,
) -> None:
    """Send a release of edge-agent to devices, and follow each to its verdict."""
    from agent.cli import deploy_output, orders
    from agent.fleet.orders.kinds.agent import AgentRequest

    names, scope = options.chosen(device, devices, group, site)
    staged = stages is not None or max_failures is not None
    orders.check_flags(key, dry_run, timeout)
    mistakes = {
        "give either wheels, --revert or --reset": bool(wheels) + revert + reset != 1,
        "--from goes with --revert": from_version is not None and not revert,
        "--url, --output, --stages and --max-failures are for wheels, not for going back": (
            not wheels and (url or output or staged)
        ),
    }
    if mistake := next((text for text, made in mistakes.items() if made), None):
        raise SettingsError(mistake)
    url = orders.read_url(url)
    request = AgentRequest(
        "revert" if revert else "reset" if reset else "install",
        expires=options.read_expiry(expires),
        from_version=from_version,
    )
    job = orders.make_job(
        request, config, broker, names, scope, stages, max_failures, timeout, ignore_clock
    )
    target = {
        "--device": ",".join(device or ()),
        "--devices": devices,
        "--group": group,
        "--site": site,
        "--key": key,
        "--config": config,
        "--broker": broker and job.mqtt.name(),  # with no login
    }
    secret = None if dry_run else orders.read_key(key)
    with tempfile.TemporaryDirectory() as scratch:
        if wheels:
            release = request.pack(wheels, Path(scratch), url)
            if output:
                release.save(output)
            if secret and url and not no_check:
                from agent.fleet.orders.bundles import url_check

                file = output or (
                    wheels[0] if len(wheels) == 1 else "the file that --output writes"
                )
                advice = f"upload {file} there and run this again, or add --no-check"
                asyncio.run(url_check.check(url, release.ref.size, release.ref.sha256, advice))
        if secret:
            way_back = deploy_output.how_to_revert("upgrade", request.bundle, target)
            orders.send(job, secret, as_json, way_back)
        else:
            deploy_output.print_plan(orders.dry_run(job), request, staged, as_json)
