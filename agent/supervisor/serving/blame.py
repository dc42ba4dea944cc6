"""Which of the models in a worker is to answer for its loss."""

from collections.abc import Collection, Mapping

from agent.supervisor.serving.events import Blame
from agent.supervisor.serving.shown import Shown


def assign(shown: Mapping[str, Shown], suspects: Collection[str] | None) -> dict[str, Blame]:
    """Blame each model by name. The blameless come first, as they are loaded again first.

    `suspects` were at work. It is None for what builds up over time, such as memory: that is put
    down to every model on trial, as they are what has changed and turns cannot tell them apart.
    """
    on_trial = [name for name, each in shown.items() if each.on_trial and suspects is None]
    if len(shown) == 1:
        suspects = shown
    elif suspects is None:
        suspects = on_trial or [name for name, each in shown.items() if each.model]
    blame: Blame = "sole" if on_trial or len(suspects) == 1 else "shared"
    # What was serving goes before what was not, so that a newcomer never takes its room.
    names = sorted(shown, key=lambda name: (name in suspects, shown[name].model is None))
    return {name: blame if name in suspects else "none" for name in names}
