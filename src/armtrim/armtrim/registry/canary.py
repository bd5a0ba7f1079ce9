"""A promoted version stays only if the arm tracks no worse with it than it did before."""

import math
from collections import deque

import numpy as np

from armtrim.arrays import Array
from armtrim.robot.robot import Robot
from armtrim.timing import FADE_S

SPELL_S = 2.5  # of motion; errors are compared spell by spell
SPELLS, FEWEST_SPELLS = 8, 2
WORSE, FAR_WORSE = 1.3, 2.5
FLOOR_RAD = 5e-5
MOVING_RAD_S = 0.01
FIRST_WAIT_S, LONGEST_WAIT_S = 60.0, 3600.0
_MAX_STEP_S = 0.1


class CanaryMonitor:
    def __init__(self, robot: Robot) -> None:
        self._limits, self._joints = robot.limits, robot.joints
        self._spells: deque[Array] = deque(maxlen=SPELLS)  # each joint's mean squared error
        self._before: list[Array] = []  # the spells before the promotion, during a trial
        self._squares: Array = np.zeros(len(robot.joints))
        self._motion_s = 0.0
        self._time, self._counts_from, self._waits_until = math.nan, -math.inf, -math.inf
        self._wait_s = FIRST_WAIT_S

    def ready(self, time: float) -> bool:
        """Whether to promote unasked: not in a trial, nor soon after a rollback, nor before the
        present version has shown how it tracks."""
        known = len(self._spells) >= FEWEST_SPELLS
        return known and not self._before and time >= self._waits_until

    def swapped(self, time: float) -> None:
        """A promoted version takes effect at `time`."""
        self._before = self._before or list(self._spells)
        self._begin(time)

    def rolled_back(self, time: float) -> None:
        self._before, self._waits_until = [], time + self._wait_s
        self._wait_s = min(2 * self._wait_s, LONGEST_WAIT_S)
        self._begin(time)

    def observe(
        self, time: float, target: Array, target_velocity: Array, position: Array
    ) -> str | None:
        """For a cycle that followed a reference. Returns, once, a reason to roll back."""
        elapsed_s, self._time = time - self._time, time
        moving = np.abs(target_velocity).max() > MOVING_RAD_S
        if not (moving and 0 < elapsed_s < _MAX_STEP_S and time >= self._counts_from):
            return None
        self._squares = self._squares + elapsed_s * self._limits.difference(target, position) ** 2
        self._motion_s += elapsed_s
        # A sum only grows, so a spell that is far worse need not be waited out.
        reason = self._far_worse(self._squares / SPELL_S) if self._before else None
        if self._motion_s >= SPELL_S:
            self._spells.append(self._squares / self._motion_s)
            self._squares, self._motion_s = 0 * self._squares, 0.0
            reason = reason or (self._worse() if self._before else None)
        if reason or (self._before and len(self._spells) == SPELLS):
            self._before, self._wait_s = [], self._wait_s if reason else FIRST_WAIT_S
        return reason

    def _begin(self, time: float) -> None:
        self._spells.clear()
        self._squares, self._motion_s, self._counts_from = 0 * self._squares, 0.0, time + FADE_S

    def _far_worse(self, squares: Array) -> str | None:
        """Joint by joint. One that hardly moved before may err as much as the others did."""
        worst = np.sqrt(np.maximum(np.max(self._before, axis=0), np.mean(self._before)))
        if (excess := np.sqrt(squares) - FAR_WORSE * worst - FLOOR_RAD).max() <= 0:
            return None
        joint = int(excess.argmax())
        rise = f"from at most {1e3 * worst[joint]:.2f} mrad to over {FAR_WORSE:g} times that"
        return f"the tracking error of {self._joints[joint]} rose {rise}"

    def _worse(self) -> str | None:
        """Motions differ, so the trial must also be worse than the worst spell before it."""
        usual, now = math.sqrt(np.mean(self._before)), math.sqrt(np.mean(self._spells))
        worst = math.sqrt(np.mean(self._before, axis=1).max())
        if len(self._spells) < FEWEST_SPELLS or now <= max(WORSE * usual, worst) + FLOOR_RAD:
            return None
        return f"the tracking error rose from {1e3 * usual:.2f} to {1e3 * now:.2f} mrad"
