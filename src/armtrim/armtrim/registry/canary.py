"""The canary trial: a promoted version stays only if the arm tracks better on comparable motion."""

import math
from collections import deque

import numpy as np

from armtrim.arrays import Array
from armtrim.registry.comparison import Baseline, Moment, Ratio, stacked
from armtrim.robot.robot import Robot
from armtrim.timing import FADE_S, TOLERANCE_S, tick
from armtrim.timing import WINDOW_S as FEEDFORWARD_WINDOW_S

WINDOW_S = 2.5  # of comparable motion. The windows' scatter says how sure a verdict is.
MIN_BASELINE_S = 5.0
BASELINE_S = 40.0
TRIAL_S = 20.0  # of comparable motion
LONGEST_TRIAL_S = 60.0  # while it is not clear which version is better
BETTER_RATIO = 0.99
WORSE_RATIO = 1.3
FAR_WORSE_RATIO = 2.5  # of one joint's RMS error in one window, over its worst before
BEYOND_COMPARISON_RATIO = 10.0  # the same, however the motion differs
LIKELY = 0.8  # the confidence that it takes to keep a version before the trial's end
SURE = 0.995  # and that to roll one back
FLOOR_RAD = 5e-5
MOVING_RAD_S = 0.01
# After a rollback nothing is promoted unasked for a while, and each rollback doubles that wait.
FIRST_WAIT_S = 60.0
LONGEST_WAIT_S = 3600.0
_SAMPLE_S = 0.02
_LOOK_S = 0.1  # the moments are compared in batches of this much motion
_MAX_STEP_S = 0.2
_REMEMBERED_REPEATS = 1200  # windows, which is a minute


class _Trial:
    """The evidence on one version, against the moments from before it."""

    def __init__(self, joints: tuple[str, ...], before: list[Moment], step_s: float) -> None:
        self.before = before
        self.unmatched: deque[Moment] = deque(maxlen=round(BASELINE_S / step_s))
        self.idle_s = 0.0  # of motion that said nothing about the version
        self._joints = joints
        moments = stacked(before)
        self._baseline = Baseline(moments)
        count = max(round(len(before) * step_s / WINDOW_S), 1)
        windows = [part.mean(axis=0) for part in np.array_split(moments.squared_error, count)]
        # A joint that hardly moved before may err as much as the others.
        self._worst_rad = np.sqrt(np.maximum(np.max(windows, axis=0), np.mean(windows)))
        self._new: list[float] = []  # each window's mean squared error, over all joints
        self._old: list[float] = []  # and the baseline's on like motion
        self._open_window()

    @property
    def compared_s(self) -> float:
        """The comparable motion in the windows that are complete."""
        return WINDOW_S * len(self._new)

    def ratio(self) -> Ratio | None:
        """Return the version's error over the baseline's, once there are two windows."""
        if len(self._new) < 2:
            return None
        floor = (FLOOR_RAD / 10) ** 2
        return Ratio.of(np.array(self._new) + floor, np.array(self._old) + floor)

    def errors_text(self) -> str:
        """Say what the error was on like motion, and what it is."""
        before_mrad = 1e3 * math.sqrt(np.mean(self._old))
        now_mrad = 1e3 * math.sqrt(np.mean(self._new))
        return f"from {before_mrad:.2f} to {now_mrad:.2f} mrad on comparable motion"

    def add(self, moments: list[Moment], step_s: float) -> str | None:
        """Take moments that are `step_s` apart. If one joint is far worse, return that reason."""
        batch = stacked(moments)
        expected, alike = self._baseline.expected(batch)
        share = alike.mean(axis=1)
        self.unmatched += [
            moment for moment, part in zip(moments, share, strict=True) if part < 0.5
        ]
        self.idle_s += step_s * float((1 - share).sum())
        self._open_s += step_s * float(share.sum())
        self._open_new += step_s * (alike * batch.squared_error).sum(axis=0)
        self._open_old += step_s * (alike * expected).sum(axis=0)
        self._recent *= math.exp(-step_s * len(moments) / WINDOW_S)
        self._recent += step_s * batch.squared_error.sum(axis=0)

        # The integrals only grow, so a window that is far worse need not be waited out.
        reason = self._far_worse(self._open_new, FAR_WORSE_RATIO)
        reason = reason or self._far_worse(self._recent, BEYOND_COMPARISON_RATIO)
        if self._open_s >= WINDOW_S - TOLERANCE_S:
            self._new.append(float(self._open_new.mean()) / self._open_s)
            self._old.append(float(self._open_old.mean()) / self._open_s)
            self._open_window()
        return reason

    def _open_window(self) -> None:
        self._open_s = 0.0
        self._open_new = np.zeros(len(self._joints))
        self._open_old = np.zeros(len(self._joints))
        self._recent = np.zeros(len(self._joints))  # of all motion, comparable or not

    def _far_worse(self, integral: Array, ratio: float) -> str | None:
        excess = np.sqrt(integral / WINDOW_S) - ratio * self._worst_rad - FLOOR_RAD
        if excess.max() <= 0:
            return None
        joint = int(excess.argmax())
        rise = f"from at most {1e3 * self._worst_rad[joint]:.2f} mrad to over {ratio:g} times that"
        return f"the tracking error of {self._joints[joint]} rose {rise}"


