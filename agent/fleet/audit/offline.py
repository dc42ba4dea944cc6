"""Audits that run a model at the desk: of a video, and replays with another model or settings."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

from agent.config.fields import unknown
from agent.config.hours import Hours
from agent.config.load import load_settings
from agent.config.settings import Settings
from agent.config.sources import Source
from agent.errors import SettingsError
from agent.fleet import parse
from agent.fleet.audit.folder import Audit, Clip, Folder, clip_id
from agent.fleet.audit.report import Report
from agent.protocol.clips import counting_settings
from agent.protocol.topics import DEFAULT_MODEL
from agent.workbench import audit_clips
from agent.workbench.offline import choose_sources, loaded_for
from backends.library import chatter_to_stderr


def record_video(
    folder: Folder,
    video: Path,
    model: str | None,
    config: Path | None,
    name: str | None,
    count: int,
    length: float,
    say: Callable[[str], None],
) -> None:
    if folder.index.exists() and folder.read().clips:
        raise SettingsError(f"{folder.path} holds an audit already; choose another --output")
    settings = _settings(config, model)
    if name:
        if name not in settings.sources:
            raise SettingsError(unknown("source", name, settings.sources))
        settings = settings.model_copy(update={"sources": {name: settings.sources[name]}})
    ((name, source),) = choose_sources(settings, [str(video.absolute())])
    if not source.lines:
        raise SettingsError("an audit needs a line; give --config with one")
    starts = audit_clips.choose_starts(source, count, length)
    with chatter_to_stderr(), loaded_for(settings, [source]) as models:
        folder.write(Audit(video=video.name, source=name))
        for number, clip in enumerate(audit_clips.cut(models, source, starts, length)):
            folder.add(number, *clip)
            say(f"cut {clip_id(number)}")


def replay(
    folder: Folder,
    report: Report,
    model: str | None,
    config: Path | None,
    say: Callable[[str], None],
) -> Report:
    """A line is judged against the person's count of the line that had its name."""
    settings, clips = _settings(config, model), []
    sources = [_source(settings, report.audit, clip) for clip in report.clips]
    with chatter_to_stderr(), loaded_for(settings, sources) as models:
        for clip, source in zip(report.clips, sources, strict=True):
            video, lead = folder.footage(clip)
            again = {
                "counts": audit_clips.replay(models, source, video, lead, clip.seconds),
                "model": dataclasses.asdict(models[source.model].info),
                "settings": counting_settings(source),
            }
            clips.append(clip.model_copy(update=again))
            say(f"replayed {clip.id}")
    return report.replayed(clips)


def _settings(config: Path | None, model: str | None) -> Settings:
    """A model from the command line also replaces the one that a source names."""
    settings = load_settings(config, {"model": model})
    if not model:
        return settings
    sources = {
        name: source.model_copy(update={"model": DEFAULT_MODEL})
        for name, source in settings.sources.items()
    }
    return settings.model_copy(update={"sources": sources})


def _source(settings: Settings, audit: Audit, clip: Clip) -> Source:
    """With no source in the settings, the clip is counted as it was when it was recorded."""
    known = settings.effective_sources()
    if not known:
        source = settings.with_detect(Source.model_validate({"url": "clip", **clip.settings}))
    elif audit.source in known or len(known) == 1:
        source = known.get(audit.source or "") or next(iter(known.values()))
    else:
        raise SettingsError(f"--config: {unknown('source', audit.source or '', known)}")
    if any(counting_settings(source).get(k) != clip.settings.get(k) for k in ("rotate", "flip")):
        raise SettingsError("the clips were recorded with another `rotate` or `flip`")
    if not source.lines.keys() & set(audit.lines()):
        raise SettingsError(f"the settings name no counted line: {', '.join(audit.lines())}")
    for name in source.models():
        if name not in settings.model_paths:
            raise SettingsError(f"the clips need a classifier; give --config with `models.{name}`")
    counted = filter(clip.was_counting, audit.lines())
    lines = {name: source.lines[name] for name in counted if name in source.lines}
    ignore = {
        name: area
        for name, area in source.ignore.items()
        if _was_active(area.active, source.timezone, clip)
    }
    return source.model_copy(update={"lines": lines, "ignore": ignore})


def _was_active(hours: str | None, timezone: str | None, clip: Clip) -> bool:
    """A clip from a video has no time of day, so it falls within any hours."""
    if not hours or not isinstance(clip.start, str):
        return True
    return parse.seconds_of(clip.start) in Hours(hours, timezone)
