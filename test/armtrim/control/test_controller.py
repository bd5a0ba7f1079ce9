import contextlib
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from armtrim import ArmtrimError, InputError, load_robot
from armtrim.control.authority import RAMP_S
from armtrim.control.controller import Checkpoint, Controller
from armtrim.control.faults import Fault, FaultCode
from armtrim.control.feedforward import DynamicsStage
from armtrim.control.supervisor import Event, Mode
from armtrim.model.dynamics import Physics
from armtrim.model.friction import COULOMB
from armtrim.model.version import nominal_version
from armtrim.reference.generator import ReferenceGenerator
from armtrim.signals import Motion
from policies import proportional_policy
from support import edit

# By hand, for the two-link arm stretched out level.
GRAVITY = -9.81 * np.array([4 * 0.2 + 2 * 0.55, 2 * 0.15])


class Bench:
    """A controller on a clamped arm, with stages that can be silenced."""

    def __init__(self, robot, version=None):
        version = version or nominal_version(robot)
        self.controller, self.time, self.position = Controller(robot, version), 5.0, np.zeros(2)
        self.reference, self.dynamics = ReferenceGenerator(robot), DynamicsStage(robot, version)
        self.residual, self.silent, self.velocity = 0.0, set(), np.zeros(2)

    def run(self, duration_s):
        controller, commands = self.controller, []
        for _ in range(round(duration_s / 0.002)):
            self.time += 0.002
            request = controller.request_windows(self.time, self.position)
            for window in self.reference.answer(request) if request else []:
                self._deliver(window)
            commands.append(controller.step(self.time, self.position, self.velocity))
        return np.array(commands)

    def _deliver(self, window):
        model = self.dynamics.process(window)
        if "reference" not in self.silent:
            self.controller.setpoints.add_reference(window)
        if "dynamics" not in self.silent:
            self.controller.setpoints.add_model(model)
        if "policy" not in self.silent:
            self.controller.setpoints.add_residual(
                model.motion.time, self.residual + 0 * model.torque
            )


@pytest.fixture
def live(arm):
    bench = Bench(arm)
    bench.run(0.5)
    bench.controller.enable()
    bench.run(RAMP_S)
    return bench


def test_enabling_starts_from_gravity_and_ramps_to_each_joints_authority(arm):
    bench = Bench(arm)
    bench.residual = 4.0
    bench.controller.authority.set_target([1.0, 0.25])
    bench.run(0.5)
    bench.controller.enable()
    added = bench.run(1.5) - GRAVITY
    assert_allclose([added[0], added[249], added[-1]], [[0, 0], [2, 1], [4, 1]], atol=0.02)


@pytest.mark.parametrize("scale", [[1.5], [1, 1, 1], [np.nan], "all"])
def test_authority_is_from_zero_to_one(live, scale):
    with pytest.raises(InputError, match="1 or 2 numbers from 0 to 1"):
        live.controller.authority.set_target(scale)


def test_enabling_goes_on_with_the_command_of_the_controller_before(arm):
    bench = Bench(arm)
    bench.run(0.5)
    bench.controller.enable(stock_command=GRAVITY - 6.0)
    assert_allclose(bench.run(3.0), np.tile(GRAVITY - 6.0, (1500, 1)))


def test_going_live_again_after_another_controller_moved_the_arm_makes_no_jump(live):
    live.controller.hold()
    live.run(0.5)
    live.controller.handle(Event.RELEASE_DUE)
    live.controller.handle(Event.RELEASED)
    assert live.controller.mode is Mode.IDLE
    for _ in range(20):
        live.position = live.position + np.array([0.04, 0.0])
        live.run(0.05)
    live.run(0.5)
    live.controller.enable()
    assert_allclose(live.run(0.5), np.tile(GRAVITY * np.cos(0.8), (250, 1)))


def test_a_second_publisher_of_zeros_is_rejected_and_prevents_enabling(arm):
    bench = Bench(arm)
    bench.position = np.array([1.0, 1.0])
    bench.run(0.5)
    bench.controller.step(bench.time, np.zeros(2), np.zeros(2))
    bench.run(1.0)
    with pytest.raises(ArmtrimError, match="second state publisher"):
        bench.controller.enable()
    bench.run(1.5)
    bench.controller.enable()


