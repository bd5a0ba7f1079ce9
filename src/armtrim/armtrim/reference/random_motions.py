"""Seeded point-to-point motions near the home pose, for simulated arms."""

import numpy as np

from armtrim.arrays import Array
from armtrim.reference.trajectory import PEAK_ACCELERATION, PEAK_SPEED, Trajectory
from armtrim.robot.robot import Robot
from armtrim.signals import Motion

REACH_RAD = 0.8
MAX_SPEED_RAD_S = 1.5
MAX_ACCELERATION_RAD_S2 = 4.0
SHORTEST_MOVE_S = 0.8


def random_trajectory(robot: Robot, random: np.random.Generator, duration_s: float) -> Trajectory:
    """Moves of varied pace, with pauses, from home at time zero to home at `duration_s`."""
    limits, home = robot.limits, robot.home
    reach = np.minimum(REACH_RAD, 0.4 * (limits.upper - limits.lower))
    low = np.maximum(home - reach, np.minimum(home, limits.lower + 0.1 * reach))
    high = np.minimum(home + reach, np.maximum(home, limits.upper - 0.1 * reach))
    speed = np.minimum(MAX_SPEED_RAD_S, 0.5 * limits.velocity)

    def fastest_s(start: np.ndarray, goal: np.ndarray) -> float:
        distance = np.abs(goal - start)
        accelerating = np.sqrt(PEAK_ACCELERATION * distance / MAX_ACCELERATION_RAD_S2)
        return max(SHORTEST_MOVE_S, *(PEAK_SPEED * distance / speed), *accelerating)

    times, poses = [0.0], [home]
    for _ in range(int(duration_s / SHORTEST_MOVE_S) + 20):
        goal = random.uniform(low, high)
        arrival = times[-1] + fastest_s(poses[-1], goal) * random.uniform(1.0, 1.5)
        departure = arrival + random.uniform(0.05, 0.3)
        if departure + fastest_s(goal, home) <= duration_s:
            times += [arrival, departure]
            poses += [goal, goal]
    return Trajectory.through(np.array([*times, duration_s]), np.array([*poses, home]))


# MERGED: A small vibration on top of a motion, which makes elastic joints ring.

TONES_HZ = (6.0, 9.0, 12.0)  # each joint's are a little off these, so the joints can be told apart
TONE_RAD_S2 = 1.0  # in all, less than 1.5 mrad and 0.06 rad/s
FADE_S = 1.0
STEP_S = 0.01


def vibration(time: Array, joints: int, random: np.random.Generator) -> Array:
    """Position, velocity and acceleration, (3, T, n). It fades in from rest, and out."""
    shape = (len(TONES_HZ), 1, joints)
    rates = 2 * np.pi * np.reshape(TONES_HZ, (-1, 1, 1)) * random.uniform(0.95, 1.1, shape)
    phases = rates * time[:, None] + random.uniform(0, 2 * np.pi, shape)
    waves = TONE_RAD_S2 / rates**2 * np.exp(1j * phases)
    q, v, a = (((1j * rates) ** order * waves).real.sum(axis=0) for order in range(3))
    fade_s = min(FADE_S, np.ptp(time) / 2)
    knots = np.array([time[0], time[0] + fade_s, time[-1] - fade_s + 1e-9, time[-1]])
    fade = Trajectory.through(knots, np.array([[0.0], [1], [1], [0]])).sample(time)
    size, slope, bend = fade.position, fade.velocity, fade.acceleration
    return np.array([size * q, size * v + slope * q, size * a + 2 * slope * v + bend * q])


def shaken(trajectory: Trajectory, random: np.random.Generator) -> Trajectory:
    motion = trajectory.evenly(STEP_S)
    state = (motion.position, motion.velocity, motion.acceleration)
    shake = vibration(motion.time, motion.position.shape[1], random)
    return Trajectory(Motion(motion.time, *np.add(state, shake)))
