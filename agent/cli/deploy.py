"""`edge-agent deploy`"""

import asyncio
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from agent.cli import options, pack
from agent.cli.shared_flags import RolloutFlags, with_shared_flags
from agent.errors import SettingsError


@with_shared_flags
def deploy(
    model: Annotated[
        Path | None, typer.Argument(metavar="MODEL", help="A model directory, file or bundle.")
    ] = None,
    more: pack.MorePictures = None,
    as_name: Annotated[
        str, typer.Option("--as", metavar="NAME", help="Which of the devices' `models` it is.")
    ] = "default",
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help="Devices fetch it from here.")
    ] = None,
    min_fps: Annotated[float | None, options.option("N", "Roll back if it runs slower.")] = None,
    revert: Annotated[bool, typer.Option("--revert", help="Back to the previous model.")] = False,
    from_version: Annotated[
        str | None,
        typer.Option("--from", metavar="VERSION", help="The one to revert. Default: the newest."),
    ] = None,
    reset: Annotated[bool, typer.Option("--reset", help="Back to the settings' model.")] = False,
    version: pack.Version = None,
    canary: pack.Canary = None,
    reference: pack.Reference = None,
    output: pack.Output = None,
    no_check: pack.NoCheck = False,
    no_compare: Annotated[
        bool, typer.Option("--no-compare", help="Take it even if it misses what the old one finds.")
    ] = False,
    *,
    flags: RolloutFlags,
) -> None:
    """Send a model to devices, and follow each to its verdict."""
    from agent.cli import deploy_output, orders
    from agent.fleet.devices import is_device_id
    from agent.fleet.orders.bundles.packing import Recipe, prepare
    from agent.fleet.orders.kinds.model import ModelRequest
    from agent.signing.orders import MAX_FPS

    mistakes = {
        "name a model, or give --revert or --reset": not (model or revert or reset),
        "--reset takes neither a model nor --revert": reset and (model or revert),
        "--from goes with --revert, and takes no model": (
            from_version is not None and (model or not revert)
        ),
        "--url, --stages and --max-failures are for installing a model, not for going back": (
            (revert or reset) and (url or flags.is_staged)
        ),
        "--as takes a name, of letters, digits, - and _": not is_device_id(as_name),
        f"--min-fps must be above 0, and at most {MAX_FPS}": (
            min_fps is not None and not 0 < min_fps <= MAX_FPS
        ),
    }
    if mistake := next((text for text, made in mistakes.items() if made), None):
        raise SettingsError(mistake)
    recipe = Recipe(version, pack.pictures(canary, more), reference, not (no_check or revert))
    url = orders.read_url(url)
    request = ModelRequest(
        "revert" if revert else "reset" if reset else "install",
        model=as_name,
        expires=options.read_expiry(flags.expires),
        min_fps=min_fps,
        compare=not no_compare or revert or reset,
        from_version=from_version,
    )
    job = orders.make_job(request, flags)
    secret = None if flags.dry_run else orders.read_key(flags.key)
    with tempfile.TemporaryDirectory() as scratch:
        if model:
            release = prepare(model, recipe, Path(scratch))
            request.use(release, url)
            if secret and (url or output):
                file = model if release.archive == model and not output else release.save(output)
                if url and not no_check:
                    from agent.fleet.orders.bundles import url_check

                    advice = f"upload {file} there and run this again, or add --no-check"
                    asyncio.run(url_check.check(url, release.ref.size, release.ref.sha256, advice))
        if secret:
            named = ["--as", as_name] if request.is_named else []
            way_back = deploy_output.how_to_revert("deploy", request.bundle, flags, *named)
            orders.send(job, secret, flags.as_json, way_back)
        else:
            deploy_output.print_plan(orders.dry_run(job), request, flags)
