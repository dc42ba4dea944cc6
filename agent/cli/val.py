"""`edge-agent val`"""

import json
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agent.cli import options
from agent.cli.terminal import printable
from agent.errors import SettingsError
from backends.library import chatter_to_stderr

if TYPE_CHECKING:
    from agent.config.settings import Settings
    from agent.config.sources import Source
    from agent.workbench.accuracy.report import Measured, Report

# The keys say whether there are labels, and whether it passed. With no labels, either model may be
# right.
VERDICTS = {
    (True, True): "PASSED against",
    (True, False): "FAILED against",
    (False, True): "It agrees with",
    (False, False): "It differs from",
}


def _share(help: str) -> Any:
    return typer.Option(min=0, max=1, metavar="0..1", help=help)


def val(
    model: Annotated[str, typer.Argument(help="A model's file or folder.")],
    data: Annotated[Path, typer.Argument(help="A data.yaml, COCO JSON, pictures or a video.")],
    against: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Exit 1 if worse than this reference.")
    ] = None,
    tolerance: Annotated[
        float | None, _share("How far mAP50-95 may fall: 0.02, or 0.2 with no labels.")
    ] = None,
    backend: options.Backend = None,
    against_backend: Annotated[
        str | None, typer.Option(metavar="NAME", help="The backend of the reference.")
    ] = None,
    config: options.Config = None,
    source: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Take this source's crop and tiles. Default: the first."),
    ] = None,
    conf: Annotated[float, _share("The lowest score kept.")] = 0.001,
    iou: Annotated[float, _share("The overlap at which NMS drops a box.")] = 0.7,
    split: Annotated[
        str, typer.Option(metavar="NAME", help="Which pictures of a data.yaml.")
    ] = "val",
    images: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where a COCO file's pictures are.")
    ] = None,
    limit: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Use only this many pictures.")
    ] = None,
    save: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Draw where the two differ most.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Measure a model's box mAP on this board, or what it lost against another."""
    from agent.config.load import load_settings
    from agent.workbench.accuracy.predictions import Subject
    from agent.workbench.accuracy.reading import read_dataset
    from agent.workbench.accuracy.report import validate

    if save and not against:
        raise SettingsError("--save draws where two models differ; name the other with --against")
    settings = load_settings(config, {"backend": backend})
    classes, view = settings.detect.classes, _cropped_or_tiled(settings, source)
    subject = Subject(model, settings.backend, settings.backend_options, classes, view)
    # The reference takes no `backend_options`, so that what one of them costs can be measured.
    reference_backend = load_settings(flags={"backend": against_backend or "auto"}).backend
    reference = Subject(against, reference_backend, None, classes, view) if against else None
    with tempfile.TemporaryDirectory() as scratch, chatter_to_stderr():
        dataset = read_dataset(data, split, images, limit, Path(scratch))
        report = validate(subject, dataset, reference, conf, iou, tolerance, save)
    print(json.dumps(_as_json(report)) if as_json else "\n".join(_as_text(report)))
    if not report.passed:
        raise typer.Exit(1)


def _cropped_or_tiled(settings: "Settings", name: str | None) -> "Source | None":
    from agent.config.fields import unknown

    if name and name not in settings.sources:
        raise SettingsError(unknown("source", name, settings.sources))
    name = name or next(iter(settings.sources), "")
    if (source := settings.sources.get(name)) and (source.crop or source.tiles):
        print(f"edge-agent: taking the crop and tiles of the source {name}", file=sys.stderr)
        return source
    return None


def _as_json(report: "Report") -> dict[str, Any]:
    def describe(measured: "Measured") -> dict[str, Any]:
        overall, sizes, classes = measured.scores
        return {
            "model": asdict(measured.model),
            **overall._asdict(),
            "sizes": {name: score._asdict() for name, score in sizes.items()},
            "classes": {name: score._asdict() for name, score in classes.items()},
        }

    facts = {"pictures": report.pictures, "skipped": report.skipped, "labelled": report.labelled}
    content = {"schema": 1, **facts, **describe(report.result)}
    content["model_labelled"] = report.model_labelled
    if report.reference:
        content["against"] = describe(report.reference)
        content["losses"] = [loss._asdict() for loss in report.losses]
        content |= {"tolerance": report.tolerance, "passed": report.passed}
        content["saved"] = list(map(str, report.saved))
    return content


def _as_text(report: "Report") -> list[str]:
    def title(measured: "Measured") -> str:
        return f"{measured.model.name} on {measured.model.backend}"

    def rows(measured: "Measured") -> list[tuple[str, Any]]:
        overall, sizes, classes = measured.scores
        by_size = [(f"{size} objects", score) for size, score in sizes.items()]
        return [*classes.items(), *by_size, ("all", overall)]

    result, reference = report.result, report.reference
    width = max(len(name) for name, _ in rows(result))
    heading = f"{'':{width}}  objects  mAP50-95   mAP50" + ("  reference  change" * bool(reference))
    lines = [heading]
    for (name, new), (_, old) in zip(rows(result), rows(reference or result), strict=True):
        line = f"{name:{width}}  {new.objects:7}  {new.map50_95:8.3f}  {new.map50:6.3f}"
        change = f"  {old.map50_95:9.3f}  {new.map50_95 - old.map50_95:+.3f}"
        lines.append(line + change * bool(reference))
    skipped = f" ({report.skipped} more cannot be read)" * bool(report.skipped)
    lines += ["", f"{title(result)}, {report.pictures} pictures{skipped}"]
    if report.model_labelled:
        lines.append(
            "These pictures are model-labelled, so the scores are agreement, not accuracy."
        )
    if report.saved:
        lines.append(f"The pictures that differ most are in {report.saved[0].parent}")
    if reference:
        if not report.labelled:
            lines.append("With no labels, the scores are agreement with the reference.")
        lines += [
            f"Lost: {loss.what}, {loss.before:.3f} to {loss.after:.3f} ({loss.objects} objects)"
            for loss in report.losses
        ]
        verdict = VERDICTS[report.labelled, report.passed]
        lines.append(f"{verdict} {title(reference)}, tolerance {report.tolerance:g}")
    return list(map(printable, lines))
