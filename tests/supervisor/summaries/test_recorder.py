"""Every count falls in one interval, and `observed` is only time in which something was seen."""

import copy

import pytest

from agent.config.sources import Source
from agent.protocol import ipc
from agent.supervisor.summaries.recorder import Now, Recorder
from tests.support.walks import RULES

NOON = 1_798_200_000  # on 25 December 2026, UTC
PERSON = {"label": "person", "track_id": 1}
CROSSING = {"type": "line_cross", "name": "gate", "direction": "in", **PERSON}


class Board:
    def __init__(self, wall=NOON, every=60, is_set=True, earlier=None, boot="boot", **rules):
        self.now, self.ended = Now(wall, 1000, is_set), []
        self.recorder = Recorder(every, self.now, boot, self.ended.append)
        self.configure(every, **rules)
        if earlier:
            self.recorder.resume(copy.deepcopy(earlier.recorder.book()))

    def configure(self, every, **rules):
        self.recorder.configure(every, {"cam": Source(url="0", timezone="UTC", **RULES | rules)})

    def run(self, seconds, pause=0.5, frames=True):
        for _ in range(round(seconds / pause)):
            if frames:
                self.recorder.frame("cam")
            self.jump(pause, pause)
            self.recorder.book()

    def jump(self, wall, monotonic=0):
        self.now = Now(self.now.wall + wall, self.now.monotonic + monotonic, self.now.is_set)
        self.recorder.advance(self.now)

    def see(self, *events, inside=0):
        zones = {"hall": {"person": inside}} if inside else {}
        self.recorder.see(ipc.Observed("cam", 0, events, {}, zones))

    def summaries(self):
        return [one.sources["cam"].fields(one.end - one.start) for one in self.ended]

    def table(self):
        """Start and end after noon, seconds observed, and crossings."""
        return [
            (one.start - NOON, one.end - NOON, got["observed"], got["lines"]["gate"]["in"])
            for one, got in zip(self.ended, self.summaries(), strict=True)
        ]


def leaving(dwell, reason):
    return {"type": "zone_exit", "name": "hall", "dwell": dwell, "reason": reason, **PERSON}


def test_visits_that_were_cut_short_stay_out_of_the_dwell():
    board = Board()
    board.see(*[{"type": "zone_enter", "name": "hall", **PERSON}] * 3, inside=3)
    board.run(20)
    board.recorder.frame("cam")
    board.see(leaving(10, "left"), leaving(20, "lost"), leaving(500, "source_down"))
    board.run(100)
    busy, quiet = board.summaries()
    assert busy["zones"]["hall"]["person"] == {
        "visits": 3,
        "timed_visits": 2,
        "mean_dwell": 15,
        "max_dwell": 20,
        "mean_count": 1,
        "max_count": 3,
    }
    nobody = {"lines": {"gate": {"in": {}, "out": {}}}, "zones": {"hall": {}}}
    assert quiet == {"observed": 60, "unobserved": {}, **nobody}


def test_a_stall_is_not_observed_but_a_low_rate_is():
    board = Board()
    board.run(59.5)
    board.run(60.5, frames=False)
    board.run(30)
    board.recorder.change("cam", ipc.SourceState("down", "source_down"))
    board.run(30, frames=False)
    board.recorder.change("cam", ipc.SourceState("up"))
    board.run(120, pause=10)
    assert [row[2] for row in board.table()] == [60, 0, 29.5, 50, 60]
    assert [one["unobserved"] for one in board.summaries()] == [
        {},
        {"no_results": 60},
        {"source_down": 30.5},
        {"no_results": 10},
        {},
    ]


def test_a_black_picture_does_not_count_even_before_it_is_noticed():
    board = Board()
    board.run(30.5)
    board.recorder.change("cam", ipc.SourceState("up", "source_black", onset=1020))
    board.run(89.5)
    assert [row[2] for row in board.table()] == [20, 0]
    assert [one["unobserved"] for one in board.summaries()] == [
        {"source_black": n} for n in (40, 60)
    ]


@pytest.mark.parametrize(
    ("problem", "observed"), [("source_frozen", [45, 0, 0]), (None, [60, 60, 60])]
)
def test_a_summary_waits_while_a_fault_is_suspected(problem, observed):
    board = Board()
    board.run(50)
    board.recorder.change("cam", ipc.SourceState("up", onset=1045))
    board.see(CROSSING)
    board.run(100)
    assert not any(one.sources for one in board.ended) and len(board.recorder.waiting) == 2
    board.ended.clear()
    board.recorder.change("cam", ipc.SourceState("up", problem, onset=problem and 1045))
    board.run(30)
    assert [row[2] for row in board.table()] == observed and board.table()[0][3] == {"person": 1}
    assert all(one["observed"] + sum(one["unobserved"].values()) == 60 for one in board.summaries())


