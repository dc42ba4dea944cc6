"""A loaded model: a backend's session, joined to the preparation and the decoder that it needs."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from agent.errors import ModelError, UnsettledError
from agent.models.discovery import VERSION_DIGITS, check_content
from agent.models.metadata.merge import Metadata, read_beside, validate
from agent.protocol.ipc import Candidate, Load, ModelInfo
from agent.system.logs import log
from agent.vision.inference.metadata_warnings import warn_of_idle_keys
from agent.vision.inference.preprocess import Preparation, Preparer
from agent.vision.inference.reading import TrialRun, as_lines, likeliest_reading, preparation
from agent.vision.sources.frames import BgrPicture, Picture
from backends.contract import (
    Array,
    BackendError,
    NoRoomError,
    NotBuiltError,
    Options,
    Session,
    Slot,
)
from backends.table import import_backend
from decoders.evidence import Decoder, HeadError
from decoders.geometry import Placement
from decoders.results import Result, Thresholds

SETTLE = "run `edge-agent model inspect MODEL PICTURES --write`"

Guard = Callable[[], contextlib.AbstractContextManager[Any]]


class Lane:
    """Takes a picture through one slot. Lanes run side by side, each in its own thread."""

    def __init__(self, session: Session, slot: Slot, how: Preparation, decoder: Decoder) -> None:
        self.input_spec, self.output_specs = session.input, session.outputs
        self.slot = slot
        self.prepare = Preparer(session.input, slot.input, how)
        self._decode = decoder.decode

    def run(self) -> Sequence[Array]:
        return self.slot.run()

    def decode(
        self, outputs: Sequence[Array], placement: Placement, thresholds: Thresholds
    ) -> Result:
        with np.errstate(all="ignore"):  # overflows and NaNs are weeded out, not warned of
            return self._decode(outputs, placement, thresholds)

    def infer(self, picture: Picture, thresholds: Thresholds) -> Result:
        placement = self.prepare(picture)
        return self.decode(self.run(), placement, thresholds)


class Model:
    request: Load | None = None  # Its id names this model to the supervisor.

    def __init__(
        self, candidate: Candidate, options: Options, guard: Guard = contextlib.nullcontext
    ) -> None:
        """Load and warm up. `guard` surrounds each run, so that a caller can notice a hang."""
        self.candidate, self.file = candidate, candidate.file
        self.lanes: Sequence[Lane] = ()
        self._session: Session | None = None
        check_content(self.file)
        beside = read_beside(self.file, candidate.root)
        try:
            conf = min(options.conf, beside.values.get("conf", 1))  # for a runtime's own NMS
            options = dataclasses.replace(options, conf=conf, metadata=beside.values)
            self._session = import_backend(candidate.backend).open(self.file, options)
            self.metadata = _merge(beside, validate(self._session.metadata, self.file))
            self._set_up(self._session, candidate, guard)
        except BaseException as error:
            with contextlib.suppress(Exception):
                self.close()
            passing = NoRoomError | NotBuiltError | ModelError
            if isinstance(error, passing) or not isinstance(error, Exception):
                raise
            # Vendors' libraries raise whatever they like.
            known = isinstance(error, BackendError | HeadError)
            cause = str(error) if known else f"{type(error).__name__}: {error}"
            raise ModelError(f"{self.file}: {cause}") from error

    def close(self) -> None:
        session, self._session, self.lanes = self._session, None, ()
        if session:
            session.close()

    @property
    def guesses(self) -> list[str]:
        """A sentence for each assumption, with the metadata that would state it."""
        sentences = []
        for text, choices in self.assumptions:
            lines = ", ".join(f"`{line}`" for line in as_lines(choices[0]))
            sentences.append(f"{self.file.name}: it is assumed that {text} ({lines}); {SETTLE}")
        return sentences

    def require_settled(self) -> None:
        """Refuse to go on with an assumption, since a wrong one gives wrong results unnoticed."""
        if not self.assumptions:
            return
        lines = [line for each in self.assumptions for line in as_lines(each.choices[0])]
        texts = ", and that ".join(each.text for each in self.assumptions)
        raise UnsettledError(
            f"{self.file}: nothing shows that {texts}; {SETTLE} or, if you know that it is so, "
            "paste these lines into metadata.yaml:\n" + "\n".join(lines)
        )

    def _set_up(self, session: Session, candidate: Candidate, guard: Guard) -> None:
        values = self.metadata.values
        self.warm_up_picture: Picture = _warm_up_picture()
        placement, trials = self._warm_up(session, guard)
        trial = TrialRun(session.input, session.outputs, trials[0], placement)
        reading = likeliest_reading(self.file, self.metadata, trial)
        how, decoder, self.labels, self.facts, self.assumptions = reading
        if self.labels and self.facts["names"].origin == "default" and not decoder.names:
            log.warning(f"{self.file} has no labels, so classes are numbered; add a labels.txt")
        warn_of_idle_keys(self.file, self.metadata, self.facts, session.input)
        self.conf: float | None = values.get("conf")
        name = values.get("name", candidate.name)
        version = values.get("model_version", candidate.digest[:VERSION_DIGITS])
        self.info = ModelInfo(name, version, decoder.task, candidate.backend)

        self.lanes = [Lane(session, slot, how, decoder) for slot in session.slots]
        self.buffer_bytes = 0
        for lane, outputs in zip(self.lanes, trials, strict=True):
            lane.decode(outputs, lane.prepare(self.warm_up_picture), Thresholds())
            tensors = lane.slot.input, *outputs
            self.buffer_bytes += lane.prepare.buffer_bytes + sum(t.nbytes for t in tensors)

    def _warm_up(self, session: Session, guard: Guard) -> tuple[Placement, list[Sequence[Array]]]:
        """Run all slots at once, as in real work, so that their memory is known now."""
        how = preparation(self.metadata, {})
        for slot in session.slots:
            placement = Preparer(session.input, slot.input, how)(self.warm_up_picture)
        started = time.monotonic()
        with guard(), ThreadPoolExecutor(len(session.slots)) as threads:
            trials = list(threads.map(lambda slot: slot.run(), session.slots))
        self.warm_up_seconds = time.monotonic() - started
        return placement, trials


def _merge(beside: Metadata, own: Metadata) -> Metadata:
    merged = beside.over(own)
    if own.values.get("head") == "rows":  # a runtime's NMS hides whatever head the network has
        return Metadata({"head": "rows"}, {"head": own.sources["head"]}).over(merged)
    return merged


def _warm_up_picture() -> BgrPicture:
    """Make soft ramps of colour, which are not blank but hold nothing for a model to find."""
    rows, columns = np.indices((120, 160), np.uint8)
    return BgrPicture(np.dstack([64 + rows, 48 + columns, 180 - rows // 2 - columns // 4]))
