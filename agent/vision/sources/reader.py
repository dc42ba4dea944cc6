"""One source's thread: it connects, numbers and paces frames, and connects again."""

import math
import random
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace

from agent.config.sources import Source
from agent.config.urls import Url, hide_passwords, may_hold_secret
from agent.errors import SourceError
from agent.protocol.ipc import SourceState
from agent.vision.sources.certificates import Certificates
from agent.vision.sources.frame_queue import Offer, Place
from agent.vision.sources.frames import Frame
from agent.vision.sources.open import open_source
from agent.vision.sources.picture_health import PictureHealth, ViewHealth
from agent.vision.sources.privacy import as_seen
from agent.vision.sources.raw_frame import Damage, LoginError, Position, RawFrame
from agent.vision.sources.view.memory import ViewMemory

FIRST_RETRY, LONGEST_RETRY = 0.5, 4.0  # seconds
# Cameras lock an account after five to seven wrong logins in half an hour.
LOGIN_RETRIES = (10.0, 60.0, 360.0, 1800.0)  # seconds; the last one repeats
DAMAGE_SHOWN = 10.0  # seconds for which damage stays in the state
STEADY = 10.0  # a connection that lasted this long starts the back-off afresh

Tap = Callable[[RawFrame, float, Source], None]  # given a frame, its time and its settings


class RateLimit:
    """Lets through `rate` frames a second on average, though they come unevenly."""

    ROUNDING = 1e-3  # some containers count in milliseconds

    def __init__(self, rate: float | None, last: float | None) -> None:
        self._interval = 1 / rate if rate else 0.0
        self._due = None if last is None else last + self._interval

    def admits(self, now: float, jitter: float = 0) -> bool:
        """`jitter` is the share of an interval by which a frame may be early."""
        due = now if self._due is None else self._due
        if now < due - self.ROUNDING - jitter * self._interval:
            return False
        self._due = max(due + self._interval, now + self._interval / 2)
        return True