def test_a_suspicion_that_is_never_settled_holds_no_summary_for_ever():
    board = Board(every=3600)
    board.recorder.change("cam", ipc.SourceState("up", onset=1000))
    board.run(3 * 3600, pause=600)
    assert sum(bool(one.sources) for one in board.ended) == 3


def test_a_restart_goes_on_with_its_interval_or_ends_it():
    first = Board()
    first.run(10.5)
    first.see(CROSSING)
    second = Board(NOON + 40, earlier=first)
    second.see(CROSSING)
    second.run(30.5)
    third = Board(NOON + 3600, earlier=second)
    assert second.table() + third.table() == [(0, 60, 30, {"person": 2}), (60, 120, 10, {})]


def test_a_board_that_wakes_with_last_nights_time_leaves_last_nights_counts_there():
    evening = Board()
    evening.see(CROSSING)
    evening.run(20)
    morning = Board(NOON + 20, is_set=False, earlier=evening, boot="next")
    morning.jump(43_200)
    assert morning.table() == [(0, 60, 19.5, {"person": 1}), (20, 60, 0, {})]
    assert [one.offset is None for one in morning.ended] == [True, False]


def test_a_board_that_wakes_in_1970_gives_no_two_summaries_one_start():
    before = Board()
    before.run(10)
    after = Board(5, is_set=False, earlier=before, boot="next")
    after.jump(NOON + 25)
    after.run(90)
    assert [row[:2] for row in after.table()] == [(0, 60), (-NOON, 60 - NOON), (30, 60), (60, 120)]


def test_intervals_never_overlap_when_their_length_changes():
    board = Board(every=900)
    board.run(70)
    board.configure(60)
    board.run(120)
    board.configure(600)
    board.run(420)
    assert [row[:3] for row in board.table()] == [
        (0, 120, 120),
        (120, 180, 60),
        (180, 240, 60),
        (240, 600, 360),
    ]


def test_a_rule_that_was_new_or_off_duty_says_how_long_it_watched():
    hall = RULES["zones"]["hall"] | {"active": "12:01-13:00"}
    board = Board(every=120, lines={}, zones={"hall": hall})
    board.run(90)
    board.recorder.frame("cam")
    board.configure(120, zones={"hall": hall})
    board.run(30)
    assert board.summaries()[0]["observed_by"] == {
        "zones.hall": pytest.approx(60, abs=1),
        "lines.gate": 30,
    }


@pytest.mark.parametrize(
    ("jump", "starts"),
    [(10, [0, 60]), (-50, [0]), (86_400 * 365, [0, 86_400 * 365]), (-3600, [0, -3600])],
)
def test_a_jump_of_the_clock_loses_no_count_and_invents_no_interval(jump, starts):
    board = Board()
    board.run(30)
    board.see(CROSSING)
    board.jump(jump)
    board.see(CROSSING)
    board.run(85)
    assert [row[0] for row in board.table()] == starts
    assert sum(row[3].get("person", 0) for row in board.table()) == 2
    assert all(0 < observed <= end - start for start, end, observed, _ in board.table())


def test_a_rule_with_when_observes_only_while_its_classifier_serves():
    hall = RULES["zones"]["hall"] | {"when": {"helmet": "bare"}}
    board = Board(zones={"hall": hall}, classify={"helmet": {"model": "helmets"}})
    board.run(20)
    board.recorder.serving = {"helmets"}
    board.run(40)
    (summary,) = board.summaries()
    assert summary["observed_by"] == {"zones.hall": pytest.approx(40, abs=1)}


def test_an_idle_rule_is_not_observed():
    board = Board()
    board.run(20)
    board.recorder.book()
    board.recorder.idle = {(source, "zones.hall") for source in board.recorder.interval.sources}
    board.run(40)
    (summary,) = board.summaries()
    assert summary["observed_by"] == {"zones.hall": pytest.approx(20, abs=1)}


def test_hours_that_were_ignored_stay_noted_once_the_clock_proves_right():
    board = Board(is_set=False, zones={"hall": RULES["zones"]["hall"] | {"active": "20:00-21:00"}})
    board.run(20)
    board.now = board.now._replace(is_set=True)
    board.run(100)
    assert [one.get("hours_ignored") for one in board.summaries()] == [["zones.hall"], None]
