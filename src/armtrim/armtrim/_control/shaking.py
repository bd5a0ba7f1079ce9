"""A small vibration on top of a motion, which makes elastic joints ring."""

import numpy as np

from armtrim._arrays import Array
from armtrim._control.trajectory import Trajectory
from armtrim._motion import Motion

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
