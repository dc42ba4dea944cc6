"""Deciding which model is to blame when a worker is lost."""

from collections.abc import Collection, Mapping

from agent.supervisor.serving.events import Blame
from agent.supervisor.serving.shown import Shown


def assign(shown: Mapping[str, Shown], suspects: Collection[str] | None) -> dict[str, Blame]:
    """Return each model's blame. The blameless come first, as they are loaded again first.

    `suspects` are the models that were running. It is None for a fault that builds up over time,
    such as memory. That is blamed on every model on trial, as those are what has changed, and
    running them one at a time would not tell them apart.
    """
    on_trial = [name for name, each in shown.items() if each.on_trial and suspects is None]
    if len(shown) == 1:
        suspects = shown
    elif suspects is None:
        suspects = on_trial or [name for name, each in shown.items() if each.model]
    blame: Blame = "sole" if on_trial or len(suspects) == 1 else "shared"
    # A model that was serving goes first, so that a new one never takes its memory.
    names = sorted(shown, key=lambda name: (name in suspects, shown[name].model is None))
    return {name: blame if name in suspects else "none" for name in names}
