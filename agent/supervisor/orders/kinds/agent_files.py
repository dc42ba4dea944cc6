"""Releases of the agent in the state directory, and trying one out in a child process."""

import asyncio
import contextlib
import json
import sys
from collections.abc import Collection
from pathlib import Path

from agent.signing.orders import BundleRef
from agent.supervisor.orders.kind import OrderFailedError
from agent.supervisor.orders.record import on_disk
from agent.system import child_process, compat, disk
from agent.upgrades import launcher

COMPILE_SECONDS = 1800


class AgentFiles:
    """A release's key names its folder. The installed release has the key None."""

    def __init__(self, state_dir: Path, patience: float) -> None:
        self.folder, self._patience = state_dir / launcher.RELEASES, patience

    def download_file(self, bundle: BundleRef) -> Path:
        disk.make_folder(self.folder.parent)
        self.folder.mkdir(0o700, exist_ok=True)
        disk.sync(self.folder.parent)
        file = self._bundle_of(bundle.sha256)
        file.touch()
        disk.check_space(self.folder, bundle.size - file.stat().st_size, "the download")
        return file

    async def unpack(self, file: Path, key: str) -> str:
        """Returns the release's version."""
        from agent.upgrades import wheels

        draft, target = self.folder / "draft", self.folder / key
        await on_disk(disk.remove, draft)
        version = await on_disk(wheels.unpack, file, draft)
        # Python would otherwise compile at the first start, and write files that it never syncs.
        options = ["-qq", "--invalidation-mode=unchecked-hash", "-d", str(target), str(draft)]
        await _run(child_process.command("compileall", *options), COMPILE_SECONDS)
        await on_disk(disk.remove, target)  # This is only ever a copy that does not run.
        await on_disk(disk.move_into_place, draft, target)
        return version

    async def rehearse(self, running: str | None, other: str | None) -> None:
        """Raises OrderFailedError unless each release can read the state that the other writes."""
        await on_disk(disk.remove, self.folder / "rehearsal")
        try:
            usual = await self._complaints_of(running)
        except OrderFailedError as error:
            raise OrderFailedError(f"the present release cannot rehearse, as {error}") from None
        if cause := _added(usual, await self._complaints_of(other)):
            raise OrderFailedError(cause)
        if cause := _added(usual, await self._complaints_of(running)):
            raise OrderFailedError(f"there would be no way back to the present release, as {cause}")

    async def practise(self, running: str | None) -> None:
        """Check and rehearse the release that runs, as it would do with the next one."""
        from agent.upgrades import wheels

        if running and (bundle := self._bundle_of(running)).exists():
            await on_disk(wheels.check, bundle)
        await self._complaints_of(running)

    def _bundle_of(self, key: str) -> Path:
        return self.folder / f"{key}.download"

    async def _complaints_of(self, key: str | None) -> list[str]:
        """Have a release read our settings, and read and write the copy of the state."""
        folder, copy = str(self.folder / key) if key else "", str(self.folder / "rehearsal")
        words = [folder, "run", "--rehearse", copy, *sys.argv[2:]]
        code, said = await _run(child_process.command(launcher.__name__, *words), self._patience)
        with contextlib.suppress(ValueError, TypeError):
            if code == 0:
                return [str(text) for text in json.loads(said.splitlines()[-1] if said else "")]
        raise OrderFailedError(said if code == 1 and said else f"it exited with status {code}")

    def prune(self, keep: Collection[str | None]) -> None:
        with contextlib.suppress(OSError):  # What is left goes after the next order.
            for path in list(self.folder.iterdir()):
                if path.name not in keep:
                    disk.remove(path)


def _added(usual: list[str], found: list[str]) -> str | None:
    """Return a new complaint. They are counted, as two releases may word one differently."""
    if len(found) <= len(usual):
        return None
    return next((text for text in found if text not in usual), found[0])


async def _run(command: list[str], seconds: float) -> tuple[int, str]:
    """Returns its exit status and its output."""
    pipe, nothing = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
    child = await asyncio.create_subprocess_exec(
        *command, stdin=nothing, stdout=pipe, stderr=nothing
    )
    try:
        async with compat.timeout(seconds):
            output, _ = await child.communicate()
    except asyncio.TimeoutError:
        raise OrderFailedError(f"it hung for {seconds:g} s") from None
    finally:
        with contextlib.suppress(ProcessLookupError):
            child.kill()
        await child.wait()
    return await child.wait(), output.decode(errors="replace").strip()
