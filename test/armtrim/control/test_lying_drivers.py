"""What a simulated arm really does when its driver's reports are wrong, or it cannot move."""

from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose

from armtrim import Loop, load_robot
from armtrim.control.faults import FaultCode
from armtrim.control.supervisor import Event, Mode
from armtrim.reference.trajectory import Trajectory
from armtrim_sim.arm import Reading, SimulatedArms
from armtrim_sim.controllers import SimControllerManager

SETTLE_S = 0.8


@dataclass
class Outcome:
    """The first joint's true motion from the moment of the fault, and the loop at the end."""

    travel: np.ndarray
    speed: np.ndarray
    loop: Loop

    @property
    def code(self):
        fault = self.loop.controller.fault
        return None if fault is None else fault.code

    def rests(self):
        return np.ptp(self.travel[-len(self.travel) // 10 :]) < 0.005


def run(name, move_rad, move_s, fault_at_s, corrupt=None, blocked_s=0.0, paused=False):
    """Move the first joint, with a fault that starts `fault_at_s` into the move."""
    robot = load_robot(name)
    period_s = robot.drive.period_s
    loop = Loop(robot)
    arm = SimulatedArms(robot)
    manager = SimControllerManager(robot, arm)
    goal = robot.home + move_rad * np.eye(len(robot.joints))[0]
    rest = np.zeros((2, len(robot.joints)))
    loop.follow([SETTLE_S, SETTLE_S + move_s], [robot.home, goal], rest, rest)
    begins_s = SETTLE_S + fault_at_s
    first = None
    speeds = []
    for time in np.arange(0.0, begins_s + (3.5 if name == "so101" else 2.5), period_s).tolist():
        reading = manager.read()
        if time >= begins_s:
            first = first or reading
            speeds.append(arm.true_velocity[0, 0])
            reading = corrupt(reading, first) if corrupt else reading
        is_blocked = begins_s <= time < begins_s + blocked_s
        loop.controller.paused = paused and is_blocked
        command = loop.step(time, reading.position, reading.velocity, reading.effort)
        if not robot.drive.streams:
            manager.ours.receive(command, time)
        elif stream := loop.controller.stream():
            manager.ours.receive(stream, time)
        if is_blocked:
            arm.advance_braked(np.zeros(len(robot.joints)))
        else:
            manager.advance(time)
    speed = np.array(speeds)
    return Outcome(np.cumsum(speed) * period_s, np.abs(speed), loop)


def all_frozen(_, first):
    return first


def frozen_without_effort(_, first):
    return Reading(first.position, first.velocity, None)


def one_frozen(reading, first):
    fields = ("position", "velocity", "effort")
    return Reading(*(np.append(getattr(first, f)[0], getattr(reading, f)[1:]) for f in fields))


@pytest.mark.parametrize("freeze", [all_frozen, one_frozen, frozen_without_effort])
@pytest.mark.parametrize("name", ["ur5e_reference", "ur5e", "so101"])
def test_a_reading_that_freezes_in_motion_stops_the_arm(name, freeze):
    outcome = run(name, 0.8, 2.0, 1.0, freeze)  # at 0.75 rad/s
    assert outcome.code is FaultCode.STATE_FROZEN
    assert outcome.travel.max() < 0.3
    assert outcome.speed.max() < 1.5 * 0.75 + 0.3
    assert outcome.rests()


@pytest.mark.parametrize(
    ("freeze", "move_rad", "most_rad"),
    [(all_frozen, 0.05, 0.06), (one_frozen, 0.05, 0.06), (frozen_without_effort, 0.05, 0.5)],
)
def test_a_reading_that_froze_at_rest_is_found_when_the_arm_is_to_move(freeze, move_rad, most_rad):
    outcome = run("ur5e_reference", move_rad, 1.5, -0.1, freeze)
    assert outcome.code in (FaultCode.STATE_FROZEN, FaultCode.STALLED)
    assert np.abs(outcome.travel).max() < most_rad
    assert outcome.rests()


def test_a_move_too_small_to_stall_does_not_drive_a_dead_reading_for_ever():
    outcome = run("ur5e_reference", 0.008, 0.3, -0.1, frozen_without_effort)
    assert np.abs(outcome.travel).max() < 0.5
    assert outcome.rests()


@pytest.mark.parametrize("name", ["fr3", "ur5e_torque"])
def test_a_stock_controller_that_reads_true_states_holds_an_arm_whose_topic_froze(name):
    outcome = run(name, 0.8, 2.0, 1.0, all_frozen)
    assert outcome.code is FaultCode.STATE_FROZEN
    assert np.abs(outcome.travel).max() < 0.15
    assert outcome.speed.max() < 1.5 * 0.75 + 0.3


@pytest.mark.parametrize("factor", [-1.0, 0.0, 57.3, 1e-3])
def test_torque_feedback_stops_using_a_velocity_that_the_positions_contradict(factor):
    def scaled(reading, _):
        return Reading(reading.position, factor * reading.velocity, reading.effort)

    outcome = run("ur5e_reference", 0.5, 2.0, 1.0, scaled)  # at 0.47 rad/s
    assert outcome.code in (FaultCode.STATE_VELOCITY, FaultCode.STATE_FROZEN)
    assert np.abs(outcome.travel).max() < 0.1
    assert outcome.speed.max() < 1.5 * 0.47 + 0.3
    assert outcome.rests()


def test_a_servo_arm_follows_and_brakes_although_its_speed_lacks_a_sign():
    robot = load_robot("so101")
    loop = Loop(robot)
    rest = np.zeros((2, 5))
    loop.follow([0.5, 2.5], [robot.home, robot.home - 0.5], rest, rest)
    motion = Trajectory.through(np.array([0.5, 2.5]), np.array([robot.home, robot.home - 0.5]))
    states = motion.sample(0.02 * np.arange(76))
    reported = np.where(states.velocity < 0, 50.27 - states.velocity, 0.0)
    for time, position, velocity in zip(states.time, states.position, reported, strict=True):
        loop.step(time, position, velocity)
    assert loop.fault is None
    after_a_gap = [loop.step(1.8 + 0.02 * k, position, velocity) for k in range(30)]
    assert "no state came" in loop.fault
    assert np.abs(np.array(after_a_gap)[:, 0] - position[0]).max() < 0.05


@pytest.mark.parametrize("false_rad", [1e-308, 0.7])
def test_a_pose_that_the_arm_cannot_have_reached_is_never_believed(false_rad):
    def false_pose(reading, _):
        return Reading(np.full(6, false_rad), np.zeros(6), reading.effort)

    outcome = run("ur5e_reference", 0.0, 1.0, 0.0, false_pose)
    assert outcome.code is FaultCode.STATE_JUMP
    assert_allclose(outcome.loop.controller.states.position, outcome.loop.robot.home, atol=0.02)
    assert np.abs(outcome.travel).max() < 0.01


@pytest.mark.parametrize("name", ["ur5e_reference", "ur5e", "fr3"])
def test_an_arm_that_was_blocked_does_not_lunge_when_it_is_freed(name):
    outcome = run(name, 0.32, 5.0, 1.7, blocked_s=1.6)  # at up to 0.12 rad/s
    assert outcome.code in (FaultCode.STALLED, FaultCode.STATE_FROZEN)  # it halts in one cycle
    assert outcome.speed.max() < 0.2
    assert np.abs(outcome.travel).max() < 0.02


def test_a_reading_that_halts_from_speed_is_not_fed_back():
    def halted(reading, first):
        return Reading(first.position, np.zeros(6), reading.effort)

    outcome = run("ur5e_reference", 0.8, 2.0, 1.0, halted)
    assert outcome.code is FaultCode.STATE_FROZEN
    assert outcome.travel.max() < 0.15
    assert outcome.speed.max() < 1.5 * 0.75 + 0.3


def test_the_joints_whose_readings_are_alive_keep_their_feedback(arm):
    loop = Loop(arm)
    holding = loop.step(0.0, np.zeros(2), np.zeros(2))
    for cycle in range(1, 51):
        command = loop.step(0.002 * cycle, [np.nan, -0.0001 * cycle], [np.nan, -0.05])
    assert_allclose(command - holding, [0.0, 900 * 0.005 + 75 * 0.05])


def test_a_driver_that_repeats_a_state_for_a_few_cycles_causes_no_fault():
    readings = []

    def late_packet(reading, first):
        readings.append(reading)
        return first if len(readings) <= 5 else reading

    assert run("ur5e_reference", 0.8, 2.0, 1.0, late_packet).code is None


def test_a_servo_is_not_thrown_back_to_a_reading_that_may_be_dead():
    outcome = run("so101", 0.3, 2.0, -0.1, frozen_without_effort)  # at up to 0.28 rad/s
    assert outcome.code is FaultCode.STALLED
    assert np.abs(outcome.travel[2:] - outcome.travel[:-2]).max() / 0.04 < 1.5 * 0.28 + 0.3
    assert outcome.rests()


def test_a_robot_that_was_paused_in_a_slow_move_does_not_step_on_resuming():
    outcome = run("ur5e", 0.04, 2.0, 0.7, blocked_s=1.5, paused=True)
    assert outcome.code is FaultCode.STALLED
    assert np.abs(outcome.travel).max() < 0.005


@pytest.mark.parametrize("name", ["ur5e_reference", "so101"])
def test_a_joint_that_only_sticks_is_no_fault(name):
    outcome = run(name, 0.01, 2.0, 0.0)
    assert np.mean(outcome.speed < 1e-4) > 0.2
    assert outcome.code is None


def test_a_stamp_that_jitters_back_is_dropped(arm):
    loop = Loop(arm)
    stamps = 0.002 * np.arange(500) + np.random.default_rng(0).uniform(-0.0015, 0.0015, 500)
    assert np.diff(stamps).min() < 0
    commands = [loop.step(time, np.zeros(2), np.zeros(2)) for time in stamps]
    assert loop.fault is None
    assert np.ptp(commands, axis=0).max() < 1e-9


@pytest.mark.parametrize("seed", range(3))
def test_a_joint_on_the_seam_of_its_readings_is_never_sent_a_turn(seed):
    robot = load_robot("gen3")
    loop = Loop(robot)
    random = np.random.default_rng(seed)
    position = robot.home.copy()
    streamed = []
    for cycle in range(900):
        position[2] = random.choice([-1, 1]) * (np.pi - 1e-5)
        if cycle == 100:
            loop.controller.hold()
            loop.controller.handle(Event.STAND_DOWN)
        if cycle == 600:
            loop.controller.enable()
            rest = np.zeros((2, 7))
            loop.follow([0.7, 5.0], [position, position + 0.01], rest, rest)
        loop.step(0.001 * cycle, position, np.zeros(7))
        if stream := loop.controller.stream():
            streamed.extend(stream.position[:, 2])
    assert loop.controller.mode is Mode.FOLLOWING
    assert np.ptp(streamed) < 0.01


def test_a_noisy_effort_that_falls_silent_shows_a_freeze_before_the_arm_is_to_move():
    outcome = run("ur5e_reference", 0.0, 1.0, 1.0, all_frozen)
    assert outcome.code is FaultCode.STATE_FROZEN
    assert np.abs(outcome.travel).max() < 0.002
