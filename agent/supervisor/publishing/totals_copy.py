"""A copy of the line totals in `totals.json`, which survives any damage to the outbox."""

import asyncio
import threading
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from agent.supervisor.publishing.totals import Totals
from agent.system import records
from agent.system.logs import log


class _Record(BaseModel):
    format: Literal[1] = 1
    totals: Totals


class TotalsCopy:
    def __init__(self, state_dir: Path) -> None:
        self.file = state_dir / "totals.json"
        self.totals: Totals = {}  # as the file has them
        self._writing = threading.Lock()  # A cancelled write goes on in its thread.

    async def read(self) -> None:
        try:
            record = await asyncio.to_thread(records.read, self.file, _Record)
        except (OSError, records.DamagedRecordError) as error:
            log.warning("cannot read the copy of the line totals", reason=str(error))
        else:
            self.totals = record.totals if record else {}

    async def write(self, totals: Totals) -> None:
        if totals != self.totals:
            await asyncio.to_thread(self._write, _Record(totals=totals))

    def _write(self, record: _Record) -> None:
        with self._writing:
            try:
                records.write(self.file, record)
                self.totals = record.totals
            except OSError as error:
                log.warning("cannot write the copy of the line totals", reason=str(error))
