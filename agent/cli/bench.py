"""`edge-agent bench`"""

import contextlib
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
    from agent.vision.evaluation.benchmark import Timing

ADVICE = {
    "source": "reading and decoding frames; try a smaller stream, or `hwaccel`",
    "prepare": "scaling frames for the model; try a smaller stream",
    "infer": "inference; try a smaller model or input size, or an accelerator",
    "decode": "decoding the model's output; try a higher `conf`, or fewer `classes`",
    "track": "tracking; try a higher `conf`, or fewer `classes`",
    "render": "writing results; try `publish: changes`",
}


def bench(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A model directory or file.")],
    source: Annotated[
        str | None, typer.Argument(metavar="[SOURCE]", help="Default: a generated video.")
    ] = None,
    seconds: Annotated[float, typer.Option(min=0.1, max=86_400, help="How long to run.")] = 10,
    backend: options.Backend = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Measure the time of each stage, and the memory, on this board."""
    from agent.config.load import load_settings
    from agent.vision.evaluation.benchmark import measure
    from agent.vision.pipeline.offline import choose_sources, load_for

    memory.tune_allocator()
    settings = load_settings(config, {"model": model, "backend": backend})
    with tempfile.TemporaryDirectory() as scratch, chatter_to_stderr():
        ((_, chosen),) = choose_sources(settings, [source or _film(Path(scratch, "street.mp4"))])
        with contextlib.closing(load_for(settings, [chosen])) as loaded:
            timing = measure(loaded, chosen.model_copy(update={"loop": True}), seconds)
    if as_json:
        facts = {"schema": 1, "model": asdict(loaded.info), **asdict(timing)}
        print(json.dumps(facts | {"bottleneck": timing.bottleneck}))
    else:
        _print(f"{loaded.info.name} on {loaded.info.backend}", timing)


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
    print(f"\nThe bottleneck is {ADVICE[timing.bottleneck]}.")
    if timing.fitting_imgsz:
        imgsz = "{},{}".format(*timing.fitting_imgsz)
        print(f"These frames leave part of the input blank; export with imgsz={imgsz} for speed.")
