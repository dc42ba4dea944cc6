"""Keeping the best candidate loaded in the worker, and blaming the right one when it fails.

It is synchronous, and does no I/O. An event only changes the state, and what to do next is worked
out from the state alone. So it makes no difference in which order events happen to arrive.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from agent.config.requirements import Requirement
from agent.models.store import Stored
from agent.protocol import ipc
from agent.supervisor.serving import actions, events
from agent.supervisor.serving.failures import (
    CRASH_WINDOW_SECONDS,
    Failure,
    Histories,
    Kind,
    explain,
)
from agent.supervisor.serving.release import Choice, Release
from agent.supervisor.serving.trial import Trial
from backends.table import BACKENDS

MADE_ROOM = "both models did not fit, so the old one was unloaded first"
# A comparison is given up after this many lost workers, as the previous model may be the cause.
MAX_COMPARISONS = 2


@dataclass
class Instance:
    """A candidate in the worker."""

    id: int
    release: Release
    candidate: ipc.Candidate
    has_begun: bool = False  # The worker has begun to load it.
    loaded: ipc.Loaded | None = None
    has_inferred: bool = False
    exercising: bool = False
    comparing: bool = False


class ServingMachine:
    """Ranks the trial's candidates, then each release's, and serves the first that may be tried."""

    def __init__(self, ids: Iterator[int]) -> None:
        self.held = events.Held()
        self.compared: ipc.Compared | None = None  # the result for the first release
        self.usage = events.Usage()
        self.trial: Trial | None = None
        self.serving: Instance | None = None
        self.loading: Instance | None = None
        self.lost: str | None = None  # why the last worker went, until a model serves again
        self.last_worked: Stored | None = None  # of the releases that were not on trial
        self._ids = ids
        self._histories = Histories()
        self._worker_up = False
        self._lost_comparisons = 0
        self._restart: str | None = None
        self._building: ipc.Candidate | None = None

    def serves(self, release: Release) -> bool:
        return self.serving is not None and self.serving.candidate in release.candidates

    def is_usable(self, release: Release) -> bool:
        """Tell whether any of its candidates is not known to fail."""
        return any(self._histories[each].failure is None for each in release.candidates)

    @property
    def is_back(self) -> bool:
        """Whether a release that is not on trial serves."""
        return any(map(self.serves, self.held.releases))

    @property
    def is_settled(self) -> bool:
        """Whether a release that is not on trial serves, or else none can or none is wanted."""
        return self.is_back or not (
            self.usage.wanted and any(map(self.is_usable, self.held.releases))
        )

    def cares_about(self, event: events.Event) -> bool:
        """Tell whether an event could change anything. Nearly all are frames, which do not."""
        if not isinstance(event, ipc.Processed | ipc.CropClassified):
            return True
        serving = self.serving
        is_ours = serving is not None and event.model == serving.id
        return is_ours and not (serving and serving.has_inferred and self.trial is None)

    def handle(self, event: events.Event, now: float) -> list[actions.Action]:
        match event:
            case events.Usage():
                self.usage = event
                self._clear_refusals()
            case events.Held():
                if not event.reference or event.releases[:1] != self.held.releases[:1]:
                    self.compared, self._lost_comparisons = None, 0
                self.held = event
            case events.OnTrial(trial):
                self._begin_trial(trial, now)
            case events.WorkerStarted():
                self._worker_up = True
                if not self._ranked():  # With no candidates, no load will ever clear this.
                    self.lost = None
            case events.WorkerLost():
                self._on_lost(event, now)
            case events.Built():
                self._on_built(event, now)
            case _ if not isinstance(event, events.Tick):
                self._on_report(event, now)
        if self.trial and self.trial.failure:
            self.trial = None
        return list(self._act(now))

    def wake_at(self) -> float:
        return min([self._exercise_at(), *(at for _, at in self._better_choices())])

    def why_not_better(self) -> Failure | None:
        """Return why the best candidate does not serve, if there is a reason to report."""
        passed = [Failure("failed", self.held.missing)] if self.held.missing else []
        releases = self.held.releases
        if self.trial and self.serves(self.trial.release):
            passed, releases = [], [self.trial.release]
        for release in releases:
            passed += [Failure("failed", release.error)] if release.error else []
            for candidate in release.candidates:
                if (failure := self._histories[candidate].failure) is None:
                    return next((each for each in passed if each.kind != "absent"), None)
                passed.append(failure)
            if release.candidates:
                passed = [Failure("failed", explain(passed))]
        return passed[0] if passed else None

    def _begin_trial(self, trial: Trial | None, now: float) -> None:
        self.trial = trial
        if trial is None:
            return
        if self.serving and not trial.may_fall_back:
            trial.backend_in_use = self.serving.candidate.backend
        for candidate in trial.release.candidates:
            self._histories.pop(candidate, None)
        if trial.release.error:
            trial.fail(trial.release.error)
        elif self.serves(trial.release):
            trial.begin_serving(now)

    def _clear_refusals(self) -> None:
        for candidate, history in self._histories.items():
            refused = history.failure and history.failure.kind in ("failed", "unsuited")
            if refused and not self._trial_of(candidate):
                history.failure = None

    def _on_report(self, report: ipc.Report, now: float) -> None:
        serving, loading = self.serving, self.loading
        match report:
            case ipc.Processed() | ipc.CropClassified() if serving and report.model == serving.id:
                if report.seconds:
                    self._on_inference(serving, report.started, report.seconds)
            case ipc.Exercised(started, finished) if serving and report.id == serving.id:
                serving.exercising = False
                self._on_inference(serving, started, finished - started)
            case ipc.Compared() if serving and report.id == serving.id:
                self._on_compared(serving, report, now)
            case ipc.Loading() if loading and report.model == loading.id:
                loading.has_begun = True
            case ipc.Loaded() if loading and report.id == loading.id:
                self._on_loaded(loading, report, now)
            case ipc.Refused() if loading and report.id == loading.id:
                self._on_refused(loading, report, now)
            case ipc.Unloaded() if serving and report.model == serving.id:
                self._on_unloaded()

    def _act(self, now: float) -> Iterator[actions.Action]:
        if self.serving and self.serving.has_inferred and self.is_back:
            self.last_worked = self.serving.release.stored
        ranked = self._ranked()
        self._histories.keep_only([candidate for _, candidate in ranked])
        if self._restart:
            yield actions.RestartWorker(self._restart)
            self._restart = None
        if self.serving and not (self.usage.wanted or self.trial or self.loading):
            self.serving = None
            yield actions.Unload()
        for _, candidate in ranked:
            failure = self._histories[candidate].failure
            if failure and failure.kind == "building" and self._building is None:
                self._building = candidate
                yield actions.Build(candidate)
        due = [choice for choice, at in self._better_choices() if at <= now]
        if due:
            yield self._load(*due[0], now)
        elif self.serving and self._exercise_at() <= now:
            self.serving.exercising = True
            yield ipc.Exercise(id=self.serving.id)
        elif self.serving and self.held.reference and not (self.compared or self.loading):
            yield from self._compare(self.serving, self.held.reference)

    def _compare(self, serving: Instance, previous: Release) -> Iterator[actions.Compare]:
        if serving.comparing or self.trial or not self.serves(self.held.releases[0]):
            return
        usable = [each for each in previous.candidates if self._histories[each].failure is None]
        if not usable or self._lost_comparisons >= MAX_COMPARISONS:
            self.compared = ipc.Compared(note="not compared: the previous model cannot run")
            return
        serving.comparing = True
        alike = [each for each in usable if each.backend == serving.candidate.backend]
        load = actions.Load(next(self._ids), (alike or usable)[-1], previous.known_answers)
        yield actions.Compare(serving.id, load)

    def _ranked(self) -> list[Choice]:
        on_trial = [self.trial.release] if self.trial else []
        held = self.held.releases if self.usage.wanted else []
        return [(r, candidate) for r in [*on_trial, *held] for candidate in r.candidates]

    def _trial_of(self, candidate: ipc.Candidate) -> Trial | None:
        return self.trial if self.trial and candidate in self.trial.release.candidates else None

    def _better_choices(self) -> Iterator[tuple[Choice, float]]:
        """Yield the candidates that rank above the serving one, and when each may be loaded."""
        if self.loading or not self._worker_up:
            return
        blind = not self.is_back and self.is_settled
        for release, candidate in self._ranked():
            if (failure := self._histories[candidate].failure) is None:
                if self.serving and candidate == self.serving.candidate:
                    return
                yield (release, candidate), -math.inf
            elif not (self._trial_of(candidate) or failure.kind == "blind"):
                yield (release, candidate), failure.retry_at(blind, self.usage.shared)

    def _exercise_at(self) -> float:
        """Return when to run the model on trial without waiting for the camera's next frame."""
        serving = self.serving
        trial = self._trial_of(serving.candidate) if serving else None
        if not serving or serving.exercising or self.loading or not trial or trial.is_proven:
            return math.inf
        return math.inf if trial.ends is None else trial.ends

    def _load(self, release: Release, candidate: ipc.Candidate, now: float) -> actions.Load:
        """Start a load. Each checks the known answers, as any one file or engine can be wrong."""
        self.loading = Instance(next(self._ids), release, candidate)
        trial = self._trial_of(candidate)
        required: Sequence[Sequence[Requirement]] = ()
        compare = False
        if trial and trial.ends is None:
            required, compare = trial.required, trial.compare
        isolation = max(self._histories[candidate].suspected_until - now, 0)
        answers, may_assume = release.known_answers, release.stored.key in self.held.may_assume
        return actions.Load(
            self.loading.id, candidate, answers, required, compare, isolation, may_assume
        )

    def _on_inference(self, serving: Instance, started: float, seconds: float) -> None:
        serving.has_inferred = True
        if trial := self._trial_of(serving.candidate):
            trial.count_inference(started, started + seconds)

    def _on_loaded(self, instance: Instance, loaded: ipc.Loaded, now: float) -> None:
        instance.loaded = loaded
        self.serving, self.loading, self.lost = instance, None, None
        history = self._histories[instance.candidate]
        history.failure, history.built, history.restarted_for = None, False, False
        if trial := self._trial_of(instance.candidate):
            if loaded.note:
                trial.notes[loaded.note] = None
            trial.uncompared |= loaded.uncompared
            trial.begin_serving(now)

    def _on_compared(self, serving: Instance, compared: ipc.Compared, now: float) -> None:
        blind = compared.blind and _in_users_terms(compared.blind, serving.release)
        self.compared, serving.comparing = replace(compared, blind=blind), False
        for candidate in serving.release.candidates if blind else ():
            self._histories[candidate].fail("blind", str(blind), now)

    def _on_unloaded(self) -> None:
        self.serving = None
        if self.trial and self.trial.ends is None:
            self.trial.notes[MADE_ROOM] = None

    def _on_refused(self, instance: Instance, refused: ipc.Refused, now: float) -> None:
        self.loading = None
        choice, history = (
            (instance.release, instance.candidate),
            self._histories[instance.candidate],
        )
        if refused.kind == "blind" and (trial := self._trial_of(instance.candidate)):
            # Its other files get no turn, or a later retry would load this one uncompared.
            trial.fail(_in_users_terms(refused.reason, instance.release))
        elif refused.kind == "needs_restart" and not history.restarted_for:
            history.restarted_for, self._restart, self._worker_up = True, refused.reason, False
            self._on_unloaded()  # With nothing serving, the restart is blamed on no model.
        elif refused.kind == "not_built" and not history.built:
            self._fail(choice, "building", refused.reason, now)
        elif refused.kind == "absent" or refused.kind == "unsuited":
            self._fail(choice, refused.kind, refused.reason, now)
        else:
            self._fail(choice, "failed", refused.reason, now)

    def _on_built(self, built: events.Built, now: float) -> None:
        self._building = None
        choice = next((choice for choice in self._ranked() if choice[1] == built.candidate), None)
        if choice and built.failure:
            self._fail(choice, "failed", f"{built.candidate.backend}: {built.failure}", now)
        elif choice:
            history = self._histories[built.candidate]
            history.failure, history.built = None, True

    def _on_lost(self, lost: events.WorkerLost, now: float) -> None:
        serving, loading, reason = self.serving, self.loading, lost.reason
        self.serving, self.loading, self._worker_up, self.lost = None, None, False, reason
        if self.trial:
            self.trial.is_proven = False
        if lost.blame == "none":
            return
        self._lost_comparisons += bool(serving and serving.comparing)
        if serving and loading and not loading.has_begun:  # the worker was stuck or dead by then
            loading = None
        if lost.blame == "shared" and not (loading and self._has_crashed(loading.candidate)):
            self._suspect([each.candidate for each in (serving, loading) if each], now)
        elif loading and not (serving and lost.model == serving.id):
            file, backend = loading.candidate.file, loading.candidate.backend
            doing = "" if str(file) in reason else f" while loading {file} on {backend}"
            self._fail((loading.release, loading.candidate), "crashed", reason + doing, now)
        elif serving:
            choice, backend = (serving.release, serving.candidate), serving.candidate.backend
            if self._trial_of(serving.candidate):
                self._fail(choice, "crashed", reason, now)
            elif self._may_be_set_aside(serving) and self._histories[serving.candidate].count_crash(
                now
            ):
                self._fail(choice, "crashed", f"{backend} keeps failing: {reason}", now)

    def _may_be_set_aside(self, serving: Instance) -> bool:
        """Tell whether a candidate that keeps crashing may be replaced by a lower one.

        A CPU model that has handled a frame is better loaded again, unless it shares the worker or
        another release can serve.
        """
        others = [each for each in self.held.releases if each.stored != serving.release.stored]
        is_on_cpu = not BACKENDS[serving.candidate.backend].accelerator
        if not (is_on_cpu and serving.has_inferred):
            return True
        return self.usage.shared or any(map(self.is_usable, others))

    def _has_crashed(self, candidate: ipc.Candidate) -> bool:
        failure = self._histories[candidate].failure
        return failure is not None and failure.kind == "crashed"

    def _suspect(self, candidates: Sequence[ipc.Candidate], now: float) -> None:
        for candidate in candidates:
            self._histories[candidate].suspected_until = now + CRASH_WINDOW_SECONDS
            if trial := self._trial_of(candidate):
                trial.suspected_crashes += 1

    def _fail(self, choice: Choice, kind: Kind, reason: str, now: float) -> None:
        release, candidate = choice
        reason = _in_users_terms(reason, release)
        self._histories[candidate].fail(kind, reason, now)
        if (trial := self._trial_of(candidate)) is None:
            return
        failures = [self._histories[each].failure for each in trial.release.candidates]
        final = [failure for failure in failures if failure and failure.kind != "building"]
        if kind == "crashed" or kind == "unsuited":
            trial.fail(reason, code=kind)
        elif kind == "failed" and candidate.backend == trial.backend_in_use:
            trial.fail(reason)  # Passing on the CPU would hide a broken accelerator file.
        elif len(final) == len(failures):
            trial.fail(explain(final))


def _in_users_terms(reason: str, release: Release) -> str:
    return reason.replace(str(release.folder), release.shown_as)
