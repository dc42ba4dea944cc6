"""`edge-agent run`"""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from agent.cli import options
from agent.system import logs, memory
from agent.upgrades import launcher


def run(
    config: options.Config = None,
    model: Annotated[
        str | None, typer.Option(metavar="PATH", help="A model directory or file, or a name.")
    ] = None,
    source: Annotated[
        list[str] | None,
        typer.Option(metavar="URL", help="A camera, stream or file: cam0, cam1, and so on."),
    ] = None,
    broker: options.Broker = None,
    device_id: Annotated[str | None, typer.Option(metavar="ID", help="Names the topics.")] = None,
    state_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Holds models and unsent events.")
    ] = None,
    backend: options.Backend = None,
    trust_key: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Take updates that this key signed.")
    ] = None,
    home_assistant: Annotated[
        bool, typer.Option("--home-assistant", help="Announce the device to Home Assistant.")
    ] = False,
    rehearse: Annotated[Path | None, typer.Option(hidden=True)] = None,
) -> None:
    """Run the daemon."""
    from agent.supervisor.service import Service
    from agent.supervisor.worker.process import start_worker

    flags = {
        "model": model,
        "sources": {f"cam{number}": url for number, url in enumerate(source or ())} or None,
        "mqtt.url": broker,
        "device_id": device_id,
        "state_dir": state_dir,
        "backend": backend,
        "updates.trusted_keys": trust_key or None,
        "home_assistant.enabled": home_assistant or None,
    }

    async def serve() -> None:
        service = Service(config, flags, start_worker)
        if rehearse:
            from agent.supervisor.rehearsal import complaints

            print(json.dumps(list(complaints(service.daemon, rehearse))), flush=True)
        elif await service.run() == "restart":
            launcher.restart()
        sys.stderr.flush()
        os._exit(0)  # Python would wait for any thread that is stuck on a name lookup

    logs.as_json = not sys.stderr.isatty()
    memory.tune_allocator()
    asyncio.run(serve())
