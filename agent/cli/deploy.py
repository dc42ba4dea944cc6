"""`edge-agent deploy`"""

import asyncio
import math
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from agent.cli import options, pack
from agent.cli.keygen import existing_password
from agent.errors import AgentError, SettingsError


def deploy(
    model: Annotated[
        Path | None, typer.Argument(metavar="MODEL", help="A model directory, file or bundle.")
    ] = None,
    more: pack.MorePictures = None,
    device: options.Device = None,
    devices: options.Devices = None,
    group: options.Group = None,
    as_name: Annotated[
        str, typer.Option("--as", metavar="NAME", help="Which of the devices' `models` it is.")
    ] = "default",
    key: options.Key = None,
    broker: options.Broker = None,
    config: options.Config = None,
    url: Annotated[str | None, typer.Option("--url", help="Devices fetch it from here.")] = None,
    timeout: options.Timeout = 900,
    expires: options.Expires = None,
    min_fps: Annotated[float | None, options.option("N", "Roll back if it runs slower.")] = None,
    stages: options.Stages = None,
    max_failures: options.MaxFailures = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the plan only.")] = False,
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
    ignore_clock: options.IgnoreClock = False,
    as_json: options.Json = False,
) -> None:
    """Send a model to devices, and follow each to its verdict."""
    from agent.cli import deploy_output
    from agent.config.load import load_settings
    from agent.fleet.devices import is_device_id
    from agent.fleet.orders import run
    from agent.fleet.orders.bundles.packing import Recipe, prepare
    from agent.fleet.orders.request import Request
    from agent.signing.minisign import SecretKey
    from agent.signing.orders import MAX_FPS, check_url

    names = options.chosen_names(device, devices, group)
    staged = stages is not None or max_failures is not None
    mistakes = {
        "give the key that signs the orders, with --key": not (key or dry_run),
        "name a model, or give --revert or --reset": not (model or revert or reset),
        "--reset takes neither a model nor --revert": reset and (model or revert),
        "--from goes with --revert, and takes no model": (
            from_version is not None and (model or not revert)
        ),
        "--url, --stages and --max-failures are for installing a model, not for going back": (
            (revert or reset) and (url or staged)
        ),
        "--as takes a name, of letters, digits, - and _": not is_device_id(as_name),
        "--timeout must be 0 or more seconds": not 0 <= timeout < math.inf,
        f"--min-fps must be above 0, and at most {MAX_FPS}": (
            min_fps is not None and not 0 < min_fps <= MAX_FPS
        ),
    }
    if mistake := next((text for text, made in mistakes.items() if made), None):
        raise SettingsError(mistake)
    recipe = Recipe(version, pack.pictures(canary, more), reference, not (no_check or revert))
    url, lapse = options.parse("--url", check_url, url), options.read_expiry(expires)
    totals, most_failures = options.read_stages(stages, max_failures)
    job = run.Job(
        mqtt=load_settings(config, {"mqtt.url": broker}).mqtt,
        names=names,
        group=group,
        request=Request(
            "revert" if revert else "reset" if reset else "install",
            expires=lapse,
            min_fps=min_fps,
            compare=not no_compare or revert or reset,
            model=as_name,
        ),
        stages=totals,
        max_failures=most_failures,
        timeout=timeout,
        from_version=from_version,
        check_clock=not ignore_clock,
    )
    target = {
        "--device": ",".join(device or ()),
        "--devices": devices,
        "--group": group,
        "--as": job.request.is_named and as_name,
        "--key": key,
        "--config": config,
        "--broker": broker and job.mqtt.name(),  # with no login
    }
    target_flags = [word for flag, value in target.items() if value for word in (flag, str(value))]
    secret = SecretKey.read(key, lambda: existing_password(key)) if key and not dry_run else None
    with tempfile.TemporaryDirectory() as scratch:
        if model:
            release = prepare(model, recipe, Path(scratch))
            job = job.with_release(release, url)
            if secret and (url or output):
                file = model if release.archive == model and not output else release.save(output)
                if url and not no_check:
                    run.check_hosted(url, release, file)
        try:
            if secret:
                printer = deploy_output.Printer(as_json, target_flags)
                asyncio.run(run.carry_out(job, secret, printer))
            else:
                deploy_output.print_plan(asyncio.run(run.dry_run(job)), job, as_json)
        except KeyboardInterrupt:
            raise AgentError("interrupted; orders already sent stand. Run again to go on") from None
