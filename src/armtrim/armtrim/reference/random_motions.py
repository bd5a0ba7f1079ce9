"""Seeded random motions for simulated arms.

These are point-to-point moves near the home pose, and a small vibration that can be added to a
motion to make flexible joints ring.
"""

import numpy as np

from armtrim.arrays import Array
from armtrim.reference.trajectory import PEAK_ACCELERATION, PEAK_SPEED, Trajectory
from armtrim.robot.robot import Robot
from armtrim.signals import Motion

REACH_RAD = 0.8
MAX_SPEED_RAD_S = 1.5
MAX_ACCELERATION_RAD_S2 = 4.0
SHORTEST_MOVE_S = 0.8

# Each joint vibrates a little off these frequencies, so that the joints can be told apart.
TONES_HZ = (6.0, 9.0, 12.0)
TONE_RAD_S2 = 1.0  # together, the tones stay below 1.5 mrad and 0.06 rad/s
FADE_S = 1.0
VIBRATION_STEP_S = 0.01


def random_trajectory(robot: Robot, random: np.random.Generator, duration_s: float) -> Trajectory:
    """Return moves of varied speed, with pauses, from home at time zero to home at `duration_s`."""
    limits = robot.limits
    home = robot.home
    reach = np.minimum(REACH_RAD, 0.4 * (limits.upper - limits.lower))
    low = np.maximum(home - reach, np.minimum(home, limits.lower + 0.1 * reach))
    high = np.minimum(home + reach, np.maximum(home, limits.upper - 0.1 * reach))
    speed = np.minimum(MAX_SPEED_RAD_S, 0.5 * limits.velocity)

    times = [0.0]
    poses = [home]
    for _ in range(int(duration_s / SHORTEST_MOVE_S) + 20):
        goal = random.uniform(low, high)
        arrival_s = times[-1] + _shortest_move_s(poses[-1], goal, speed) * random.uniform(1.0, 1.5)
        departure_s = arrival_s + random.uniform(0.05, 0.3)
        if departure_s + _shortest_move_s(goal, home, speed) <= duration_s:
            times += [arrival_s, departure_s]
            poses += [goal, goal]
    times.append(duration_s)
    poses.append(home)
    return Trajectory.through(np.array(times), np.array(poses))


def vibration(time: Array, joints: int, random: np.random.Generator) -> Array:
    """Return the position, velocity and acceleration of a vibration, (3, T, n).

    It fades in from rest at the first time, and out to rest at the last.
    """
    shape = (len(TONES_HZ), 1, joints)
    omega = 2 * np.pi * np.reshape(TONES_HZ, (-1, 1, 1)) * random.uniform(0.95, 1.1, shape)
    phases = omega * time[:, None] + random.uniform(0, 2 * np.pi, shape)
    phasors = TONE_RAD_S2 / omega**2 * np.exp(1j * phases)
    q = phasors.real.sum(axis=0)
    v = (1j * omega * phasors).real.sum(axis=0)
    a = ((1j * omega) ** 2 * phasors).real.sum(axis=0)

    fade_s = min(FADE_S, np.ptp(time) / 2)
    corners = np.array([time[0], time[0] + fade_s, time[-1] - fade_s + 1e-9, time[-1]])
    envelope = Trajectory.through(corners, np.array([[0.0], [1.0], [1.0], [0.0]])).sample(time)
    position = envelope.position * q
    velocity = envelope.position * v + envelope.velocity * q
    acceleration = envelope.position * a + 2 * envelope.velocity * v + envelope.acceleration * q
    return np.array([position, velocity, acceleration])


def shaken(trajectory: Trajectory, random: np.random.Generator) -> Trajectory:
    """Return the trajectory with a `vibration` added."""
    motion = trajectory.evenly(VIBRATION_STEP_S)
    q, v, a = vibration(motion.time, motion.position.shape[1], random)
    knots = Motion(motion.time, motion.position + q, motion.velocity + v, motion.acceleration + a)
    return Trajectory(knots)


def _shortest_move_s(start: Array, goal: Array, max_speed: Array) -> float:
    """Return the duration of the fastest quintic move that is allowed between two poses."""
    distance = np.abs(goal - start)
    for_speed_s = PEAK_SPEED * distance / max_speed
    for_acceleration_s = np.sqrt(PEAK_ACCELERATION * distance / MAX_ACCELERATION_RAD_S2)
    return max(SHORTEST_MOVE_S, for_speed_s.max(), for_acceleration_s.max())
