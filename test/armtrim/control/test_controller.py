import numpy as np
import pytest
from numpy.testing import assert_allclose

from armtrim import ArmtrimError
from armtrim._control.controller import Controller, Mode
from armtrim._control.feedforward import DynamicsStage
from armtrim._control.reference import Reference
from armtrim._model.version import nominal_version

# By hand, for the two-link arm stretched out level.
GRAVITY = -9.81 * np.array([4 * 0.2 + 2 * 0.55, 2 * 0.15])


class Bench:
    """A controller on a clamped arm, with stages that can be silenced."""

    def __init__(self, robot):
        version = nominal_version(robot)
        self.controller, self.time, self.position = Controller(robot, version), 5.0, np.zeros(2)
        self.reference, self.dynamics = Reference(robot), DynamicsStage(robot, version)
        self.residual, self.silent = 0.0, set()

    def run(self, duration_s):
        controller, commands = self.controller, []
        for _ in range(round(duration_s / 0.002)):
            self.time += 0.002
            cue = controller.cue(self.time, self.position)
            for window in self.reference.answer(cue) if cue else []:
                self._deliver(window)
            commands.append(controller.step(self.time, self.position, np.zeros(2)).command)
        return np.array(commands)

    def _deliver(self, window):
        model = self.dynamics.process(window)
        if "reference" not in self.silent:
            self.controller.add_reference(window)
        if "dynamics" not in self.silent:
            self.controller.models.add(model.motion.time, model.torque)
        if "policy" not in self.silent:
            self.controller.residuals.add(model.motion.time, self.residual + 0 * model.torque)


@pytest.fixture
def live(arm):
    bench = Bench(arm)
    bench.run(0.5)
    bench.controller.enable()
    return bench


def test_enabling_starts_with_the_torque_that_holds_the_arm(live):
    assert_allclose(live.run(0.2), np.tile(GRAVITY, (100, 1)))


def test_it_refuses_to_enable_on_a_moving_arm(arm):
    bench = Bench(arm)
    for _ in range(10):
        bench.position = bench.position + 0.01
        bench.run(0.05)
    with pytest.raises(ArmtrimError, match="at rest"):
        bench.controller.enable()


@pytest.mark.parametrize("stage", ["reference", "dynamics", "policy"])
def test_it_refuses_to_enable_while_a_stage_is_missing(arm, stage):
    bench = Bench(arm)
    bench.silent = {stage}
    bench.run(0.5)
    with pytest.raises(ArmtrimError, match="not all answering"):
        bench.controller.enable()


@pytest.mark.parametrize(("residual", "added"), [(3.0, 3.0), (1e4, 22.5), (np.nan, 0.0)])
def test_the_residual_is_bounded_whatever_the_policy_sends(live, residual, added):
    live.residual = residual
    assert_allclose(live.run(0.6)[-1], GRAVITY + added)


def test_stale_inputs_fade_to_gravity_and_back(live):
    live.residual = 5.0
    live.run(0.3)
    live.silent = {"dynamics", "policy"}
    fading = live.run(0.6)
    assert live.controller.stale == ["model torque", "residual"]
    live.silent = set()
    returning = live.run(0.6)
    assert_allclose([fading[0], fading[-1], returning[-1]], [GRAVITY + 5, GRAVITY, GRAVITY + 5])
    assert np.abs(np.diff([*fading, *returning], axis=0)).max() < 0.05
    assert live.controller.fault is None


def test_a_lost_reference_latches_a_hold(live):
    live.silent = {"reference"}
    assert_allclose(live.run(0.5)[-1], GRAVITY)
    live.silent = set()
    live.run(0.5)
    assert (live.controller.mode, live.controller.fault) == (
        Mode.HOLDING,
        "the reference stopped coming",
    )


def test_after_the_arm_was_moved_it_resumes_from_there_without_a_jump(live):
    live.run(0.1)
    live.time, live.position = live.time + 2.0, np.array([0.4, 0.0])
    holding = live.run(0.5)
    assert "no state came" in live.controller.fault
    live.controller.enable()
    assert_allclose([holding[-1], live.run(0.5)[-1]], [GRAVITY * np.cos(0.4)] * 2)
    assert live.controller.fault is None
