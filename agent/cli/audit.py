"""`edge-agent audit record`, `fetch`, `cancel`, `count` and `report`"""

import asyncio
import contextlib
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent.cli import options
from agent.cli.options import option
from agent.errors import AgentError, SettingsError

if TYPE_CHECKING:
    from agent.fleet.audit.fetching import Fetcher
    from agent.fleet.audit.folder import Folder

commands = typer.Typer(
    help="Measure how accurate a line's counts are, against a person's.", no_args_is_help=True
)

Directory = Annotated[Path, typer.Argument(metavar="DIR", help="The audit's folder.")]
Key = Annotated[Path, option("FILE", "The secret key that signs the orders.")]
Wait = Annotated[bool, typer.Option(help="Stay, and fetch each clip as it comes.")]


@commands.command("record")
def _record(
    output: Annotated[Path, option("DIR", "The audit's folder.")],
    device: Annotated[str | None, option("ID", "The device that records.")] = None,
    source: Annotated[str | None, option("NAME", "Its camera, or a source of --config.")] = None,
    clips: Annotated[int, option("N", "How many clips.")] = 12,
    length: Annotated[float, option("SECONDS", "The length of each.")] = 60,
    over: Annotated[str, option("SPAN", "The time to spread them over, such as 8h.")] = "1d",
    key: options.Key = None,
    add: Annotated[bool, typer.Option("--add", help="Add clips to a finished audit.")] = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="Delete an audit that the source still has.")
    ] = False,
    wait: Wait = True,
    video: Annotated[Path | None, option("FILE", "Cut the clips from this video.")] = None,
    model: Annotated[str | None, option("MODEL", "The model that counts the video.")] = None,
    ignore_clock: options.IgnoreClock = False,
    broker: options.Broker = None,
    config: options.Config = None,
) -> None:
    """Record clips at random times, and fetch them. Run it again to go on."""
    from agent.fleet.audit.folder import Folder

    folder = Folder(output)
    if video and not (device or add):
        from agent.fleet.audit.offline import record_video

        record_video(folder, video, model, config, source, clips, length, _say)
        _say_next_step(folder)
        return
    if video or model or not (device and source and key):
        raise SettingsError("give either --device, --source and --key, or --video and --config")
    from agent.fleet.audit.fetching import begin
    from agent.fleet.devices import is_device_id

    if not is_device_id(device):
        raise SettingsError("--device: give one device's id")
    if (seconds := options.span_seconds(over)) is None:
        raise SettingsError("--over: give a span such as 30m, 8h or 7d")
    wanted = {"source": source, "clips": clips, "length": length, "over": seconds}
    begin(folder, device, add, replace, **wanted)
    _fetch(output, key, wait, ignore_clock, broker, config)


@commands.command("fetch")
def _fetch(
    directory: Directory,
    key: Key,
    wait: Wait = False,
    ignore_clock: options.IgnoreClock = False,
    broker: options.Broker = None,
    config: options.Config = None,
) -> None:
    """Fetch the clips that are ready. After the last one, the device deletes them."""
    fetcher = _fetcher(directory, key, ignore_clock, broker, config)
    later = f"the device goes on; run: edge-agent audit fetch {directory} --key {key}"
    try:
        is_complete = asyncio.run(fetcher.fetch(wait))
    except KeyboardInterrupt:
        raise AgentError(f"interrupted, but {later}") from None
    if is_complete:
        _say_next_step(fetcher.folder)
    else:
        _say(later)


@commands.command("cancel")
def _cancel(
    directory: Directory,
    key: Key,
    ignore_clock: options.IgnoreClock = False,
    broker: options.Broker = None,
    config: options.Config = None,
) -> None:
    """Stop an audit, and delete its clips from the device. Those that were fetched stay."""
    asyncio.run(_fetcher(directory, key, ignore_clock, broker, config).delete())


@commands.command("count")
def _count(
    directory: Directory,
    host: Annotated[
        str, option("ADDRESS", "Where to listen. Beyond loopback, with a token.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65_535, help="0 takes a free one.")
    ] = 8081,
) -> None:
    """Serve the page on which a person counts the clips, and print its address."""
    from agent.fleet.audit.counting import serve
    from agent.fleet.audit.folder import Folder

    async def run() -> None:
        async with serve(Folder(directory), host, port) as url:
            print(url, flush=True)
            await asyncio.Future()

    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(run())


@commands.command("report")
def _report(
    directory: Directory,
    html: Annotated[Path | None, option("FILE", "Also write a page for a customer.")] = None,
    model: Annotated[str | None, option("MODEL", "Replay the clips with this model.")] = None,
    config: Annotated[Path | None, option("FILE", "Replay the clips with these settings.")] = None,
    as_json: options.Json = False,
) -> None:
    """Compare the device's counts with the person's."""
    from agent.fleet.audit.folder import Folder, writing
    from agent.fleet.audit.proof import as_html
    from agent.fleet.audit.report import Report

    report = Report.read(folder := Folder(directory))
    if model or config:
        from agent.fleet.audit.offline import replay

        report = replay(folder, report, model, config, _say)
    if html:
        with writing(html):
            html.write_text(as_html(report), "utf-8")
    print(json.dumps(report.as_json()) if as_json else "\n".join(report.as_text()))


def _fetcher(
    directory: Path, key: Path, ignore_clock: bool, broker: str | None, config: Path | None
) -> "Fetcher":
    from agent.cli.orders import read_key
    from agent.config.load import load_settings
    from agent.fleet.audit.fetching import Fetcher
    from agent.fleet.audit.folder import Folder

    mqtt, signer = load_settings(config, {"mqtt.url": broker}).mqtt, read_key(key)
    assert signer
    return Fetcher(Folder(directory), mqtt, signer, _say, not ignore_clock)


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _say_next_step(folder: "Folder") -> None:
    count = len(folder.read().clips)
    clips = "1 clip; count it" if count == 1 else f"{count} clips; count them"
    print(f"{clips} with: edge-agent audit count {folder.path}")
