"""Whatever happens to a device, in whatever order, the serving machine keeps its promises.

Most of them are checked in `device.py`, at the moment when the machine acts.
"""

import sys

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from tests.supervisor.serving.device import KINDS, PROBATION, Device

kinds = st.just("chip") | st.sampled_from(list(KINDS))  # a chip's model has the most to go wrong
mishaps = st.sampled_from(["crash", "reload", "reload_live", "cut_power", "hang", "finish_build"])
# After each rule: some single steps, which leave work half done, or all of them and some time.
progress = st.sampled_from([PROBATION + 1.0, 1.0, 100.0]) | st.integers(0, 8)


class Life(RuleBasedStateMachine):
    def go_on(self, progress):
        if isinstance(progress, float):
            self.device.run(progress)
        else:
            for _ in range(progress):
                self.device.step()

    @initialize(
        local=kinds, deployed=st.lists(kinds, max_size=2), dark=st.booleans(), then=progress
    )
    def switch_on(self, local, deployed, dark, then):
        self.device = Device(local, camera=not dark)
        for each in deployed:
            self.device.run(1)
            self.device.deploy(each)
            self.device.run(PROBATION)
        self.go_on(then)

    @rule(kind=kinds, then=progress)
    def deploy(self, kind, then):
        self.device.deploy(kind)
        self.go_on(then)

    @precondition(lambda self: self.device.record.bundle)
    @rule(action=st.sampled_from(["revert", "reset", "install"]), then=progress)
    def order_about_the_deployed_model(self, action, then):
        self.device.send(action, None if action == "reset" else self.device.record.bundle)
        self.go_on(then)

    @precondition(lambda self: self.device.orders)
    @rule(which=st.integers(0, 9), then=progress)
    def replay(self, which, then):
        orders = list(self.device.orders.values())
        self.device.offer(orders[which % len(orders)])
        self.go_on(then)

    @rule(kind=kinds, new_path=st.booleans(), then=progress)
    def swap_local_files(self, kind, new_path, then):
        self.device.replace_local_files(kind)
        if new_path:
            self.device.path += "+"
            self.device.reload()
        self.go_on(then)

    @rule(kind=kinds, what=mishaps, times=st.integers(1, 4), first=st.sampled_from([1.0, 40.0]))
    def deploy_and_suffer(self, kind, what, times, first):
        self.deploy(kind, first)
        self.suffer(what, times, 1.0)

    @rule(what=mishaps, times=st.integers(1, 4), then=progress)
    def suffer(self, what, times, then):
        for _ in range(times):
            getattr(self.device, what)()
            self.go_on(then)

    @rule(then=progress)
    def die_unnoticed(self, then):
        self.device.crash()
        self.device.now += PROBATION
        self.go_on(then)

    @rule(
        fault=st.sampled_from(["read", "write", "write late"]),
        restart=st.booleans(),
        lasts=st.booleans(),
        then=progress,
    )
    def disk_fails(self, fault, restart, lasts, then):
        self.device.disk_fault = fault
        if restart:
            self.device.cut_power()
        self.go_on(then)
        if not lasts:
            self.device.disk_fault = None

    @precondition(lambda self: self.device.held)
    @rule(which=st.integers(0, 1), then=progress)
    def stored_copy_rots(self, which, then):
        held = self.device.held
        self.device.damaged.add(held[which % len(held)])
        self.device.cut_power()
        self.go_on(then)

    @rule()
    def come_to_rest(self):
        """Left in peace, it serves a usable model if it has one, and every order has a verdict."""
        device = self.device
        device.disk_fault = None
        device.run(400)
        local = [] if device.record.bundle or device.record.active else [device.local]
        if any(map(device.works, [*device.held, *local])):
            assert device.serving, device.problems
        assert device.serving or "no_model" in device.problems
        assert device.shown.state["state"] in (None, "active", "rejected", "rolled_back")
        assert len(device.stored) <= 4

    def teardown(self):
        if hasattr(self, "device") and sys.exc_info()[0] is None:
            self.come_to_rest()


TestLife = Life.TestCase
TestLife.settings = settings(max_examples=200, stateful_step_count=30)
