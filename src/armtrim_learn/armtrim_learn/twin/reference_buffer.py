"""Motions, with what the feedforward makes of them. Every twin reads at a place of its own."""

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
from armtrim.robot.robot import Robot, drive_of
from armtrim.signals import Motion

MOTION_S = 10.0
# The channels: the reference, the same one delay ahead, and the model's torque.
REFERENCE, AHEAD, TORQUE = slice(0, 3), slice(3, 6), 6


def record_tape(
    robot: Robot, version: Version, estimates: Sequence[Physics], random: np.random.Generator
) -> Array:
    """(motions, cycles, channels, n): one motion from home to home under each of `estimates`."""
    period_s = drive_of(robot).period_s
    cycles = round(MOTION_S / period_s)
    time = period_s * np.arange(cycles + 2 + round(2 * MAX_DELAY_S / period_s))
    tape = np.zeros((len(estimates), cycles, TORQUE + 1, len(robot.joints)), np.float32)
    for number, (part, physics) in enumerate(zip(tape, estimates, strict=True)):
        reference = varied_motion(robot, random, number).sample(time)
        stage = DynamicsStage(robot, replace(version, physics=physics))
        model = stage.process(reference, time[cycles - 1])
        for channels, motion in ((REFERENCE, reference), (AHEAD, model.motion)):
            state = (motion.position, motion.velocity, motion.acceleration)
            part[:, channels] = np.stack(state, axis=1)[:cycles]
        part[:, TORQUE] = model.torque
    return tape


def varied_motion(robot: Robot, random: np.random.Generator, number: int) -> Trajectory:
    """By turns: moves with pauses, and a sweep in which each joint reverses in its own time."""
    moves = random_trajectory(robot, random, MOTION_S)
    if number % 3 != 2:
        return moves
    time, poses = moves.knots.time[::2], moves.knots.position[::2]
    time, poses = np.append(time[:-1], MOTION_S), np.vstack([poses[:-1], robot.home])
    if len(time) < 3:
        return moves
    size = random.uniform(0.05, 0.8, len(robot.joints))
    spline = CubicSpline(time, robot.home + size * (poses - robot.home), bc_type="clamped")
    acceleration = spline(time, 2)
    acceleration[[0, -1]] = 0.0
    return Trajectory(Motion(time, spline(time), spline(time, 1), acceleration))
