"""Checking a candidate beside the serving model, and switching to it between two frames."""

import contextlib
import gc
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from agent.config.requirements import first_unmet, requirements
from agent.config.sources import Source
from agent.errors import BlindModelError, ModelError, UnsuitedError
from agent.protocol import ipc
from agent.system import memory
from agent.system.logs import log
from agent.vision.inference import loading
from agent.vision.inference.model import Guard, Model
from agent.vision.inference.requirements import check, loosest_thresholds
from agent.vision.pipeline.runner import Pipeline
from agent.vision.sources.frames import Frame
from agent.vision.worker.crash_isolation import CrashIsolation
from agent.vision.worker.heartbeat import Heartbeat
from backends.contract import BackendError, NoRoomError, NotBuiltError, Options
from backends.table import BACKENDS

if TYPE_CHECKING:
    from agent.vision.checks.recent_frames import RecentFrames
    from agent.vision.worker.late_comparison import LateComparison

SLOWEST_FRAME = 20  # times the warm-up run, before a slow model counts as hung
KEEPS_NO_FRAMES = "not compared: this device keeps no frames"
NO_MEMORY = "the memory budget has no room for both"


class ModelSwapper:
    """Loads and replaces the model of one name, and never touches another's."""

    def __init__(
        self,
        name: str,
        setup: ipc.Setup,
        pipeline: Pipeline,
        heartbeat: Heartbeat,
        isolation: CrashIsolation,
        send: Callable[[ipc.Report], None],
    ) -> None:
        self._name, self._setup = name, setup
        self._pipeline, self._heartbeat, self._isolation = pipeline, heartbeat, isolation
        self._send = send
        self._sources, self._all_sources = self._own(setup.sources), setup.sources
        self.recent: RecentFrames | None = None
        if setup.keep_frames:
            from agent.vision.checks import recent_frames

            self.recent = recent_frames.RecentFrames(self._sampled())
        self.late: LateComparison | None = None
        self._last_served: Model | None = None  # it may be closed, but still has its labels
        # These do not fit even alone, so no model is unloaded for them again.
        self._too_large: set[ipc.Candidate] = set()
        self._thresholds = loosest_thresholds(())  # those that the serving model was loaded with
        self._last_cost = 0  # bytes that the last model added: the best guess for the next

    def swap(self, request: ipc.Load) -> None:
        self._send(ipc.Loading(request.id))
        self._isolation.enter(self._name, request.isolation_seconds)
        if refusal := self._swap(request):
            if self._model is None:
                self._isolation.leave(self._name)
            self._send(replace(refusal, id=request.id))

    def use(self, sources: Mapping[str, Source]) -> None:
        """Take new settings, with no frame in flight."""
        self._sources, self._all_sources = self._own(sources), sources
        if self.recent:
            self.recent.use(self._sampled())
        if self.late:
            self.late.frames.use(self._sampled())

    def start_comparison(self, request: ipc.Compare) -> None:
        from agent.vision.worker.late_comparison import LateComparison

        if not (self._model and self._model.request and self._model.request.id == request.id):
            return
        if self.recent is None:
            self._send(ipc.Compared(note=KEEPS_NO_FRAMES, id=request.id))
            return
        self._end_comparison()
        load = partial(self._load_previous, request.previous)
        self.late = LateComparison(request, self._sampled(), load)
        self.advance_comparison(self.late, None)

    def advance_comparison(self, late: "LateComparison", frame: Frame | None) -> None:
        if late is not self.late or self._model is None:
            return
        lane = partial(self._pipeline.between_frames, self._name)
        if answer := late.advance(frame, self._model, lane):
            self._end_comparison()
            if not answer.note:  # The next model is tried on these frames, even after a rollback.
                self.recent = late.frames
            self._send(answer)

    def close_previous(self) -> None:
        """Free the model that a late comparison runs. That loads it again when it needs it."""
        if self.late and (model := self.late.release()):
            limit = self._setup.load_timeout
            with self._heartbeat.within(limit, f"closing {model.file}", model.request):
                self._close(model)
            _release_memory()

    def follow_thresholds(self) -> None:
        """Load the model again if its runtime does NMS, and so got the old thresholds at load."""
        model = self._model
        if not (model and model.request and model.metadata.values.get("head") == "rows"):
            return
        if not self._sources or loosest_thresholds(self._sources.values()) == self._thresholds:
            return
        again = replace(model.request, required=(), compare=False)
        del model  # The old model may have to be freed to make room.
        if refusal := self._swap(again):
            reason = f"cannot take the new thresholds: {refusal.reason}"
            self._send(ipc.Failed(reason, again.id, frozenset([self._name])))

    def unload(self, successor: ipc.Load | None = None) -> None:
        if (model := self._pipeline.pause(self._name)) and (request := model.request):
            if not (successor and successor.id == request.id):  # else it is only loaded again
                self._send(ipc.Unloaded(request.id))
                self._end_comparison()
            with self._heartbeat.within(self._setup.load_timeout, f"closing {model.file}", request):
                self._close(model)
            _release_memory()

    @property
    def _model(self) -> Model | None:
        return self._pipeline.model(self._name)

    def _own(self, sources: Mapping[str, Source]) -> dict[str, Source]:
        return {name: source for name, source in sources.items() if source.model == self._name}

    def _sampled(self) -> dict[str, Source]:
        """Return this model's sources, and the bare URLs of those whose crops it classifies."""
        users = {n: s for n, s in self._all_sources.items() if self._name in s.models()}
        return {name: Source(url=source.url) for name, source in users.items()} | self._sources

    @contextlib.contextmanager
    def _guard(self, limit: float, doing: str, request: ipc.Load) -> Iterator[None]:
        with self._isolation.take(self._name), self._heartbeat.within(limit, doing, request):
            yield

    def _close(self, model: Model) -> None:
        with self._isolation.take(self._name):
            model.close()

    def _swap(self, request: ipc.Load) -> ipc.Refused | None:
        name = f"{request.candidate.file} on {request.candidate.backend}"
        with self._heartbeat.within(self._setup.load_timeout, f"loading {name}", request):
            try:
                self._switch(request, *self._check(request))
                return None
            except loading.AbsentError as error:
                refusal = ipc.Refused("absent", str(error))
            except NotBuiltError as error:
                refusal = ipc.Refused("not_built", f"{name}: {error}")
            except NoRoomError as error:
                self._too_large.add(request.candidate)
                refusal = self._no_room(request, f"{name}: {error}")
            except BlindModelError as error:
                refusal = ipc.Refused("blind", str(error))
            except UnsuitedError as error:
                refusal = ipc.Refused("unsuited", str(error))
            except (ModelError, BackendError) as error:
                refusal = ipc.Refused("failed", str(error))
            except Exception as error:
                log.exception("loading failed", model=name)
                refusal = ipc.Refused("failed", f"{name}: {type(error).__name__}: {error}")
            if refusal.kind != "absent":
                _release_memory()
        return refusal

    def _no_room(self, request: ipc.Load, reason: str) -> ipc.Refused:
        if others := [name for name in self._pipeline.models if name != self._name]:
            return ipc.Refused("failed", f"it does not fit beside {', '.join(others)}: {reason}")
        fresh = request.candidate.backend not in self._pipeline.used_backends
        return ipc.Refused("failed" if fresh else "needs_restart", reason)

    def _end_comparison(self) -> None:
        self.close_previous()
        self.late = None

    def _load_previous(self, request: ipc.Load) -> tuple[Model, Guard]:
        """Load the previous model if it fits, without unloading any other."""
        file = request.candidate.file
        try:
            if not self._likely_fits(request):
                raise ModelError(NO_MEMORY)
            with self._heartbeat.within(self._setup.load_timeout, f"loading {file}", request):
                model = self._load(request)
                if _used() > request.room:
                    self._close(model)
                    raise ModelError(NO_MEMORY)
        except (ModelError, BackendError) as error:
            _release_memory()
            raise ModelError(f"the previous model does not load beside it: {error}") from error
        model.request = request
        return model, partial(self._guard, self._frame_limit(model), f"running {file}", request)

    def _first_run_guard(self, request: ipc.Load) -> Guard:
        file, backend = request.candidate.file, request.candidate.backend
        limit = self._setup.load_timeout  # a large model on a small CPU may take most of that
        if BACKENDS[backend].accelerator:
            limit = self._setup.hang_timeout
        doing = f"the first run of {file} on {backend}"
        return partial(self._guard, limit, doing, request)

    def _load(self, request: ipc.Load) -> Model:
        conf, iou = loosest_thresholds(self._sources.values())
        options = Options(
            # A chip that does NMS itself would hide known answers under a high `conf`.
            min(conf, loading.DEFAULT_CONF) if request.known_answers else conf,
            iou,
            settings=request.settings,
            cache_dir=request.cache_dir,
        )
        guard = self._first_run_guard(request)
        with self._isolation.take(self._name):
            return loading.load(request.candidate, options, request.pinned, guard)

    def _check(self, request: ipc.Load) -> tuple[Model, str | None]:
        """Load and check a candidate. Also return why a comparison was skipped, if one was."""
        guard = self._first_run_guard(request)
        # The serving model runs now, as the load may unload it.
        if request.compare and self.recent:
            self.recent.check_serving(self._pipeline.exercise(self._name))
        model = self._load_within(request)
        try:
            if not request.may_assume:
                model.require_settled()
            self._check_requirements(model, request)
            if request.known_answers:
                from agent.vision.checks import known_answers

                known_answers.verify(model, request.known_answers, guard)
            note = self._compare(model, guard) if request.compare else None
            if _used() > request.room:
                self.unload(request)
            if (excess := _used() - request.room) > 0:
                raise _over_budget(request, excess)
        except BaseException:
            self._close(model)
            raise
        return model, note

    def _check_requirements(self, model: Model, request: ipc.Load) -> None:
        required = requirements(self._name, self._all_sources)
        check(model, [each for each in required if each.is_essential])
        if all(first_unmet(each, model.info.task, model.labels) for each in request.required):
            check(model, request.required[0] if request.required else ())

    def _compare(self, model: Model, guard: Guard) -> str | None:
        if self.recent is None:
            return KEEPS_NO_FRAMES
        return self.recent.compare(model, guard)

    def _likely_fits(self, request: ipc.Load) -> bool:
        return _used() + max(2 * _file_size(request), self._last_cost) <= request.room

    def _load_within(self, request: ipc.Load) -> Model:
        """Load beside the serving model if both are likely to fit, else in its place."""
        loading.check_present(request.candidate, request.pinned)
        if (size := _file_size(request)) > request.room:
            raise _over_budget(request, size - request.room)
        if not self._likely_fits(request):
            self.unload(request)
        before = _used()
        try:
            model = self._load(request)
        except NoRoomError:
            if self._model is None or request.candidate in self._too_large:
                raise
            self.unload(request)
            model = self._load(request)
        self._last_cost = _used() - before
        return model

    def _switch(self, request: ipc.Load, model: Model, note: str | None) -> None:
        old = self._pipeline.pause(self._name)
        model.request, number = request, request.id
        self._thresholds = loosest_thresholds(self._sources.values())
        if self.late and self.late.id != number:
            self._end_comparison()
        uncompared = False
        if self.recent:
            uncompared = self.recent.may_compare_later(note, model, self._last_served)
            self.recent.switch(model, passed=request.compare and not note)
        self._last_served = model
        facts = model.info, list(model.labels), model.buffer_bytes, note, model.guesses
        self._send(ipc.Loaded(*facts, uncompared, id=number))
        limit = self._frame_limit(model)
        self._heartbeat.expect(self._name, limit)
        doing = f"inference on {model.info.backend}"
        self._pipeline.serve(model, partial(self._guard, limit, doing, request), self._name)
        if old:
            self._close(old)
        del old
        _release_memory()

    def _frame_limit(self, model: Model) -> float:
        if BACKENDS[model.info.backend].accelerator:
            return self._setup.hang_timeout
        return max(self._setup.hang_timeout, SLOWEST_FRAME * model.warm_up_seconds)


def _file_size(request: ipc.Load) -> int:
    file = request.candidate.file
    return file.stat().st_size if file.is_file() else 0


def _used() -> int:
    return memory.usage(os.getpid()).pss


def _release_memory() -> None:
    gc.collect()
    memory.trim_heap()


def _over_budget(request: ipc.Load, excess: int) -> ModelError:
    return ModelError(
        f"{request.candidate.file} needs at least {excess / memory.MB:.0f} MB more than the memory "
        "budget allows; use a smaller model, or raise memory.budget_mb"
    )
