"""The limiter alone, and the commands that leave the loop, judged by their finite differences."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from armtrim import Loop, load_robot
from armtrim.control.limiter import MotionLimiter
from armtrim.limits import JointLimits
from armtrim.model.version import nominal_version
from armtrim_sim.controllers import controller_for
from support import TWO_LINK_PROFILE, use_path

seeds = st.integers(0, 2**32 - 1)
periods = st.sampled_from([0.001, 0.002, 0.01, 0.02])
SLACK = 1.0101


def started(period_s, acceleration=40.0, jerk=4000.0, continuous=False):
    one = np.ones(1)
    reach = np.inf if continuous else 1.0
    rates = [3.0 * one, acceleration * one, jerk * one, one, one, one]
    limiter = MotionLimiter(
        JointLimits(-reach * one, reach * one, *rates, one == continuous), period_s
    )
    limiter.start(*np.zeros((3, 1)))
    return limiter


def limited(limiter, targets, period_s):
    return np.array([limiter.position(np.array([target]), period_s)[0] for target in targets])


def peaks(commands, period_s):
    return [np.abs(np.diff(commands, order, axis=0)).max() / period_s**order for order in (1, 2, 3)]


@given(seeds, periods, st.sampled_from([(40.0, 4000.0), (5.0, 4000.0), (10.0, 100.0)]))
def test_no_targets_take_the_commands_past_a_limit(seed, period_s, rates):
    random = np.random.default_rng(seed)
    steps = np.repeat(random.uniform(-1, 1, 10), random.integers(1, 80, 10))
    noise = random.normal(0, 10 ** random.uniform(-6, -1), len(steps))
    ramp = random.uniform(-5, 5) * period_s * np.arange(len(steps))
    targets = np.clip(steps + noise + ramp, -1, 1)
    commands = np.append(np.zeros(3), limited(started(period_s, *rates), targets, period_s))
    assert (np.array(peaks(commands, period_s)) <= SLACK * np.array([3.0, *rates])).all()
    assert np.abs(commands).max() <= 1 + 1e-6


@given(periods, st.floats(-4, -0.1))
def test_a_step_is_reached_exactly_and_promptly(period_s, exponent):
    step = 10**exponent
    quickest_s = step / 3 + 2 * np.sqrt(step / 40)
    cycles = round((quickest_s + 0.2 + 10 * period_s) / period_s)
    commands = limited(started(period_s), np.full(cycles, step), period_s)
    assert commands.max() <= step + min(4000 * period_s**3, 0.004)  # it may look like a start
    assert commands[-1] == step


@pytest.mark.parametrize("period_s", [0.001, 0.002, 0.02])
def test_a_motion_within_the_limits_comes_out_unchanged(period_s):
    targets = 0.25 * (1 - np.cos(np.arange(0, 2, period_s) * 3.5)) ** 2 * 0.8
    assert_array_equal(limited(started(period_s), targets, period_s), targets)


def test_jitter_in_the_stamps_costs_little_accuracy():
    random = np.random.default_rng(0)
    time = np.sort(0.002 * np.arange(1, 1000) + random.uniform(-0.0015, 0.0015, 999))
    grid = 0.002 * np.arange(1002)
    targets = np.interp(time, grid, 0.2 * (1 - np.cos(3.5 * grid)) ** 2)
    limiter = started(0.002)
    steps = zip(targets, np.diff(time, prepend=0.0), strict=True)
    commands = [limiter.position(np.array([target]), step_s)[0] for target, step_s in steps]
    assert_allclose(commands, targets, atol=1e-4)


def test_a_continuous_joint_is_not_sent_the_long_way_round():
    commands = limited(started(0.002, continuous=True), np.full(200, 2 * np.pi - 0.01), 0.002)
    assert_allclose([commands.max(), commands[-1]], [0.0, -0.01], atol=1e-4)


def test_a_velocity_command_brakes_before_a_position_limit():
    limiter = started(0.002)
    position = np.zeros(1)
    velocities = [0.0, 0.0]
    for _ in range(500):
        velocities.append(limiter.velocity(np.array([9.0]), position, 0.002)[0])
        position = position + 0.002 * velocities[-1]
    assert 0.999 < position[0] <= 1.0
    assert (
        np.array(peaks(np.cumsum(velocities) * 0.002, 0.002)) <= SLACK * np.array([3, 40, 4000])
    ).all()


@pytest.mark.parametrize("trouble", ["nan", "blocked", "residual"])
@pytest.mark.parametrize(
    ("command", "gains"),
    [
        ("kind: position", ""),
        ("kind: velocity", "gains: {kp: [10, 10], kd: [0, 0], ki: [0, 0]}"),
        ("kind: trajectory, interface: position", ""),
        ("kind: effort, robot_adds_gravity: false", TWO_LINK_PROFILE.splitlines()[-1]),
    ],
    ids=["position", "velocity", "stream", "effort"],
)
def test_what_leaves_the_loop_keeps_the_limits_whatever_happens(profile, command, gains, trouble):
    robot = load_robot(use_path(profile, command, gains))
    loop = Loop(robot, nominal_version(robot))
    rest = np.zeros((2, 2))
    loop.follow([0.1, 2.1], [[0, 0], [1.6, -1]], rest, rest)
    stock = controller_for(robot)
    position, velocity = rest
    sent = []
    for time in (0.002 * np.arange(900)).tolist():
        troubled = time > 1.0
        if troubled and trouble == "residual":  # a policy gone wild
            window = 0.05 * (time // 0.05 + 1) + 0.002 * np.arange(30)
            loop.controller.setpoints.add_residual(window, np.full((30, 2), (-1) ** (time // 0.1)))
        seen = position + np.nan if troubled and trouble == "nan" else position
        sent.append(loop.step(time, seen, velocity))
        if robot.drive.streams:
            stream = loop.controller.stream()
            if stream is not None:
                stock.receive(stream, time)
            sent[-1] = stock.update(time, 0.002, position, velocity)
        if troubled and trouble == "blocked":
            velocity = rest[0]
        elif loop.controller.setpoint is not None:
            position, velocity = loop.controller.setpoint[:2]
    sent = np.array(sent)
    limits = robot.limits
    if robot.drive.interface == "effort":
        assert (np.abs(np.diff(sent, axis=0)) <= SLACK * 0.002 * limits.torque_rate).all()
        return
    if robot.drive.interface == "velocity":
        sent = 0.002 * np.cumsum(sent, axis=0)
    # A stream has a point every 10 ms, and the stock controller's cubics lie between them.
    every = 5 if robot.drive.streams else 1
    found = peaks(sent[every - 1 :: every], 0.002 * every)
    assert found[0] > 1.0
    allowed = [limits.velocity.max(), limits.acceleration.max(), limits.jerk.max()]
    assert (np.array(found) <= SLACK * np.array(allowed)).all(), found
