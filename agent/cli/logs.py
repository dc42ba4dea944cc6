"""`edge-agent logs`"""

import asyncio
import contextlib
import json
from datetime import datetime, timedelta, timezone
from typing import TYPE_CHECKING, Annotated

import typer

from agent.cli import options
from agent.errors import SettingsError

if TYPE_CHECKING:
    from agent.fleet.logs import Line

MAX_TEXT = 10_000


def logs(
    device: Annotated[str, options.option("ID", "The device.")],
    since: Annotated[
        str | None, options.option("WHEN", "Such as 10m, 1h or 2030-01-31T18:00Z.")
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Wait for more lines.")] = False,
    broker: options.Broker = None,
    config: options.Config = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")] = False,
) -> None:
    """Print a device's recent log."""
    from agent.config.load import load_settings
    from agent.fleet.devices import is_device_id
    from agent.fleet.logs import read

    if not is_device_id(device):
        raise SettingsError(f"--device: {device[:80]!r} is not one device's id")
    start = options.span_or_time(since) if since else None
    if since is not None and start is None:
        raise SettingsError(
            "--since: give a span such as 10m or 1h, or a time as 2030-01-31T18:00Z"
        )
    first = datetime.now(timezone.utc) - start if isinstance(start, timedelta) else start
    mqtt = load_settings(config, {"mqtt.url": broker}).mqtt

    async def show() -> None:
        async with contextlib.aclosing(read(mqtt, device, first, follow)) as lines:
            async for line in lines:
                print(json.dumps(line) if as_json else _text(line), flush=True)

    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(show())


def _text(line: "Line") -> str:
    from agent.fleet.table import plain

    fields = {key: value for key, value in line.items() if key not in ("run", "line")}
    when, level, event = (str(fields.pop(key, "")) for key in ("timestamp", "level", "event"))
    mark = "(earlier run) " if fields.pop("earlier_run", False) else ""
    traceback = str(fields.pop("exception", "")).splitlines()
    details = "".join(f"  {key}={value}" for key, value in fields.items() if value is not None)
    rows = [f"{when[:19]}Z {level:7} {mark}{event}{details}", *(f"    {row}" for row in traceback)]
    return "\n".join(plain(row, MAX_TEXT) for row in rows)
