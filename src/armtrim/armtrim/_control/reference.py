"""The reference stage: holds the motion to follow, and issues it in windows ahead of time."""

import math
from dataclasses import dataclass

import numpy as np

from armtrim._arrays import Array
from armtrim._control.timing import TOLERANCE_S, WINDOW_S, WINDOWS_AHEAD, tick
from armtrim._control.trajectory import Trajectory, joined
from armtrim._control.waypoints import Waypoints, nearest_turn, require_within_limits, starting_from
from armtrim._errors import InputError
from armtrim._model.actuator import MAX_DELAY_S
from armtrim._motion import Motion
from armtrim._robot.robot import Robot, drive_of

MAX_SAMPLE_STEP_S = 0.005
MAX_START_DELAY_S = 60.0


@dataclass(frozen=True, eq=False)
class Cue:
    """The controller's request for windows."""

    time: float
    rest_at: Array | None  # if set: forget any motion, and rest at this pose


class Reference:
    def __init__(self, robot: Robot) -> None:
        self._robot = robot
        step_s = min(drive_of(robot).period_s, MAX_SAMPLE_STEP_S)
        step_s = WINDOW_S / round(WINDOW_S / step_s)
        # Each window runs past its end, so that the dynamics stage can read one delay ahead.
        self._offsets = step_s * np.arange(math.ceil((WINDOW_S + MAX_DELAY_S) / step_s) + 2)
        self._trajectory: Trajectory | None = None
        self._followed = False
        self._next_window = 0

    @property
    def started(self) -> bool:
        return self._trajectory is not None

    def answer(self, cue: Cue) -> list[Motion]:
        """The windows that have come due since the last cue."""
        self._followed = cue.rest_at is None
        if cue.rest_at is not None:
            self._trajectory = Trajectory.resting(cue.rest_at, cue.time)
        if self._trajectory is None:
            return []
        current = tick(cue.time, WINDOW_S)
        end = current + WINDOWS_AHEAD + 1
        first = self._next_window if current <= self._next_window <= end else current
        self._next_window = end
        return [self._trajectory.sample(k * WINDOW_S + self._offsets) for k in range(first, end)]

    def request(self, points: Waypoints, stamp: float) -> float:
        """Follow `points` from `stamp`, or from the first window not yet issued if that is later.

        Returns:
            The time at which they start.
        """
        if self._trajectory is None or not self._followed:
            raise InputError("the controller is not enabled")
        free = self._next_window * WINDOW_S
        if stamp > free + MAX_START_DELAY_S:
            raise InputError(f"its stamp is {stamp - free:.0f} s ahead of the joint states")
        start = max(stamp, free)
        trajectory = starting_from(self._trajectory.sample(np.array([start])), points, self._robot)
        require_within_limits(trajectory, self._robot, trajectory.knots.position[0])
        knots = self._trajectory.knots.time
        meantime = np.append(free - WINDOW_S, knots[(knots > free - WINDOW_S) & (knots < start)])
        meantime = meantime[np.diff(meantime, append=start) > TOLERANCE_S]
        self._trajectory = Trajectory(joined(self._trajectory.sample(meantime), trajectory.knots))
        return start

    def replace(self, knots: Motion, time: float) -> None:
        """Follow `knots` as they are, and issue again the windows from `time` on."""
        assert self._trajectory is not None
        if knots.time[0] > time + TOLERANCE_S:
            now = self._trajectory.sample(np.array([time]))
            position = nearest_turn(knots.position, now.position[0], self._robot)
            knots = joined(now, Motion(knots.time, position, knots.velocity, knots.acceleration))
        self._trajectory = Trajectory(knots).settled()
        self._next_window = tick(time, WINDOW_S)
