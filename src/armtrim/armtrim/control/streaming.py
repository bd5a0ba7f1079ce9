"""The short trajectories that the stock trajectory controller is sent.

Each is stamped in the past, with its first point already due: otherwise the controller blends in
from where it was, and its command jumps. Each ends at rest, so that the arm stops by itself if no
other follows.
"""

from dataclasses import dataclass

import numpy as np

from armtrim.arrays import Array

STREAM_PERIOD_S = 0.02
PAST_S = 0.02
POINT_STEP_S = 0.01
HORIZON_S = 0.08  # how long this process may stall before the arm starts to brake
TAIL_POINTS = 8
HOLD_S = 5.0  # outlasts any switch of controllers
AHEAD_S = POINT_STEP_S * np.arange(round(HORIZON_S / POINT_STEP_S) + 1)


@dataclass(frozen=True, eq=False)
class ShortTrajectory:
    time: Array  # (T,)
    position: Array  # (T, n)
    velocity: Array
    effort: Array | None


def short_trajectory(
    time: Array, position: Array, velocity: Array | None, effort: Array | None
) -> ShortTrajectory:
    """From points that start now. Without `velocity`, it is taken from the positions."""
    if velocity is None:
        velocity = np.gradient(position, time - time[0], axis=0)
    velocity = np.vstack([velocity[:1], velocity[:-1], 0 * velocity[-1:] + 0.0])
    position = np.vstack([position[:1] - PAST_S * velocity[:1], position])
    effort = None if effort is None else np.vstack([effort[:1], effort])
    return ShortTrajectory(np.append(time[0] - PAST_S, time), position, velocity, effort)


def holding_trajectory(time: float, position: Array, effort: Array | None) -> ShortTrajectory:
    """Stay at `position`. It ends well ahead, since a trajectory that has ended is rejected."""
    torque = None if effort is None else np.array([effort, effort])
    return short_trajectory(
        time + np.array([0.0, HOLD_S]), np.array([position, position]), None, torque
    )
