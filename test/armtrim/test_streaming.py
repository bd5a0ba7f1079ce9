"""`Loop.stream` on simulated arms."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from armtrim import ArmtrimError, InputError, Loop, load_robot
from armtrim.arrays import rms
from armtrim.reference.random_motions import random_trajectory
from armtrim.reference.trajectory import Trajectory
from armtrim_bench import stream
from armtrim_bench.learn.real import recordings
from armtrim_sim.arm import SimulatedArms
from armtrim_sim.rollout import Rollout

TIME = 0.3 + stream.PERIOD_S * np.arange(90)


@pytest.fixture(scope="module")
def so101():
    return load_robot("so101")


@pytest.fixture(scope="module")
def model(so101):
    return stream.simulated_model(so101)


def test_a_smooth_stream_is_tracked_far_better_than_when_it_is_sent_straight(so101, model):
    scores = stream.smooth_scores(so101, model, seed=5)
    gains = {case: straight.error / ours.error for case, (straight, ours) in scores.items()}
    assert gains["smooth"] > 5
    assert gains["bad link"] > 5
    assert gains["bad link, unstamped"] > 1.5


@pytest.mark.parametrize("identified", [False, True])
def test_jumps_do_not_fault_a_servo_that_trails_them(so101, model, identified):
    target = so101.home + np.select([TIME < 0.9, TIME < 1.2], [1.2, -1.0], 0.3)[:, None]
    loop = Loop(so101, model if identified else None)
    messages = stream.single_points(TIME, target)
    _, position = stream.streamed(so101, loop, SimulatedArms(so101), messages, 4.0)
    assert_allclose(position[-1], target[-1], atol=0.08)


@pytest.mark.parametrize("identified", [False, True])
def test_fast_teleoperation_does_not_fault_a_healthy_arm(data, so101, model, identified):
    _, logs = recordings("so101_lerobot", "train")
    target = np.clip(logs[2].target[130:280], so101.limits.lower, so101.limits.upper)
    robot = replace(so101, home=target[0])
    messages = stream.single_points(0.3 + stream.PERIOD_S * np.arange(len(target)), target)
    loop = Loop(robot, model if identified else None)
    _, position = stream.streamed(robot, loop, SimulatedArms(robot), messages, 6.0)
    assert_allclose(position[-1], target[-1], atol=0.1)


def test_online_learning_improves_a_stream_from_the_urdf_alone(so101):
    motion = random_trajectory(so101, np.random.default_rng(3), 14.0).shifted(0.3)
    points = motion.evenly(stream.PERIOD_S)
    messages = stream.single_points(points.time, points.position)

    def late_error(loop):
        time, position = stream.streamed(so101, loop, SimulatedArms(so101), messages, 14.0)
        return rms((motion.sample(time).position - position)[time > 9.0])

    assert late_error(Loop(so101, adapt=True)) < late_error(None) / 2


def test_a_planned_move_that_the_servo_trails_is_still_a_fault(so101):
    move = Trajectory.through(np.array([0.0, 0.7]), np.array([so101.home, so101.home + 1.2]))
    with pytest.raises(ArmtrimError, match="off its reference"):
        Rollout(so101, Loop(so101), SimulatedArms(so101)).run(move)


def test_a_blocked_joint_stops_a_stream(so101):
    arm = SimulatedArms(so101)
    arm.blocked[0] = True
    messages = stream.single_points(TIME, so101.home + 0.4 * (TIME - TIME[0])[:, None])
    loop = Loop(so101)
    with pytest.raises(ArmtrimError, match="shoulder_pan does not move"):
        stream.streamed(so101, loop, arm, messages, 3.0)
    assert 0.4 * (loop.controller.states.time - TIME[0]) < so101.drive.safety.max_error_rad


def test_a_stream_may_begin_before_the_first_step_and_survives_bad_calls(so101):
    loop = Loop(so101)
    loop.stream(5.0, so101.home + 0.05)
    position = so101.home
    for time in 5.0 + 0.02 * np.arange(80):
        position = loop.step(time, position, np.zeros(5))
        for bad in (np.full(5, np.nan), np.zeros(4), "open"):
            with pytest.raises(InputError):
                loop.stream(time, bad)
    assert loop.fault is None
    assert_allclose(loop.controller.setpoint.position, so101.home + 0.05, atol=1e-6)
