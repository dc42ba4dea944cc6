"""`edge-agent bench`"""

import json
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent.cli import options
from agent.system import memory
from backends.library import chatter_to_stderr

if TYPE_CHECKING:
    from agent.workbench.benchmark import Timing

ADVICE = {
    "source": "reading and decoding frames; try a smaller stream, or a lower rate in the camera",
    "prepare": "scaling frames for the model; try a smaller stream",
    "infer": "inference; try a smaller model or input size, or an accelerator",
    "decode": "decoding the model's output; try a higher `conf`, or fewer `classes`",
    "merge": "merging the tiles; try a higher `conf`, or fewer `classes`",
    "classify": "the second stage; try a smaller classifier, or a longer `interval`",
    "track": "tracking; try a higher `conf`, or fewer `classes`",
    "render": "writing results; try `publish: changes`",
}


def bench(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A model directory or file.")],
    source: Annotated[
        str | None, typer.Argument(metavar="SOURCE", help="Default: a generated video.")
    ] = None,
    seconds: Annotated[
        float, typer.Option(metavar="N", min=0.1, max=86_400, help="How long to run.")
    ] = 10,
    backend: options.Backend = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Measure the time of each stage, and the memory, on this board."""
    from agent.config.load import load_settings
    from agent.workbench.benchmark import measure
    from agent.workbench.capacity import estimate
    from agent.workbench.offline import choose_sources, loaded_for

    memory.tune_allocator()
    settings = load_settings(config, {"model": model, "backend": backend})
    with tempfile.TemporaryDirectory() as scratch, chatter_to_stderr():
        # What tiles and a second stage cost depends on the frames, so made-up ones will not do.
        first = [name for name, each in settings.sources.items() if each.tiles or each.classify][:1]
        given = [source] if source else first or [_film(Path(scratch, "street.mp4"))]
        ((_, chosen),) = choose_sources(settings, given)
        with loaded_for(settings, [chosen]) as models:
            loaded = models[chosen.model]
            capacity = estimate(loaded, chosen, seconds / 5)
            timing = measure(models, chosen.model_copy(update={"loop": True}), seconds)
    if as_json:
        facts = {"schema": 1, "model": asdict(loaded.info), **asdict(timing)}
        print(json.dumps(facts | {"bottleneck": timing.bottleneck, "capacity": asdict(capacity)}))
    else:
        _print(f"{loaded.info.name} on {loaded.info.backend}", timing)
        print(f"This board can count with {capacity}.")


def _film(file: Path) -> str:
    from agent.demo.scene import Scene

    Scene().write_video(file, seconds=3)
    return str(file)


def _print(title: str, timing: "Timing") -> None:
    width, height = timing.size
    print(f"{title}, {timing.frames} frames of {width}x{height}\n")
    for stage, milliseconds in timing.stages_ms.items():
        print(f"{stage:10}{milliseconds:9.2f} ms")
    print(f"\nrate      {timing.fps:9.1f} frames a second, in {timing.slots} slot(s)")
    print(f"CPU       {timing.cpu_percent:9.0f} % of {timing.cores * 100} %")
    print(f"memory    {timing.pss_bytes / memory.MB:9.0f} MB (PSS); the daemon adds its supervisor")
    if tiles := timing.tiles:
        grid, (width, height) = f"{tiles.columns}x{tiles.rows}", tiles.size
        print(f"tiles     {grid:>9} of {width}x{height} px")
        each = f"of {tiles.ms_per_run:.1f} ms each; with no tiles, 1"
        print(f"runs      {tiles.runs_per_frame:9.1f} a frame, {each}")
    if timing.crops_per_frame is not None:
        print(f"crops     {timing.crops_per_frame:9.2f} classified a frame")
    print(f"\nThe bottleneck is {ADVICE[timing.bottleneck]}.")
    if timing.fitting_imgsz:
        imgsz = "{},{}".format(*timing.fitting_imgsz)
        print(f"These frames leave part of the input blank; export with imgsz={imgsz} for speed.")
