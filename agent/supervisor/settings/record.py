"""What a device remembers of settings from afar: `settings.json` in its state directory."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, field_validator

from agent.errors import SettingsError
from agent.models.record import Job
from agent.protocol.messages import Refusal
from agent.signing import settings_orders
from agent.signing.orders import OrderError
from agent.system import disk

FILE = "settings.json"


class SettingsRecord(BaseModel):
    """All in one file, so that a power cut leaves the settings and their verdict in step."""

    model_config = ConfigDict(frozen=True)

    format: Literal[1] = 1
    serials: dict[str, int] = {}  # the highest, by key id
    spent: list[int] = []
    in_force: str | None = None  # the signed order that the device starts with
    job: Job | None = None
    refused: Refusal | None = None  # of a sound order that came at the wrong time

    @field_validator("in_force", "job")
    @classmethod
    def _holds_an_order(cls, held: str | Job | None) -> str | Job | None:
        try:
            if held is not None:
                settings_orders.claimed((held.payload if isinstance(held, Job) else held).encode())
        except OrderError as error:
            raise ValueError(str(error)) from None
        return held


def read(state_dir: Path) -> SettingsRecord:
    """Raises OSError if it may be read later, and SettingsError if it never will."""
    try:
        return SettingsRecord.model_validate_json((state_dir / FILE).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return SettingsRecord()
    except ValueError:
        raise SettingsError(f"{state_dir / FILE} is damaged, or from a newer release") from None


def set_aside(state_dir: Path) -> None:
    file = state_dir / FILE
    file.replace(file.with_suffix(".damaged"))


def write(state_dir: Path, record: SettingsRecord) -> None:
    """For its owner alone, as a camera's URL may hold a password."""
    disk.write_whole(state_dir / FILE, record.model_dump_json(indent=1).encode(), mode=0o600)