class CanaryMonitor:
    """Keeps how the version in force tracks, and judges the next one against that.

    A trial waits for comparable motion. On a repeated move whose correction stands in for the
    feedforward, no version makes a difference, so such motion is left out.
    """

    def __init__(self, robot: Robot) -> None:
        self._limits = robot.limits
        self._joints = robot.joints
        self._moments: deque[Moment] = deque(maxlen=round(BASELINE_S / _SAMPLE_S))
        self._motion_s = 0.0  # under the version in force
        self._step_s = _SAMPLE_S  # between the latest moments
        self._unjudged: list[Moment] = []
        self._trial: _Trial | None = None
        self._must_gain = False
        self._repeats: dict[int, None] = {}  # the numbers of their windows, oldest first
        self._previous: tuple[float, Array] | None = None  # a time, and the target's velocity
        self._faded_in_s: float | None = None
        self._wait_ends_s: float | None = None
        self._next_wait_s = FIRST_WAIT_S

    @property
    def has_baseline(self) -> bool:
        """Whether the version in force is not on trial, and has shown how it tracks."""
        return self._motion_s >= MIN_BASELINE_S and self._trial is None

    @property
    def has_full_comparison(self) -> bool:
        """Whether a trial is running, with enough tracking from before it to judge by."""
        return self._trial is not None

    def ready(self, time: float) -> bool:
        """Return whether another version can be tried, and no rollback was recent.

        A trial that gets little comparable motion does not hold the next version up. That one then
        goes on with the trial, and a rollback undoes both.
        """
        if self._wait_ends_s is not None and time < self._wait_ends_s:
            return False
        trial = self._trial
        if trial is None:
            return self.has_baseline
        return trial.idle_s > max(TRIAL_S, 2 * trial.compared_s)

    def promoted(self, time: float, must_gain: bool) -> None:
        """Begin the trial of a version that takes effect at `time`.

        Args:
            time: When it takes effect.
            must_gain: False for a version that only stores what was running already. That cannot
                track better, so it is rolled back only if it is worse.
        """
        if self._trial is None:
            before = list(self._moments) if self._motion_s >= WINDOW_S else []
            self._must_gain = must_gain
        else:
            before = [*self._trial.before, *self._trial.unmatched]
            before = before[-round(2 * BASELINE_S / _SAMPLE_S) :]
            self._must_gain = self._must_gain or must_gain
        self._trial = _Trial(self._joints, before, self._step_s) if before else None
        self._restart(time)

    def rolled_back(self, time: float) -> None:
        """End any trial, since an earlier version takes effect at `time`, and begin a wait."""
        self._trial = None
        self._wait_ends_s = time + self._next_wait_s
        self._next_wait_s = min(2 * self._next_wait_s, LONGEST_WAIT_S)
        self._restart(time)

    def note_repeat(self, window_start_s: float, is_repeat: bool) -> None:
        """Note whether a repeated move's correction stands in for the feedforward in a window."""
        number = tick(window_start_s, FEEDFORWARD_WINDOW_S)
        self._repeats.pop(number, None)
        if is_repeat:
            self._repeats[number] = None
        if len(self._repeats) > _REMEMBERED_REPEATS:
            del self._repeats[next(iter(self._repeats))]

    def observe(
        self, time: float, target: Array, target_velocity: Array, position: Array
    ) -> str | None:
        """Take a cycle that followed a reference. If it fails a trial, return the reason once."""
        previous = self._previous
        if previous is not None and 0 <= time - previous[0] < _SAMPLE_S - TOLERANCE_S:
            return None
        self._previous = (time, target_velocity)
        if previous is None or not 0 < time - previous[0] < _MAX_STEP_S:
            return None
        step_s = time - previous[0]
        is_fading = self._faded_in_s is not None and time < self._faded_in_s
        if is_fading or np.abs(target_velocity).max() <= MOVING_RAD_S:
            return None
        if tick(time, FEEDFORWARD_WINDOW_S) in self._repeats:
            self._motion_s += step_s
            if self._trial is not None:
                self._trial.idle_s += step_s
            return None

        squared_error = np.square(self._limits.difference(target, position))
        acceleration = (target_velocity - previous[1]) / step_s
        moment = Moment(target, target_velocity, acceleration, squared_error)
        if not np.isfinite(moment).all():
            return None
        self._moments.append(moment)
        self._motion_s += step_s
        self._step_s += (step_s - self._step_s) / min(len(self._moments), 100)
        if self._trial is None:
            return None
        self._unjudged.append(moment)
        return self._judge(self._trial) if len(self._unjudged) * self._step_s >= _LOOK_S else None

    def _judge(self, trial: _Trial) -> str | None:
        """Add the latest moments to the trial, and end it if the version has passed or failed."""
        reason = trial.add(self._unjudged, self._step_s)
        self._unjudged = []
        ratio = trial.ratio()
        if reason is None and ratio is not None:
            is_due = trial.compared_s >= TRIAL_S
            is_over = trial.compared_s >= LONGEST_TRIAL_S
            is_worse = ratio.bound(1 - SURE) > 1
            is_better = ratio.value < BETTER_RATIO and (is_over or ratio.bound(LIKELY) < 1)
            if is_worse and (ratio.value > WORSE_RATIO or (is_due and self._must_gain)):
                reason = f"the tracking error rose {trial.errors_text()}"
            elif is_due and (is_better or not self._must_gain):
                self._trial = None
                self._next_wait_s = FIRST_WAIT_S
            elif is_over:
                reason = f"the tracking error did not fall: it went {trial.errors_text()}"
        if reason is not None:
            self._trial = None
        return reason

    def _restart(self, time: float) -> None:
        self._moments.clear()
        self._unjudged = []
        self._motion_s = 0.0
        self._faded_in_s = time + FADE_S
