"""What the rest of the daemon may know of one model."""

from collections.abc import Sequence
from dataclasses import dataclass

from agent.protocol import messages
from agent.supervisor.serving.machine import ServingMachine


@dataclass(frozen=True)
class Shown:
    model: messages.Model | None = None
    labels: Sequence[str] = ()  # of the last one that served
    buffer_bytes: int = 0
    guesses: Sequence[str] = ()
    problem: messages.Problem | None = None  # why nothing better serves
    worker_lost: str | None = None  # why the last worker went, until a model serves again
    wanted: bool = True  # a source uses it
    on_trial: bool = False

    @property
    def why_stopped(self) -> str | None:
        """Return why there is no model, or None while one serves or may do so soon."""
        problem = self.problem
        return problem["message"] if problem and problem["code"] == "no_model" else None


def show(machine: ServingMachine, before: Shown) -> Shown:
    wanted, serving, model, problem = machine.usage.wanted, machine.serving, None, None
    if loaded := serving and serving.loaded:
        stored, own = serving.release.stored, loaded.model
        model = messages.Model(
            name=stored.name if stored.deployed else own.name,
            version=stored.version or own.version,
            task=own.task,
            backend=own.backend,
        )
    if failure := machine.why_not_better() if wanted else None:
        code = "building" if failure.kind == "building" else "fallback" if model else "no_model"
        problem = messages.Problem(code=code, message=failure.reason)
    return Shown(
        model,
        loaded.labels if loaded else before.labels,
        loaded.buffer_bytes if loaded else 0,
        loaded.guesses if loaded else (),
        problem,
        machine.lost if wanted and not (failure and machine.is_settled) else None,
        wanted,
        on_trial=machine.trial is not None,
    )