def test_an_arm_that_was_blocked_and_then_moved_is_held_where_it_was_left(live):
    walk(live, [0.02, 0.0])
    wound = live.run(0.2)[-1] - GRAVITY
    for _ in range(40):
        walk(live, live.position + np.array([0.01, 0.0]))
    assert wound[0] < -45
    assert "shoulder is 0.3" in live.controller.fault.text
    assert_allclose(live.run(1.0)[-1], GRAVITY * np.cos(0.42))


@pytest.mark.parametrize(("hertz", "fades"), [(1.0, False), (10.0, True)])
def test_oscillation_fades_the_residual(profile, hertz, fades):
    edit(profile, "ki: [5200, 3600]", "ki: [0, 0]")
    bench = Bench(load_robot(profile))
    bench.residual = 5.0
    bench.run(0.5)
    bench.controller.enable()
    for cycle in range(1001):
        position = np.array([0.0, 0.01 * np.sin(2 * np.pi * hertz * 0.002 * cycle)])
        bench.velocity = (position - bench.position) / 0.002
        bench.position = position
        bench.run(0.002)
    bench.velocity = np.zeros(2)
    assert_allclose(bench.run(0.5)[-1], GRAVITY + 5.0 * (not fades), atol=1e-6)
    assert bench.controller.oscillation.joint == (1 if fades else None)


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
    assert live.controller.setpoints.stale == ["model torque", "residual"]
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
    assert live.controller.mode is Mode.HOLDING
    assert live.controller.fault.code is FaultCode.REFERENCE_TIMEOUT


def test_after_the_arm_was_moved_it_resumes_from_there_without_a_jump(live):
    live.run(0.1)
    live.time, live.position = live.time + 2.0, np.array([0.4, 0.0])
    holding = live.run(0.7)
    assert "no state came" in live.controller.fault.text
    live.controller.enable()
    assert_allclose([holding[-1], live.run(0.5)[-1]], [GRAVITY * np.cos(0.4)] * 2)
    assert live.controller.fault is None


def walk(bench, goal):
    for position in np.linspace(bench.position, goal, 30):
        bench.velocity = (position - bench.position) / 0.002
        bench.position = position
        bench.run(0.002)
    bench.velocity = np.zeros(2)


@pytest.mark.parametrize(("false_pose", "skew_s"), [([0.0, 0.0], 0.3), ([0.3, 0.1], 0.0)])
def test_a_second_publisher_is_not_believed_when_the_real_one_pauses(arm, false_pose, skew_s):
    bench = Bench(arm)
    bench.position = np.array([1.0, 1.0])
    bench.run(0.5)
    bench.controller.enable()
    assert (
        bench.controller.compute_command(bench.time + skew_s, np.array(false_pose), np.zeros(2))
        is None
    )
    holding = bench.run(0.1)[-1]
    bench.position = np.array(false_pose)
    assert_allclose(bench.run(3.0)[-1], holding)
    assert_allclose(bench.controller.states.position, 1.0)


def test_an_arm_that_was_moved_far_during_a_gap_is_believed_once_it_stays_there(live):
    live.time, live.position = live.time + 2.0, np.array([1.5, 0.0])
    assert_allclose(live.run(0.5)[-1], GRAVITY * np.cos(1.5))


def test_without_states_it_keeps_what_carries_an_unknown_payload(live):
    live.position = np.array([0.004, 0.0])
    live.run(0.5)
    live.position = np.zeros(2)
    carrying = live.run(0.05)[-1]
    live.controller.stop_at_measured_pose(Fault(FaultCode.STATE_TIMEOUT, "no states"))
    assert carrying[0] < GRAVITY[0] - 10
    assert_allclose(live.controller.open_loop_command(0.02), carrying)


def test_a_guard_starts_from_the_controllers_pose_and_load(arm):
    guard = Controller(arm, nominal_version(arm))
    expected = GRAVITY * np.cos(1.0) + [-9, 0]
    checkpoint = Checkpoint(5.0, np.array([1.0, 0.0]), np.ones(2), expected, expected)
    guard.take_over(Fault(FaultCode.CONTROLLER_LOST, "silent"), checkpoint)
    assert guard.compute_command(5.1, np.zeros(2), np.zeros(2)) is None
    assert_allclose(guard.open_loop_command(0.02), expected)
    assert_allclose(guard.step(5.12, np.array([1.0, 0.0]), np.zeros(2)), expected)


