"""`edge-agent sample`"""

import asyncio
import sys
from pathlib import Path
from typing import Annotated

import typer

from agent.cli import options
from agent.cli.terminal import printable
from agent.errors import AgentError, SettingsError

MAX_COUNT = 10_000


def sample(
    device: Annotated[str, typer.Option(metavar="ID", help="The device to ask.")],
    output: Annotated[Path, typer.Option(metavar="DIR", help="The folder to fill, or to resume.")],
    source: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which camera, if it has several.")
    ] = None,
    count: Annotated[
        int,
        typer.Option(metavar="N", min=1, max=MAX_COUNT, help="How many pictures to end up with."),
    ] = 100,
    over: Annotated[
        str, typer.Option(metavar="SPAN", help="Spread them over this long: 90s, 10m, 2h, 1d.")
    ] = "10m",
    uncertain: Annotated[
        bool, typer.Option("--uncertain", help="Prefer frames on which the model hesitated.")
    ] = False,
    broker: options.Broker = None,
    config: options.Config = None,
) -> None:
    """Gather pictures from a device's camera, with its model's labels."""
    from agent.config.load import load_settings
    from agent.fleet.devices import named_devices
    from agent.fleet.sample.gather import Plan, gather

    if (seconds := options.span_seconds(over)) is None:
        raise SettingsError(f"--over takes a span such as 90s, 10m, 2h or 1d, not {over!r}")
    if named_devices([device], None) != [device]:
        raise SettingsError("--device takes one id; run the command once for each camera")
    mqtt = load_settings(config, {"mqtt.url": broker}).mqtt
    plan = Plan(count, seconds, uncertain)
    got, obstacle = asyncio.run(gather(mqtt, device, source, plan, output, _say))
    if not got:
        raise AgentError(f"{device} gave no pictures: {printable(obstacle)}")
    print(f"{output} holds {got} model-labelled pictures from this camera.")
    if got < count:
        print(f"That is fewer than {count}: {printable(obstacle)}. Run this again to add more.")


def _say(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)
