"""Putting a model in the store for the serving machine: from a bundle, or from local files."""

from pathlib import Path

from agent.config.settings import Settings
from agent.errors import AgentError
from agent.models.discovery import combined_digest
from agent.models.record import Stored
from agent.protocol.topics import DEFAULT_MODEL
from agent.signing.orders import BundleRef
from agent.supervisor.broker.connection import BrokerConnection
from agent.supervisor.serving import actions, events
from agent.supervisor.serving.driver import Tell
from agent.supervisor.serving.installed import InstalledModels
from agent.supervisor.serving.release import Release
from agent.supervisor.updates.download import BundleDownload
from agent.supervisor.updates.local_files import LocalFiles
from agent.system.logs import log
from backends.contract import BackendError

PROGRESS_STEPS = 20  # each costs a message


class Installer:
    def __init__(
        self,
        settings: Settings,
        connection: BrokerConnection,
        installed: InstalledModels,
        local: LocalFiles,
        name: str,
    ) -> None:
        self._named = name != DEFAULT_MODEL
        self._stall_timeout = settings.updates.stall_timeout
        self._connection, self._installed, self._local = connection, installed, local

    async def prepare(self, action: actions.Prepare, tell: Tell) -> events.Event:
        try:
            return events.Prepared(action.id, await self._obtain(action, tell))
        except (AgentError, BackendError) as error:
            reason = str(error)
        except OSError as error:
            reason = f"cannot store the model: {error.strerror}"
        except Exception as error:  # the order is on disk, and would end every later start too
            log.exception("an update failed")
            reason = f"an error in edge-agent, {type(error).__name__}; see the device's log"
        return events.PrepareFailed(action.id, reason)

    async def _obtain(self, action: actions.Prepare, tell: Tell) -> Release:
        match action:
            case actions.Examine(_, stored):
                return await self._installed.submit(self._installed.examine, stored)
            case actions.CopyLocal():
                return await self._local.copy()
            case actions.Fetch():
                return await self._fetch(action, tell)

    async def _fetch(self, action: actions.Fetch, tell: Tell) -> Release:
        def show_progress(share: float) -> None:
            tell(events.Downloading(action.id, int(share * PROGRESS_STEPS) / PROGRESS_STEPS))

        installed, bundle = self._installed, action.bundle
        if action.held:
            model = action.held.model_copy(update={"name": bundle.name, "version": bundle.version})
            if not (release := await installed.submit(installed.examine, model)).error:
                return release
        file = await installed.submit(installed.store.download_file, bundle.sha256, bundle.size)
        download = BundleDownload(bundle, file, self._connection, self._named)
        await download.run(self._stall_timeout, show_progress)
        tell(events.Downloading(action.id, None))
        return await installed.submit(self._unpack, file, bundle)

    def _unpack(self, archive: Path, bundle: BundleRef) -> Release:
        digests = self._installed.store.unpack(archive, bundle.sha256)
        contents = combined_digest(digests)
        model = Stored(
            key=bundle.sha256, contents=contents, name=bundle.name, version=bundle.version
        )
        return self._installed.examine(model, digests)
