"""Whatever happens to one of several models in a worker, the others are not made to pay for it.

Each model keeps all the promises that `device.py` checks, too.
"""

import sys

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from agent.supervisor.serving import actions, blame, events
from agent.vision.worker.turns import Turns
from tests.supervisor.serving.device import KINDS, PROBATION, Device

NAMES = ("default", "vehicles", "helmets")
names = st.sampled_from(NAMES)
kinds = st.sampled_from(["chip", "crashes", *KINDS])
progress = st.sampled_from([PROBATION + 1.0, 1.0, 100.0]) | st.integers(0, 8)


class Member(Device):
    """One model of a board. When it loses its worker, so do the others."""

    def __init__(self, board, name, local):
        self.board, self.name = board, name
        super().__init__(local)

    def start(self):
        super().start()
        self.use()

    def use(self):
        used = self.board.used
        self.tell(events.Usage(self.name in used, shared=used != {self.name}))

    def _answer(self, request):
        turns = self.board.turns
        if isinstance(request, actions.Load):
            turns.enter(self.name, request.turn_seconds)
        with turns.take(self.name):
            super()._answer(request)
        if not self.serving:
            turns.leave(self.name)

    def _refusal(self, load):
        others = [each for each in self.board.members.values() if each is not self and each.serving]
        refusal = super()._refusal(load)
        return "failed" if refusal == "needs_restart" and others else refusal

    def _lose_worker(self, reason, model=None):
        self.board.lose_worker(self, reason, model)


class Board:
    def __init__(self, locals_):
        self.used, self.members = set(NAMES), {}
        self._new_worker()
        for name, local in zip(NAMES, locals_, strict=True):
            self.members[name] = Member(self, name, local)

    def _new_worker(self):
        self.at_work = frozenset()
        self.turns = Turns(lambda report: setattr(self, "at_work", report.names))

    def lose_worker(self, culprit, reason, model):
        shown = {name: member.shown for name, member in self.members.items()}
        blames = blame.assign(shown, self.at_work if model is None else {culprit.name})
        self.turns._send = lambda report: None
        self._new_worker()
        self.members = {name: self.members[name] for name in blames}
        for name, member in self.members.items():
            assert blames[name] != "sole" or member is culprit, "the wrong model was blamed"
            if member.worker:
                Device._lose_worker(member, reason, model, blames[name])

    def crash_in(self, name):
        member = self.members[name]
        if member.serving:
            with self.turns.take(name):
                self.lose_worker(member, "the worker crashed", None)

    def cut_power(self):
        self._new_worker()
        for member in self.members.values():
            member.cut_power()

    def step(self):
        return any([member.step() for member in list(self.members.values())])  # noqa: C419

    def run(self, seconds):
        until = (now := self.members["default"].now) + seconds
        for _ in range(20_000):
            if self.step():
                continue
            for member in self.members.values():
                member.frame()
                member.finish_build()
            if self.step():
                continue
            if now >= until:
                return
            now = min(until, *(member.wake_at for member in self.members.values()))
            for member in self.members.values():
                member.now = now
        raise AssertionError("the machines never come to rest")


class SharedLife(RuleBasedStateMachine):
    def go_on(self, progress):
        if isinstance(progress, float):
            self.board.run(progress)
        else:
            for _ in range(progress):
                self.board.step()

    @initialize(locals_=st.tuples(kinds, kinds, kinds), then=progress)
    def switch_on(self, locals_, then):
        self.board = Board(locals_)
        self.go_on(then)

    @rule(name=names, kind=kinds, then=progress)
    def deploy(self, name, kind, then):
        self.board.members[name].deploy(kind)
        self.go_on(then)

    @rule(name=names, then=progress)
    def reset(self, name, then):
        self.board.members[name].send("reset")
        self.go_on(then)

    @rule(name=names, hangs=st.booleans(), times=st.integers(1, 4), then=progress)
    def fail(self, name, hangs, times, then):
        for _ in range(times):
            self.board.members[name].hang() if hangs else self.board.crash_in(name)
            self.go_on(then)

    @rule(used=st.sets(names, min_size=1), then=progress)
    def change_the_sources(self, used, then):
        self.board.used = used
        for member in self.board.members.values():
            member.use()
        self.go_on(then)

    @rule(then=progress)
    def cut_power(self, then):
        self.board.cut_power()
        self.go_on(then)

    @rule()
    def come_to_rest(self):
        """Each model in use serves if it can, no other is loaded, and each order has a verdict."""
        self.board.run(2000)
        for name, member in self.board.members.items():
            local = [] if member.record.bundle or member.record.active else [member.local]
            if name not in self.board.used:
                assert not member.serving and not member.problems
            elif any(map(member.works, [*member.held, *local])):
                assert member.serving, member.problems
            assert member.shown.state["state"] in (None, "active", "rejected", "rolled_back")

    def teardown(self):
        if hasattr(self, "board") and sys.exc_info()[0] is None:
            self.come_to_rest()


TestSharedLife = SharedLife.TestCase
TestSharedLife.settings = settings(max_examples=25, stateful_step_count=20)


def test_a_model_that_crashes_on_probation_is_found_out_and_the_other_one_passes():
    board = Board(["chip"] * 3)
    board.run(1)
    good, bad = board.members["default"], board.members["vehicles"]
    good.deploy("chip"), bad.deploy("chip")
    board.run(1)
    for state in ("probation", "rolled_back"):  # the first crash could have been anyone's
        board.crash_in("vehicles")
        board.run(1)
        assert bad.shown.state["state"] == state
    board.run(PROBATION)
    assert good.shown.state["state"] == "active"


def test_a_model_that_never_loads_without_a_crash_costs_the_others_few_restarts():
    board = Board(["chip", "crashes", "cpu"])
    losses = []
    lose_worker, board.lose_worker = board.lose_worker, lambda *a: losses.append(lose_worker(*a))
    board.run(3600)
    assert 2 <= len(losses) <= 9


def test_a_model_that_comes_into_use_does_not_report_a_crash_of_long_ago():
    board = Board(["chip"] * 3)
    board.used, spare = {"default"}, board.members["vehicles"]
    for member in board.members.values():
        member.use()
    board.run(1)
    board.crash_in("default")
    board.run(60)
    board.used = {"default", "vehicles"}
    spare.use()
    assert not spare.problems


def test_two_releases_that_outgrow_the_memory_together_are_not_tried_for_ever():
    trying, settled = actions.Show(on_trial=True), actions.Show()
    blames = blame.assign({"default": trying, "vehicles": settled, "helmets": trying}, None)
    assert blames == {"vehicles": "none", "default": "sole", "helmets": "sole"}


def test_settings_on_trial_do_not_hold_back_the_model_that_they_wait_for():
    board = Board(["chip"] * 3)
    board.used, spare = {"default"}, board.members["vehicles"]
    spare.use()
    board.run(60)
    spare.tell(events.SettingsOnTrial(now=True))
    board.used = {"default", "vehicles"}
    spare.use()
    board.run(60)
    assert spare.serving
