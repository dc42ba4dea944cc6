"""Remembering the certificate of each `rtsps://` camera, as SSH remembers a host's key."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from agent.config.sources import Source
from agent.config.urls import Url
from agent.system import records
from agent.system.logs import log

MAX_CAMERAS = 256  # Beyond this, the one that was first seen longest ago is forgotten.


class Record(BaseModel):
    format: Literal[1] = 1
    fingerprints: dict[str, str] = {}  # by the camera's scheme, host and port


class KnownCertificates:
    def __init__(self, state_dir: Path) -> None:
        self._file = state_dir / "certificates.json"
        self._seen: dict[str, str] = {}  # These stay in memory, in case the disk fails.

    def read(self) -> dict[str, str]:
        try:
            return self._stored() | self._seen
        except OSError as error:
            log.warning("cannot read the cameras' certificates", cause=error.strerror)
            return dict(self._seen)

    def pin(self, source: Source) -> Source:
        """Return the source with the fingerprint that the daemon has stored for its camera."""
        if source.trusts_first_sight and not source.fingerprint:
            with suppress(ValueError):  # Opening the source will say what is wrong with its URL.
                known = self.read().get(str(Url.parse(source.url)))
                return source.model_copy(update={"fingerprint": known})
        return source

    def remember(self, address: str, fingerprint: str) -> None:
        """Store a fingerprint. Each connection calls this, so a failed write is tried again."""
        self._seen[address] = fingerprint
        try:
            latest = list((self._stored() | self._seen).items())[-MAX_CAMERAS:]
            records.mend(self._file, Record(fingerprints=dict(latest)))
        except OSError as error:
            log.warning("cannot store a camera's certificate", cause=error.strerror)

    def _stored(self) -> dict[str, str]:
        try:
            return (records.read(self._file, Record) or Record()).fingerprints
        except records.DamagedRecordError as error:
            log.warning(f"{error}; the cameras' certificates are learnt afresh")
            return {}
