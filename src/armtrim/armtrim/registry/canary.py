"""The canary trial: a promoted version stays only if the arm tracks no worse than it did before."""

import math
from collections import deque

import numpy as np

from armtrim.arrays import Array
from armtrim.robot.robot import Robot
from armtrim.timing import FADE_S

WINDOW_S = 2.5  # of motion. Tracking errors are compared window by window.
WINDOWS = 8  # in a trial, and in the baseline before it
MIN_WINDOWS = 2
WORSE_RATIO = 1.3  # of the RMS error over all joints and windows
FAR_WORSE_RATIO = 2.5  # of one joint's RMS error in one window
FLOOR_RAD = 5e-5
MOVING_RAD_S = 0.01
# After a rollback nothing is promoted unasked for a while, and each rollback doubles that wait.
FIRST_WAIT_S = 60.0
LONGEST_WAIT_S = 3600.0
_MAX_STEP_S = 0.1


class CanaryMonitor:
    """Measures the tracking error in windows of motion, and compares those around a promotion."""

    def __init__(self, robot: Robot) -> None:
        self._limits = robot.limits
        self._joints = robot.joints
        # A window is each joint's mean squared error, (n,).
        self._windows: deque[Array] = deque(maxlen=WINDOWS)  # of the version in force
        self._baseline: list[Array] = []  # from before the promotion. It is empty outside a trial.
        self._squares: Array = np.zeros(len(robot.joints))  # the open window's integral
        self._motion_s = 0.0  # in the open window
        self._previous_time: float | None = None
        self._faded_in_s: float | None = None
        self._wait_ends_s: float | None = None
        self._next_wait_s = FIRST_WAIT_S

    @property
    def has_baseline(self) -> bool:
        """Whether the version in force is not on trial, and has shown how it tracks."""
        return len(self._windows) >= MIN_WINDOWS and not self._baseline

    @property
    def has_full_comparison(self) -> bool:
        """Whether a trial is running, with enough tracking from before it to judge by."""
        return len(self._baseline) >= MIN_WINDOWS

    def ready(self, time: float) -> bool:
        """Return whether there is a baseline for a new trial, and no rollback was recent."""
        return self.has_baseline and (self._wait_ends_s is None or time >= self._wait_ends_s)

    def promoted(self, time: float) -> None:
        """Begin the trial of a version that takes effect at `time`.

        If another trial is still running, its baseline stays.
        """
        if not self._baseline:
            self._baseline = list(self._windows)
        self._restart(time)

    def rolled_back(self, time: float) -> None:
        """End any trial, since an earlier version takes effect at `time`, and begin a wait."""
        self._baseline = []
        self._wait_ends_s = time + self._next_wait_s
        self._next_wait_s = min(2 * self._next_wait_s, LONGEST_WAIT_S)
        self._restart(time)

    def observe(
        self, time: float, target: Array, target_velocity: Array, position: Array
    ) -> str | None:
        """Take a cycle that followed a reference. If it fails a trial, return the reason once."""
        elapsed_s = 0.0 if self._previous_time is None else time - self._previous_time
        self._previous_time = time
        moving = np.abs(target_velocity).max() > MOVING_RAD_S
        faded_in = self._faded_in_s is None or time >= self._faded_in_s
        if not (moving and faded_in and 0 < elapsed_s < _MAX_STEP_S):
            return None
        self._squares = self._squares + elapsed_s * self._limits.difference(target, position) ** 2
        self._motion_s += elapsed_s
        # The integral only grows, so a window that is far worse need not be waited out.
        reason = self._far_worse(self._squares / WINDOW_S) if self._baseline else None
        if self._motion_s >= WINDOW_S:
            self._windows.append(self._squares / self._motion_s)
            self._open_window()
            if self._baseline and reason is None:
                reason = self._worse()
        if reason:
            self._baseline = []
        elif self._baseline and len(self._windows) == WINDOWS:  # The version has passed.
            self._baseline = []
            self._next_wait_s = FIRST_WAIT_S
        return reason

    def _restart(self, time: float) -> None:
        self._windows.clear()
        self._open_window()
        self._faded_in_s = time + FADE_S

    def _open_window(self) -> None:
        self._squares = np.zeros(len(self._joints))
        self._motion_s = 0.0

    def _far_worse(self, squares: Array) -> str | None:
        """Compare joint by joint. One that hardly moved before may err as much as the others."""
        worst = np.sqrt(np.maximum(np.max(self._baseline, axis=0), np.mean(self._baseline)))
        excess = np.sqrt(squares) - FAR_WORSE_RATIO * worst - FLOOR_RAD
        if excess.max() <= 0:
            return None
        joint = int(excess.argmax())
        rise = f"from at most {1e3 * worst[joint]:.2f} mrad to over {FAR_WORSE_RATIO:g} times that"
        return f"the tracking error of {self._joints[joint]} rose {rise}"

    def _worse(self) -> str | None:
        """Motions differ, so the trial must also be worse than the worst window before it."""
        if len(self._windows) < MIN_WINDOWS:
            return None
        before = math.sqrt(np.mean(self._baseline))
        worst_before = math.sqrt(np.mean(self._baseline, axis=1).max())
        now = math.sqrt(np.mean(self._windows))
        if now <= max(WORSE_RATIO * before, worst_before) + FLOOR_RAD:
            return None
        return f"the tracking error rose from {1e3 * before:.2f} to {1e3 * now:.2f} mrad"
