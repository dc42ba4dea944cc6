"""`edge-agent dashboard`"""

import asyncio
import contextlib
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from agent.cli import options
from agent.cli.fleet import Devices
from agent.cli.keygen import existing_password
from agent.errors import SettingsError


def dashboard(
    broker: options.Broker = None,
    config: options.Config = None,
    devices: Devices = None,
    site: Annotated[str | None, typer.Option(metavar="NAME", help="Only this site.")] = None,
    db: options.Db = None,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Where to listen. Beyond loopback, with a token.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65_535, help="0 takes a free one.")
    ] = 8080,
    token_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Holds the token. Else one is made where needed."),
    ] = None,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A DNS name that the page is reached by. Repeatable."),
    ] = None,
    key: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A secret key, to apply edited rules from the page."),
    ] = None,
    trust_key: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Also build on settings that this key signed."),
    ] = None,
) -> None:
    """Serve the fleet as a live web page, and print its address. With no key, it is read-only."""
    from agent.config.fields import read_secret
    from agent.config.load import load_settings
    from agent.fleet import seen
    from agent.fleet.dashboard import Signer, serve
    from agent.fleet.devices import read_device_list
    from agent.fleet.report.database import Database
    from agent.signing.minisign import PublicKey, SecretKey

    mqtt = load_settings(config, {"mqtt.url": broker}).mqtt
    names = read_device_list(devices) if devices else None
    scope, database = options.scope(None, site), Database(db) if db else None
    try:
        token = read_secret(token_file).strip() if token_file else None
    except ValueError as error:
        raise SettingsError(str(error)) from None
    signer = None
    if key:
        secret = SecretKey.read(key, lambda: existing_password(key))
        signer = Signer(secret, [PublicKey.read(file) for file in trust_key or ()])
    flags = ["--config", str(config)] if config else []
    flags += ["--broker", mqtt.name()] if broker or not config else []
    flags += ["--key", str(key)] if key else []
    flags += [word for file in trust_key or () for word in ("--trust-key", str(file))]

    async def run() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            with contextlib.suppress(NotImplementedError):  # on Windows
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
        page = serve(
            mqtt,
            host,
            port,
            devices=names,
            scope=scope,
            database=database,
            token=token,
            allowed_hosts=allow_host or (),
            signer=signer,
            flags=flags,
            seen_file=seen.file_for(mqtt),
        )
        async with page as url:
            print(url, flush=True)
            if token:
                print("Add ?token=… to the address once in each browser.", file=sys.stderr)
            if signer:
                print("Whoever has this whole address can change devices' rules.", file=sys.stderr)
            await stop.wait()

    asyncio.run(run())
