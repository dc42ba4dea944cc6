"""What the sources' settings require of a model: its labels, and its task."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from agent.config.fields import unknown
from agent.config.sources import Source
from decoders import BOX_TASKS

if TYPE_CHECKING:
    from agent.config.settings import Settings


@dataclass(frozen=True)
class Requirement:
    model: str
    source: str
    key: str  # of the source's settings, such as `lines.exit`
    label: str | None = None
    tasks: Sequence[str] = ()  # any of these will do
    is_essential: bool = False  # without it, the source's frames cannot be processed at all
    idles: Sequence[str] = field(default=(), compare=False)  # the keys that cannot count without it

    def unmet_by(self, task: str, labels: Sequence[str]) -> str | None:
        """Say why a model fails this, in words that follow its name, or return None."""
        if self.label is not None and self.label not in labels:
            return f"lacks a label that the settings use: {unknown('label', self.label, labels)}"
        if self.tasks and task not in self.tasks:
            needed = "boxes" if "detect" in self.tasks else "a classifier"
            return (
                f"has the task `{task}`, but `{self.key}` needs {needed}; "
                f"use another model, or remove that from the settings of {self.source}"
            )
        return None


def requirements(model: str, sources: Mapping[str, Source]) -> list[Requirement]:
    """List what the sources require of the model with this name."""
    found: list[Requirement] = []
    for name, source in sources.items():
        if source.model == model:
            found += _of_its_model(name, source)
        for attribute in (a for a, each in source.classify.items() if each.model == model):
            found += _of_a_classifier(name, source, attribute)
    return found


def all_requirements(settings: "Settings") -> set[Requirement]:
    sources = settings.effective_sources()
    return {each for name in settings.model_paths for each in requirements(name, sources)}


def first_unmet(required: Sequence[Requirement], task: str, labels: Sequence[str]) -> str | None:
    return next(filter(None, (each.unmet_by(task, labels) for each in required)), None)


def _of_its_model(name: str, source: Source) -> Iterator[Requirement]:
    need = partial(Requirement, source.model, name)
    windows = {"tiles": BOX_TASKS, "classify": BOX_TASKS, "crop": (*BOX_TASKS, "classify")}
    for key, tasks in windows.items():
        if getattr(source, key):
            yield need(key, tasks=tasks, is_essential=True)
    counters = source.counters()
    for key, rule in counters.items():
        yield need(key, tasks=BOX_TASKS, idles=[key])
        yield from (need(key, label, idles=[key]) for label in rule.classes or ())
    unlimited = ["detect.classes", *(key for key, rule in counters.items() if not rule.classes)]
    for label in source.detect.classes or ():
        yield need("detect.classes", label, idles=unlimited)
    # No rule depends on the other labels, but one that a model lacks is likely to be mistyped.
    yield from (need("", label) for label in sorted(source.labels()))


def _of_a_classifier(name: str, source: Source, attribute: str) -> Iterator[Requirement]:
    need = partial(Requirement, source.classify[attribute].model, name)
    yield need(f"classify.{attribute}", tasks=("classify",), is_essential=True)
    for key, rule in source.counters().items():
        for label in rule.when.get(attribute, ()):
            yield need(key, label, idles=[key])