def test_a_stamp_that_stops_advancing_is_a_fault(live):
    faults = []
    for _ in range(60):
        live.controller.step(live.time, live.position, np.zeros(2))
        faults.append(live.controller.fault)
    assert faults[40] is None
    assert "stopped advancing" in faults[-1].text


def test_enabling_never_pulls_a_held_arm_back(live):
    live.controller.hold(Fault(FaultCode.SWITCH_FAILED, "the arm was not taken over"))
    live.run(0.5)
    walk(live, [0.2, 0.0])
    live.run(0.5)
    for _ in range(500):
        with contextlib.suppress(ArmtrimError):
            live.controller.enable()
        command = live.run(0.002)[-1]
    assert live.controller.mode is Mode.FOLLOWING
    assert_allclose(command, GRAVITY * np.cos(0.2))


def loaded(arm):
    return replace(Physics.nominal(arm), payload=np.array([2.0, 0.6, 0.0, 0.0]))


def test_turning_the_trim_off_at_part_authority_makes_no_step(arm):
    bench = Bench(arm, replace(nominal_version(arm), physics=loaded(arm)))
    bench.controller.authority.set_target(0.25)
    bench.run(0.5)
    bench.controller.enable()
    before = bench.run(1.0)[-1]
    bench.controller.set_model(trim=False)
    assert_allclose(bench.run(0.3), np.tile(before, (150, 1)))


def test_enabling_a_held_arm_makes_no_step_although_the_model_has_changed(live, arm):
    live.controller.hold()
    live.run(0.1)
    live.dynamics.estimates.put(live.time, loaded(arm))
    live.controller.set_model(physics=loaded(arm), effective_s=live.time)
    held = live.run(1.0)[-1]
    live.controller.enable()
    assert_allclose(live.run(0.3), np.tile(held, (150, 1)))


def test_no_motion_is_taken_before_the_switch_has_given_us_the_arm(arm):
    bench = Bench(arm)
    bench.run(0.5)
    bench.controller.enable(by_switch=True)
    bench.run(0.1)
    assert bench.controller.request_windows(bench.time + 0.05, bench.position).rest_at is not None
    bench.controller.handle(Event.ACQUIRED)
    assert bench.controller.request_windows(bench.time + 0.1, bench.position).rest_at is None


def test_the_clamp_on_the_residual_is_that_of_the_policy_in_force(live, arm):
    live.residual = 1e4
    narrow = live.run(0.6)[-1] - GRAVITY
    wider = proportional_policy(arm, 0.0, 0.0)
    live.controller.set_model(policy=wider, effective_s=live.time)
    assert_allclose(live.run(0.6)[-1] - GRAVITY, wider.labels.bound)
    assert (wider.labels.bound > narrow).all()
    live.controller.set_model(policy=nominal_version(arm).policy, effective_s=live.time)
    assert_allclose(live.run(1.0)[-1] - GRAVITY, narrow)


@pytest.mark.parametrize(
    ("trim", "authority", "given_back_nm"), [(True, 1.0, 2.0), (True, 0.5, 1.0), (False, 1.0, 0.0)]
)
def test_the_integral_gives_back_the_friction_that_is_now_fed_forward(
    live, arm, trim, authority, given_back_nm
):
    physics = Physics.nominal(arm)
    physics.actuators.coefficients[:, COULOMB] = 2.0
    live.controller.set_model(physics=physics, trim=trim, effective_s=live.time)
    live.controller.authority.set_target(authority)
    live.position = np.array([-0.001, 0.0])
    live.run(1.0)
    live.position = np.zeros(2)
    wound = live.run(0.05)[-1] - GRAVITY
    assert wound[0] > 5

    # For one cycle the reference is to move, without the arm's error changing.
    time = live.time + 0.002 * np.arange(30)
    still = np.zeros((30, 2))
    speed = still.copy()
    speed[1, 0] = 0.01
    live.controller.setpoints.add_reference(Motion(time, still, speed, still))
    assert_allclose(live.run(0.004)[-1] - GRAVITY, wound - [given_back_nm, 0], atol=1e-6)
