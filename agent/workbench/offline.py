"""Taking one source through a model, to its end: the pipeline without a daemon."""

import asyncio
import contextlib
import queue
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence

from agent.config.known_certificates import KnownCertificates
from agent.config.load import read_source
from agent.config.requirements import requirements
from agent.config.settings import Settings
from agent.config.sources import Source
from agent.errors import SettingsError, SourceError
from agent.models import pull
from agent.protocol.ipc import SourceState
from agent.protocol.messages import Event
from agent.protocol.topics import DEFAULT_MODEL
from agent.system.logs import log
from agent.vision.inference.loading import load_best
from agent.vision.inference.model import Lane, Model
from agent.vision.inference.requirements import check, loosest_thresholds
from agent.vision.pipeline.outcome import Outcome
from agent.vision.pipeline.per_source import TrackIds
from agent.vision.pipeline.runner import Pipeline
from agent.vision.sources.frames import Frame
from backends.contract import Array

AHEAD = 2  # results that may wait for the caller
EVERY_FRAME_ONCE = {"pace": False, "loop": False}

_Item = Outcome | SourceState | list[Event] | Exception


class _QueueSink:
    def __init__(self) -> None:
        self.items: queue.Queue[_Item] = queue.Queue(AHEAD)
        self.open = True

    def frame(self, outcome: Outcome) -> None:
        self._put(outcome)

    def look(self, outcome: Outcome) -> None:
        pass

    def state(self, source: str, state: SourceState) -> None:
        self._put(state)

    def detections_stopped(self, source: str, events: Sequence[Event]) -> None:
        self._put(list(events))

    def failure(self, error: Exception, model: Model | None = None) -> None:
        self._put(error)

    def _put(self, item: _Item) -> None:
        while self.open:
            with contextlib.suppress(queue.Full):
                self.items.put(item, timeout=0.1)
                return


def outcomes(
    model: Model,
    name: str,
    source: Source,
    on_problem: Callable[[str], None],
    on_outputs: Callable[[Frame, Lane, Sequence[Array]], None] | None = None,
    on_last_events: Callable[[list[Event]], None] | None = None,
    classifiers: Mapping[str, Model] | None = None,
    after: float | None = None,  # seconds into a video, up to which it is skipped
) -> Generator[Outcome, None, None]:
    """Yield the outcome of every frame of a file, or of a camera's newest frames.

    Raises SourceError if the source fails.
    """
    sink = _QueueSink()
    resume = {} if after is None else {name: (-1, after)}
    pipeline = Pipeline(
        {name: source}, sink, TrackIds(), resume=resume, retry=False, on_outputs=on_outputs
    )
    try:
        for needed in source.models()[1:]:
            pipeline.serve((classifiers or {})[needed], name=needed)
        pipeline.serve(model, name=source.model)
        while True:
            match item := sink.items.get():
                case Outcome():
                    yield item
                case list() if on_last_events:
                    on_last_events(item)
                case SourceState("ended"):
                    return
                case SourceState("down", _, message):
                    raise SourceError(message)
                case SourceState(_, problem, message) if problem:
                    on_problem(message)
                case Exception():
                    raise item
    finally:
        sink.open = False
        pipeline.close()
        pipeline.pause_all()


def choose_sources(settings: Settings, given: Sequence[str]) -> list[tuple[str, Source]]:
    """Give each input the settings of the source with that name or URL, or of the first."""
    known, chosen = settings.effective_sources(), []
    for number, text in enumerate(given or known):
        source = known.get(text) or settings.with_detect(read_source(text))
        alike = [text] if text in known else [n for n in known if known[n].url == source.url]
        if name := next(iter([*alike, *known]), None):
            logins = dict.fromkeys(("password", "password_file", "fingerprint"))
            own = {} if alike else {"url": source.url, **logins}
            source = known[name].model_copy(update=own)
        source = KnownCertificates(settings.state_dir).pin(source)
        chosen.append((name or f"cam{number}", as_a_recording(source)))
    if not chosen:
        raise SettingsError("name a picture, folder, video or URL, or give --config with sources")
    return chosen


def as_a_recording(source: Source) -> Source:
    """Return settings that read every frame once, with the rules active at all hours.

    The time of day at which a recording was made is not known.
    """
    rules = {
        kind: {name: r.model_copy(update={"active": None}) for name, r in given.items()}
        for kind, given in source
        if kind in ("zones", "lines", "ignore")
    }
    motion = source.motion if source.tiles else False  # with tiles, it skips no frame
    return source.model_copy(update=EVERY_FRAME_ONCE | rules | {"motion": motion})


@contextlib.contextmanager
def loaded_for(settings: Settings, sources: Sequence[Source]) -> Iterator[dict[str, Model]]:
    """Load all the models that these sources use, and yield them by name."""
    names = dict.fromkeys(name for source in sources for name in source.models())
    if settings.model and DEFAULT_MODEL not in names:
        log.warning(f"{settings.model} is not run, since the settings name other models")
    with contextlib.ExitStack() as stack:
        models = {}
        for name in names:
            if (given := settings.model_paths[name]) is None:
                raise SettingsError(f"models.{name}: give its path, to run it with no daemon")
            own = [source for source in sources if source.model == name]
            narrowed = settings.narrowed_to(name)
            path = asyncio.run(pull.obtain(given, narrowed.state_dir))
            options = *loosest_thresholds(own), settings.backend_options, narrowed.cache_dir
            model = models[name] = load_best(path, settings.backend, *options)
            stack.callback(model.close)
            required = requirements(name, {f"source {n}": s for n, s in enumerate(sources, 1)})
            check(model, [each for each in required if each.label or each.is_essential])
        yield models
