"""The board, and what the settings name: sources, broker, model and state directory."""

import asyncio
import os
import platform
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from agent import __version__
from agent.config.known_certificates import KnownCertificates
from agent.config.settings import Settings, Updates
from agent.config.sources import Source
from agent.errors import AgentError, ModelError, SettingsError
from agent.protocol.ipc import Candidate, SourceState
from agent.system.isolate import failed
from backends import host
from backends.contract import BackendError, Finding, NotBuiltError, Options

if TYPE_CHECKING:
    from agent.vision.inference.model import Model

MIN_FREE_BYTES = 100_000_000  # room for a model's download and for waiting events
CAPACITY_SECONDS = 1.5  # of reading a camera, and then of running its model


def system() -> Iterator[Finding]:
    from importlib.metadata import version

    import psutil

    memory = psutil.virtual_memory()
    board = host.read("/proc/device-tree/model") or host.read("/sys/class/dmi/id/product_name")
    yield Finding("software", True, f"edge-agent {__version__}, Python {platform.python_version()}")
    yield Finding("numpy", True, version("numpy"))
    yield Finding("board", True, f"{board or 'unnamed'}, CPU cores: {host.usable_cores()}")
    yield Finding("kernel", True, platform.platform())
    free, total = memory.available / 1e6, memory.total / 1e6
    yield Finding("memory", True, f"{free:.0f} of {total:.0f} MB available")


def source(name: str, settings: Source) -> Iterator[Finding]:
    from agent.vision.sources.manager import SourceManager

    states: list[SourceState] = []
    manager = SourceManager({name: settings}, lambda _, state: states.append(state), retry=False)
    with closing(manager):
        frame = manager.take()
    if problems := [state.message for state in states if state.problem]:
        cause, _, fix = problems[-1].partition("; ")
        yield Finding(name, False, cause, fix or f"check `sources.{name}` and the camera")
    elif frame:
        yield Finding(name, True, f"gives frames of {frame.picture.width}x{frame.picture.height}")
    else:
        yield Finding(name, False, "it ended without a frame", f"check `sources.{name}.url`")
    if settings.is_picamera and "view" not in settings.model_fields_set:
        advice = "it may see only the middle of its sensor; set `view: full` before you draw zones"
        yield Finding(name, True, advice)


def broker(device: Settings) -> Iterator[Finding]:
    from agent.protocol.mqtt import BrokerError, connect
    from agent.supervisor.orders.kinds.connection import stored_connection

    if (settings := stored_connection(device)) != device.mqtt:
        yield Finding("in force", True, "a connection that came from afar replaces the file's")

    async def log_in() -> None:
        async with connect(settings):  # under a random id, so that the daemon stays connected
            pass

    try:
        settings.check_files()
        asyncio.run(log_in())
    except SettingsError as error:
        yield Finding("files", False, str(error), "put the file there, for this user to read")
    except BrokerError as error:
        if "url" in settings.model_fields_set:
            finding = failed("connection", error)
            yield finding._replace(fix=finding.fix or "check `mqtt.url`, and that the broker runs")
        else:
            yield Finding("connection", True, "not checked: none is set; give --broker URL")
    else:
        yield Finding("connection", True, f"logged in to {settings.name()}")


def keys(updates: Updates) -> Iterator[Finding]:
    from agent.signing.minisign import PublicKey

    for job in ("trusted", "upgrade", "recovery"):
        for file in getattr(updates, f"{job}_keys"):
            try:
                yield Finding(job, True, f"{file} holds the key {PublicKey.read(file).id}")
            except AgentError as error:
                yield Finding(job, False, str(error), f"correct the file, or `updates.{job}_keys`")


def from_afar(settings: Settings) -> Iterator[Finding]:
    """Report what cannot be changed from afar. That is no failure, as the owner may want it."""
    from agent.supervisor.orders.kinds.settings import stored_locks

    fixed = settings.updates.fixed()
    for what, need in fixed.items():
        yield Finding(what, True, f"cannot be changed from afar; to allow that, {need}")
    if not fixed:
        yield Finding("all", True, "models, settings, release, broker and keys can be changed")
    if "settings" not in fixed and (locked := stored_locks(settings)):
        yield Finding("locked", True, f"{', '.join(locked)} cannot be changed from afar")


def state_dir(folder: Path) -> Iterator[Finding]:
    """Check the state directory without making it, as root's would lock the service out."""
    existing = next(path for path in (folder, *folder.parents) if os.path.exists(path))  # noqa: PTH110
    try:
        with tempfile.TemporaryFile(dir=existing):
            free = shutil.disk_usage(existing).free
    except OSError as error:
        fix = "run as the service's user, or set `state_dir` to a folder that this user can write"
        yield Finding("access", False, f"cannot write to {folder}: {error.strerror}", fix)
        return
    yield Finding(
        "access", True, f"{folder} {'is writable' if existing == folder else 'can be made'}"
    )
    enough = free >= MIN_FREE_BYTES
    fix = "" if enough else "free some space, or model updates and stored events will fail"
    yield Finding("space", enough, f"{free / 1e6:.0f} MB free", fix)


def loads(candidates: Sequence[Candidate], device: Settings, name: str) -> Iterator[Finding | bool]:
    """Yield findings about one backend's files, and then True if one of them loaded."""
    from agent.config.requirements import requirements
    from agent.vision.inference.requirements import check

    backend, settings = candidates[0].backend, device.narrowed_to(name)
    try:
        model = load_first(candidates, settings)
    except NotBuiltError:
        yield Finding(backend, True, "the daemon will build it, and use the next backend meanwhile")
        return
    with closing(model):
        yield Finding(backend, True, describe(model))
        used = {label for s in settings.effective_sources().values() for label in s.labels()}
        if not settings.sources and not settings.models:
            used |= {*(settings.detect.classes or ())}
        if missing := sorted(used - {*model.labels}):
            fix = "correct the settings; `edge-agent model inspect` lists the model's labels"
            yield Finding("labels", False, f"the model has no {', '.join(missing)}", fix)
        required = requirements(name, device.sources)
        try:
            check(model, [each for each in required if each.label not in missing])
        except ModelError as error:
            finding = failed("settings", error)
            yield finding._replace(fix=finding.fix or "correct the settings, or use another model")
    yield True


def capacity(candidates: Sequence[Candidate], settings: Settings, name: str) -> Iterator[Finding]:
    """Yield how many cameras like this source the board can carry."""
    from agent.workbench.capacity import estimate

    source = KnownCertificates(settings.state_dir).pin(settings.sources[name])
    with closing(load_first(candidates, settings.narrowed_to(source.model))) as model:
        yield Finding(name, True, str(estimate(model, source, CAPACITY_SECONDS)))


def load_first(candidates: Sequence[Candidate], settings: Settings) -> "Model":
    """Load the first of one backend's files that works. It may have one for each chip."""
    from agent.vision.inference.model import Model

    failures: list[ModelError | BackendError] = []
    for candidate in candidates:
        try:
            return Model(candidate, options_for(candidate.backend, settings))
        except (ModelError, BackendError) as error:
            failures.append(error)
    raise next((error for error in failures if isinstance(error, NotBuiltError)), failures[0])


def options_for(backend: str, settings: Settings) -> Options:
    own = settings.backend_options.get(backend) or {}
    return Options(settings=own, cache_dir=settings.cache_dir)


def describe(model: "Model") -> str:
    return f"{model.file.name} loads: {model.info.task}, {len(model.labels)} classes"
