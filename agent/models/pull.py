"""Fetching a model by its name."""

import asyncio
import os
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

from agent.config.catalog import CATALOG
from agent.config.fields import unknown
from agent.errors import ModelError
from agent.models.discovery import sha256
from agent.models.download import DownloadError, InterruptedDownloadError, download
from agent.models.metadata.labels import COCO_LABELS
from agent.system import disk

MIRROR = "EDGE_AGENT_MODEL_MIRROR"  # a URL of a folder that holds the catalog's files


def can_pull(name: str) -> bool:
    return name in CATALOG or name.startswith("hf:")


def find(name: str, state_dir: Path) -> Path | None:
    """Return the path that a `model` setting means, or None if it has yet to be pulled."""
    return next(_folder_for(name, state_dir).glob("[!.]*"), None) if can_pull(name) else Path(name)


async def obtain(name: str, state_dir: Path) -> Path:
    return find(name, state_dir) or await pull(name, _folder_for(name, state_dir))


def _folder_for(name: str, state_dir: Path) -> Path:
    return state_dir / "pulled" / quote(name, safe="")


async def pull(
    name: str, folder: Path, on_progress: Callable[[int], None] = lambda done: None
) -> Path:
    """Make the model's directory in `folder`. It appears whole, or not at all."""
    if not can_pull(name):
        raise ModelError(f"{unknown('model', name, CATALOG)} (or give hf:OWNER/NAME)")
    try:
        if name in CATALOG:
            return await _pull_listed(name, folder, on_progress)
        from agent.models.hub import pull_hf

        return await asyncio.to_thread(pull_hf, name, folder)
    except OSError as error:
        raise ModelError(f"cannot write to {folder}: {error.strerror}") from error


async def _pull_listed(name: str, folder: Path, on_progress: Callable[[int], None]) -> Path:
    listed, target, draft = CATALOG[name], folder / name, folder / f".{name}.draft"
    file_name = listed.url.rpartition("/")[2]
    if target.exists():
        if (target / file_name).is_file() and sha256(target / file_name) == listed.sha256:
            return target
        raise ModelError(f"{target} holds something else; remove it to fetch the model again")
    mirror = os.environ.get(MIRROR)
    url = f"{mirror.rstrip('/')}/{file_name}" if mirror else listed.url
    draft.mkdir(parents=True, exist_ok=True)
    try:
        await download(url, draft / file_name, listed.size, on_progress)
        if sha256(draft / file_name) != listed.sha256:
            raise DownloadError("the file has the wrong SHA-256")
    except (DownloadError, ValueError) as error:
        if not isinstance(error, InterruptedDownloadError):
            disk.remove(draft)
        raise ModelError(f"cannot fetch {name}: {error}; try again, or set {MIRROR}") from None
    (draft / "labels.txt").write_text("\n".join([*COCO_LABELS, ""]))
    disk.move_into_place(draft, target)
    return target
