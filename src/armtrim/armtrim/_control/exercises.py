"""Seeded point-to-point motions near the home pose, for simulated arms."""

import numpy as np

from armtrim._control.trajectory import PEAK_ACCELERATION, PEAK_SPEED, Trajectory
from armtrim._robot.robot import Robot

REACH_RAD = 0.8
MAX_SPEED_RAD_S = 1.5
MAX_ACCELERATION_RAD_S2 = 4.0
SHORTEST_MOVE_S = 0.8


def exercise(robot: Robot, random: np.random.Generator, duration_s: float) -> Trajectory:
    """Moves of varied pace, with pauses, from home at time zero to home at `duration_s`."""
    limits, home = robot._limits, robot._home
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
