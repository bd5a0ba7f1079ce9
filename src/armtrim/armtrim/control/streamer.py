"""Turns the setpoints ahead into streams, and remembers what the stock controller is running."""

from collections.abc import Callable

import numpy as np

from armtrim.arrays import Array, resample
from armtrim.control.interfaces import Path, PositionPath
from armtrim.control.stop import OFFSET, POSITION, VELOCITY, Stop
from armtrim.control.streaming import (
    AHEAD_S,
    STREAM_PERIOD_S,
    TAIL_POINTS,
    ShortTrajectory,
    short_trajectory,
)
from armtrim.limits import clamp
from armtrim.robot.robot import Robot
from armtrim.timing import tick

UNMOVED_RAD = 0.02


class Streamer:
    def __init__(
        self,
        robot: Robot,
        path: Path,
        feed: Callable[[Array], Array],
        braking: Callable[[float, Array, Array, int], Stop],
    ) -> None:
        self._limits, self._path, self._feed, self._braking = robot.limits, path, feed, braking
        self._tick: int | None = None
        self._sent: tuple[Array, Array, Array] | None = None  # time, setpoints and feed

    def next(
        self, now: float, setpoint: Array, look_up: Callable[[float], Array | None]
    ) -> ShortTrajectory | None:
        """None until a new one is due."""
        if tick(now, STREAM_PERIOD_S) == self._tick:
            return None
        self._tick, rows = tick(now, STREAM_PERIOD_S), [setpoint]
        for ahead_s in AHEAD_S[1:].tolist():
            if (row := look_up(now + ahead_s)) is None:
                break
            rows.append(row)
        time = now + AHEAD_S[: len(rows)]
        tail = self._braking(time[-1], rows[-1][POSITION], rows[-1][VELOCITY], TAIL_POINTS)
        time = np.append(time, tail.time[1:])
        setpoints = np.zeros((len(time), OFFSET + 1, setpoint.shape[1]))  # a stop has no offset
        for padded, row in zip(setpoints, [*rows, *tail.setpoints[1:]], strict=True):
            padded[: len(row)] = row
        target, feed = setpoints[:, POSITION], self._feed(setpoints)
        self._sent = (time, setpoints[:, :OFFSET], feed)
        if isinstance(self._path, PositionPath):
            return short_trajectory(time, self._path.shifted(target, feed), None, None)
        effort = clamp(feed, -self._limits.torque, self._limits.torque)
        return short_trajectory(time, target, setpoints[:, VELOCITY], effort)

    def at(self, time: float) -> Array | None:
        """The setpoint along the last stream; None if there has been none."""
        if self._sent is None:
            return None
        times, setpoints, _ = self._sent
        return resample(np.array([time]), times, setpoints.reshape(len(times), -1)).reshape(4, -1)

    def effort_left_at(self, pose: Array) -> Array:
        """Our last effort stays on until another trajectory replaces it, and moves the arm."""
        if self._sent is None:
            return 0 * pose
        _, setpoints, feed = self._sent
        moved = np.abs(self._limits.difference(pose, setpoints[-1, POSITION])).max()
        return feed[-1] * (moved < UNMOVED_RAD)