class Reader:
    def __init__(
        self,
        name: str,
        source: Source,
        place: Place,
        on_state: Callable[[SourceState], None],
        last: Position | None,
        retry: bool,
        certificates: Certificates,
        views: ViewMemory | None = None,
    ) -> None:
        self._name, self.source, self.place = name, source, place
        self.tap: Tap | None = None
        self._last, self._retry = last, retry
        self._certificates = replace(certificates, source=name)
        self._limit = RateLimit(source.max_fps, last.time if last else None)
        self._on_state = on_state
        self._state: SourceState | None = None
        self._reporting = threading.RLock()
        self._damaged_until = -math.inf
        self._clock_offset: float | None = None  # from a file's time to the monotonic clock
        self._health = PictureHealth(source.timeout)
        self._view = ViewHealth(name, views)
        self._outage_at = -math.inf  # Until then, a camera that fails has only had a hiccup.
        self._refused_logins = 0  # in a row

    def run(self) -> None:
        delay = FIRST_RETRY
        try:
            while not self.place.closed.is_set():
                began, login = time.monotonic(), self._login()
                failure = self._read()
                if failure is None or not self._retry:
                    self.place.wait_until_taken()
                    self._report(_down(failure) if failure else SourceState("ended", None, ""))
                    return
                if login and isinstance(failure, LoginError):
                    self._go_down(failure)
                    self._wait_after_refusal(login)
                elif time.monotonic() < self._outage_at:
                    self.place.closed.wait(FIRST_RETRY / 2)
                else:
                    self._go_down(failure)
                    if time.monotonic() - began > STEADY:
                        delay = FIRST_RETRY
                    self.place.closed.wait(delay * random.uniform(0.75, 1))
                    delay = min(delay * 2, LONGEST_RETRY)
        finally:
            self.place.close()

    def stop(self) -> Position | None:
        """No frame or state follows. Returns the last frame that was read."""
        with self._reporting:
            self.place.close()
        return self._last

    def decode_offer(self, offer: Offer) -> Frame | None:
        """Runs on a model thread, so that only wanted frames are decoded."""
        raw, picture = offer.raw, None
        try:
            picture = as_seen(raw.decode(), self.source)
        except SourceError as error:
            with self._reporting:
                if self._is_up:
                    self._report_damage(str(error))
        finally:
            sequence = self.place.settle(offer, decoded=picture is not None)
        if picture is None:
            return None
        captured = time.time() - (time.monotonic() - raw.captured)
        return Frame(
            self._name,
            offer.index,
            picture,
            captured,
            offer.time,
            offer.dropped,
            raw.file,
            sequence,
            offer.repeated,
            offer.backlog,
        )

    @property
    def _is_up(self) -> bool:
        return self._state is not None and self._state.state == "up"

    def _go_down(self, failure: SourceError) -> None:
        self.place.withdraw()  # The frame would be stale by the time it was taken.
        self._report(_down(failure))
        self._health = PictureHealth(self.source.timeout)
        self._outage_at = self._damaged_until = -math.inf

    def _login(self) -> Url | None:
        """The address with its present password, or None if it has no password."""
        with suppress(ValueError):
            if self.source.password_file or may_hold_secret(self.source.url):
                return self.source.address()
        return None

    def _wait_after_refusal(self, refused: Url) -> None:
        """Wait longer after each refusal, but only until `password_file` changes."""
        until = time.monotonic() + LOGIN_RETRIES[min(self._refused_logins, len(LOGIN_RETRIES) - 1)]
        self._refused_logins += 1
        while time.monotonic() < until and not self.place.closed.wait(FIRST_RETRY):
            if self._login() not in (refused, None):
                self._refused_logins = 0
                return

    def _read(self) -> SourceError | None:
        """Read through one connection. Returns the failure that ended it, if one did."""
        self._clock_offset = None
        try:
            with closing(open_source(self.source, self._last, self._certificates)) as raw_frames:
                for raw in raw_frames:
                    self._refused_logins = 0
                    if isinstance(raw, Damage):
                        if self._is_up or not raw.no_picture:
                            self._report_damage(raw.message)
                    elif raw.time is None:
                        self._offer_from_camera(raw)
                    else:
                        self._offer_from_file(raw, raw.time)
                    if self.place.closed.is_set():
                        break
        except SourceError as error:
            return error.with_traceback(None)  # The traceback would keep the decoder's memory.
        except Exception as error:  # its text may quote the URL, and so a password
            return SourceError(f"reading failed: {type(error).__name__}")
        return None

    def _offer_from_camera(self, raw: RawFrame) -> None:
        offer = self._number(raw, raw.captured)
        if state := self._health.check(raw):
            next_due = time.monotonic() + 1 / (self.source.max_fps or math.inf)
            self._outage_at, offer.repeated = next_due + self.source.timeout, self._health.repeating
            self._report_up(self._view.check(raw, self.source, state))
            if self._limit.admits(offer.time, jitter=0.25):
                if raw.borrowed:
                    raw.decode()
                self.place.offer(offer)

    def _offer_from_file(self, raw: RawFrame, stream_time: float) -> None:
        offer = self._number(raw, stream_time)
        if not self._limit.admits(offer.time):
            return
        if self._clock_offset is not None:
            self.place.closed.wait(offer.time + self._clock_offset - time.monotonic())
        else:
            try:
                raw.decode()  # it is sure to be taken, so decode it ahead
            except SourceError as error:
                self._report_damage(str(error))
                return
            self.place.wait_until_taken()
        raw.captured = time.monotonic()
        self._report_up(
            self._view.check(raw, self.source) if self.source.loop else SourceState("up")
        )
        self.place.offer(offer)
        if self.source.pace and self._clock_offset is None:
            self.place.wait_until_taken()
            self._clock_offset = time.monotonic() - offer.time

    def _number(self, raw: RawFrame, when: float) -> Offer:
        index, earliest = self._last or (-1, when)
        self._last = Position(index + 1 + raw.skipped + raw.lost, max(when, earliest))
        if raw.lost:
            self.place.count_dropped(raw.lost)
        if tap := self.tap:  # now, before a model's thread can begin to decode it
            tap(raw, self._last.time, self.source)
        return Offer(self._name, *self._last, raw)

    def _report_damage(self, message: str) -> None:
        self._damaged_until = time.monotonic() + DAMAGE_SHOWN
        with self._reporting:
            state = self._state if self._state and self._is_up else SourceState("up")
            if not state.fault:  # That is the graver news.
                self._report(SourceState("up", "source_damaged", message, state.onset))

    def _report_up(self, state: SourceState) -> None:
        with self._reporting:
            is_damaged = self._state and self._state.problem == "source_damaged"
            if self._state and is_damaged and time.monotonic() < self._damaged_until:
                state = state if state.fault else replace(self._state, onset=state.onset)
            self._report(state)

    def _report(self, state: SourceState) -> None:
        with self._reporting:
            if state != self._state and not self.place.closed.is_set():
                self._state = state
                self._on_state(state)


def _down(failure: SourceError) -> SourceState:
    return SourceState("down", "source_down", hide_passwords(str(failure)))
