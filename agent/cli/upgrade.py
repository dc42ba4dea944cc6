"""`edge-agent upgrade`"""

import asyncio
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from agent.cli import options
from agent.cli.shared_flags import RolloutFlags, with_shared_flags
from agent.errors import SettingsError


@with_shared_flags
def upgrade(
    wheels: Annotated[
        list[Path] | None,
        typer.Argument(metavar="WHEEL...", help="edge-agent's wheel, and any that boards lack."),
    ] = None,
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help="Devices fetch it from here.")
    ] = None,
    output: Annotated[
        Path | None, options.option("FILE", "Write the file that --url must serve.")
    ] = None,
    revert: Annotated[bool, typer.Option("--revert", help="Back to the previous release.")] = False,
    from_version: Annotated[
        str | None,
        typer.Option("--from", metavar="VERSION", help="The one to revert. Default: the newest."),
    ] = None,
    reset: Annotated[bool, typer.Option("--reset", help="Back to the installed release.")] = False,
    no_check: Annotated[bool, typer.Option("--no-check", help="Do not try the URL here.")] = False,
    *,
    flags: RolloutFlags,
) -> None:
    """Send a release of edge-agent to devices, and follow each to its verdict."""
    from agent.cli import deploy_output, orders
    from agent.fleet.orders.kinds.agent import AgentRequest

    mistakes = {
        "give either wheels, --revert or --reset": bool(wheels) + revert + reset != 1,
        "--from goes with --revert": from_version is not None and not revert,
        "--url, --output, --stages and --max-failures are for wheels, not for going back": (
            not wheels and (url or output or flags.is_staged)
        ),
    }
    if mistake := next((text for text, made in mistakes.items() if made), None):
        raise SettingsError(mistake)
    url = orders.read_url(url)
    request = AgentRequest(
        "revert" if revert else "reset" if reset else "install",
        expires=options.read_expiry(flags.expires),
        from_version=from_version,
    )
    job = orders.make_job(request, flags)
    secret = None if flags.dry_run else orders.read_key(flags.key)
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
            way_back = deploy_output.how_to_revert("upgrade", request.bundle, flags)
            orders.send(job, secret, flags.as_json, way_back)
        else:
            deploy_output.print_plan(orders.dry_run(job), request, flags)
