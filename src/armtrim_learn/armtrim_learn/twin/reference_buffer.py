"""Precomputed motions, with what the feedforward makes of them.

Every twin reads this buffer at a place of its own.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.interpolate import CubicSpline

from armtrim.arrays import Array
from armtrim.control.feedforward import DynamicsStage
from armtrim.model.dynamics import Physics
from armtrim.model.friction import MAX_DELAY_S
from armtrim.model.version import Version
from armtrim.reference.random_motions import random_trajectory
from armtrim.reference.trajectory import Trajectory
from armtrim.robot.robot import Robot
from armtrim.signals import Motion

MOTION_S = 10.0
# The buffer's channels: the reference, the same one delay ahead, and the model's torque.
CHANNELS = 7
(
    POSITION,
    VELOCITY,
    ACCELERATION,
    AHEAD_POSITION,
    AHEAD_VELOCITY,
    AHEAD_ACCELERATION,
    TORQUE,
) = range(CHANNELS)


def fill_reference_buffer(
    robot: Robot, version: Version, estimates: Sequence[Physics], random: np.random.Generator
) -> Array:
    """Return one motion from home to home for each estimate, (motions, cycles, CHANNELS, n)."""
    period_s = robot.drive.period_s
    cycles = round(MOTION_S / period_s)
    # The feedforward reads ahead, so the reference runs on past the buffer's end.
    time = period_s * np.arange(cycles + 2 + round(2 * MAX_DELAY_S / period_s))
    buffer = np.zeros((len(estimates), cycles, CHANNELS, len(robot.joints)), np.float32)
    for number, physics in enumerate(estimates):
        reference = _training_trajectory(robot, random, number).sample(time)
        stage = DynamicsStage(robot, replace(version, physics=physics))
        model = stage.process(reference, time[cycles - 1])
        rows = buffer[number]
        rows[:, POSITION] = reference.position[:cycles]
        rows[:, VELOCITY] = reference.velocity[:cycles]
        rows[:, ACCELERATION] = reference.acceleration[:cycles]
        rows[:, AHEAD_POSITION] = model.motion.position[:cycles]
        rows[:, AHEAD_VELOCITY] = model.motion.velocity[:cycles]
        rows[:, AHEAD_ACCELERATION] = model.motion.acceleration[:cycles]
        rows[:, TORQUE] = model.torque
    return buffer


def _training_trajectory(robot: Robot, random: np.random.Generator, number: int) -> Trajectory:
    """Return moves with pauses or, every third time, a sweep in which joints reverse separately."""
    moves = random_trajectory(robot, random, MOTION_S)
    if number % 3 != 2:
        return moves
    # The sweep passes through every other knot, which leaves out the pauses, and ends at home.
    time = np.append(moves.knots.time[::2][:-1], MOTION_S)
    poses = np.vstack([moves.knots.position[::2][:-1], robot.home])
    if len(time) < 3:
        return moves
    size = random.uniform(0.05, 0.8, len(robot.joints))
    spline = CubicSpline(time, robot.home + size * (poses - robot.home), bc_type="clamped")
    acceleration = spline(time, 2)
    acceleration[[0, -1]] = 0.0
    return Trajectory(Motion(time, spline(time), spline(time, 1), acceleration))
