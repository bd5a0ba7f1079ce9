from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from armtrim import InputError, Loop, load_robot
from armtrim.control.output import PositionOutput
from armtrim.control.setpoints import Setpoint
from armtrim.control.stop import Stop
from armtrim.model.dynamics import Physics, TorqueModel
from armtrim.model.friction import LOAD, REFINEMENT_COUNT, REFINEMENT_GROUPS, Actuators
from armtrim.model.servo import Servos
from armtrim.model.version import as_commanded, new_version
from armtrim.reference.random_motions import random_trajectory
from armtrim.reference.trajectory import Trajectory
from armtrim.registry.store import load_version
from armtrim_bench.arms import errors_rad
from armtrim_sim.arm import SimulatedArms
from armtrim_sim.controllers import SimControllerManager
from armtrim_sim.rollout import Rollout, tracking_error
from support import TWO_LINK_PROFILE, use_path

seeds = st.integers(0, 2**32 - 1)
GAINS = TWO_LINK_PROFILE.splitlines()[-1]
STREAMS = (
    "kind: trajectory, interface: position",
    "kind: trajectory, interface: effort, robot_adds_gravity: false",
)


@given(seeds)
def test_a_stop_is_smooth_and_within_the_limits(arm, seed):
    position, velocity = np.random.default_rng(seed).uniform(-2.5, 2.5, (2, 2))
    model = TorqueModel(arm, Physics.nominal(arm).inertias)
    stop = Stop(arm.limits, model, Actuators.ideal(2), 3.0, position, velocity, points=400)
    path, speed, braking, _ = stop.rows.transpose(1, 0, 2)
    assert_allclose([path[0], speed[0], speed[-1]], [position, velocity, [0, 0]], atol=1e-12)
    assert_allclose(np.gradient(path, stop.time, axis=0), speed, atol=1e-3)
    assert_allclose(np.gradient(speed, stop.time, axis=0)[1:-1], braking[1:-1], atol=1e-3)
    assert np.abs(braking).max() <= 10.0 + 1e-9


@given(seeds)
def test_no_model_takes_a_position_command_past_its_offset_or_a_joint_limit(seed):
    robot, random = load_robot("so101"), np.random.default_rng(seed)
    wild = replace(Physics.nominal(robot), servos=Servos(random.normal(0, 10, (5, 6))))
    output = PositionOutput(robot, wild)
    position = random.uniform(robot.limits.lower, robot.limits.upper)
    setpoint = Setpoint(position, *random.normal(0, 3, (4, 5)))
    command = output.command(setpoint, output.feedforward(setpoint), *np.zeros((2, 5)), 0.02)
    assert np.abs(command - setpoint[0]).max() <= 0.6 + 1e-12
    assert ((robot.limits.lower <= command) & (command <= robot.limits.upper)).all()


@pytest.mark.parametrize(
    ("command", "gains", "most_rad"),
    [
        ("kind: position", "", 0.03),
        ("kind: velocity", "gains: {kp: [10, 10], kd: [0, 0], ki: [0, 0]}", 0.01),
        (STREAMS[0], "", 0.03),
        (STREAMS[1], GAINS, 0.01),
    ],
)
def test_every_command_mode_tracks(profile, command, gains, most_rad):
    robot = load_robot(use_path(profile, command, gains))
    motion = random_trajectory(robot, np.random.default_rng(0), 5.0)
    log = Rollout(robot, Loop(robot), SimulatedArms(robot)).run(motion)
    assert np.ptp(log.position, axis=0).min() > 0.2
    assert tracking_error(log) < most_rad


@pytest.mark.parametrize("command", STREAMS)
def test_when_the_stream_stops_the_stock_controller_brakes_and_holds(profile, command):
    robot = load_robot(use_path(profile, command, GAINS))
    loop, cell, positions = Loop(robot), SimControllerManager(robot, SimulatedArms(robot)), []
    loop.follow([0, 3], [[0, 0], [1.6, -1]], np.zeros((2, 2)), np.zeros((2, 2)))
    for time in 0.002 * np.arange(2000):
        reading = cell.read()
        loop.step(time, reading.position, reading.velocity, reading.effort)
        if time < 1.5 and (stream := loop.controller.stream()):
            assert stream.time[0] == pytest.approx(time - 0.02)
            cell.ours.receive(stream, time)
        cell.advance(time)
        positions.append(reading.position)
    assert 0.85 < positions[-1][0] < 1.0
    assert np.ptp(positions[1500:], axis=0).max() < 0.01


@pytest.mark.parametrize("name", ["so101", "fr3"])
def test_it_beats_the_stock_controller_threefold(name):
    errors = list(errors_rad(name, (10.0, 6.0, 3.0)).values())
    assert errors[-1] < errors[0] / 3


def test_a_servo_with_play_holds_for_30_s_without_buzzing():
    robot = load_robot("so101")
    rollout = Rollout(robot, Loop(robot), SimulatedArms(robot))
    rollout.run(Trajectory.through(np.array([0, 1, 2.0]), robot.home + np.c_[[0, 0.5, 0.5]]))
    log = rollout.run(Trajectory.resting(robot.home + 0.5, 30.0))
    assert np.ptp(log.command, axis=0).max() < 1e-9
    assert np.ptp(log.position, axis=0).max() < 0.002


def test_a_ur_is_sent_only_the_friction_that_it_leaves():
    robot = load_robot("ur5e_effort")
    whole = load_version(robot, "ur5e")
    before, after = (
        v.physics.actuators.coefficients[2] for v in (whole, as_commanded(whole, robot))
    )
    assert_allclose(after[:6], before[:6] * [0.3, 0.3, 0.3, 0.2, 1, 1])


@pytest.mark.parametrize(
    ("command", "gains", "cause"),
    [
        ("kind: trajectory", GAINS, "needs 'command.interface'"),
        ("kind: trajectory, interface: effort", GAINS, "robot_adds_gravity"),
        ("kind: velocity", "", "needs 'gains'"),
        ("kind: position, interface: effort", GAINS, "takes no 'command.interface'"),
    ],
)
def test_nothing_that_matters_has_a_silent_default(profile, command, gains, cause):
    with pytest.raises(InputError, match=cause):
        Loop(load_robot(use_path(profile, command, gains)))


def test_a_position_arm_needs_no_measured_velocity():
    robot = load_robot("so101")
    loop = Loop(robot)
    assert np.abs(loop.step(0.0, robot.home, None) - robot.home).max() < 0.1
    assert loop.fault is None


def test_after_a_burst_of_bad_states_the_stream_goes_on_from_where_the_last_one_is(profile):
    robot = load_robot(use_path(profile, STREAMS[0], ""))
    loop, cell, commands = Loop(robot), SimControllerManager(robot, SimulatedArms(robot)), []
    loop.follow([0, 3], [[0, 0], [1.6, -1]], np.zeros((2, 2)), np.zeros((2, 2)))
    for time in 0.002 * np.arange(1100):
        reading = cell.read()
        loop.step(time, reading.position * (np.nan if 1.5 < time < 1.59 else 1), reading.velocity)
        if stream := loop.controller.stream():
            cell.ours.receive(stream, time)
        cell.advance(time)
        commands.append(cell.ours.commanded.position[0])
    assert loop.fault
    assert -1e-4 < np.diff(commands).min() < np.diff(commands).max() < 0.003


def test_a_position_arm_is_never_sent_home_for_want_of_a_state():
    robot = load_robot("ur5e")
    assert_allclose(Loop(robot).step(np.nan, np.ones(6), np.zeros(6)), 1.0)
    with pytest.raises(InputError, match="valid state"):
        Loop(robot).step(0.0, np.full(6, np.nan), np.zeros(6))


def test_friction_that_falls_with_load_is_not_fed_forward(arm):
    weights, actuators = np.zeros((2, REFINEMENT_COUNT)), Actuators.ideal(2)
    weights[:, REFINEMENT_GROUPS["load_speed_curve"]] = [[0.1, -0.85, 0], [0.1, -0.05, 0]]
    actuators.coefficients[:, LOAD] = 0.05
    physics = replace(Physics.nominal(arm), actuators=replace(actuators, refinements=weights))
    version = as_commanded(new_version(arm, physics, "recorded", "test"), arm)
    curves = version.physics.actuators.refinements[:, REFINEMENT_GROUPS["load_speed_curve"]]
    assert_allclose(curves.sum(axis=1), [-0.05, 0.05], atol=1e-6)
