"""Improves one move's correction from run to run, and keeps each step only where it helped.

Every joint has a proven correction, with the error that was measured under it. A trial adds a
part of the command that this error says was missing. If the joint then tracks better, the trial
becomes the proven correction. Otherwise the joint goes back, and waits ever longer before it tries
again. So a joint that sticks or rattles stops learning and cannot run off. Each band of frequencies
has its own size of step, which shrinks where the error grows, as it may at a resonance.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d, maximum_filter1d

from armtrim.arrays import Array, Mask, resample, rms
from armtrim.distillation.repeat_runs import Run
from armtrim.model.repeats import STEP_S, RepeatedMove, rows_at

BAND_EDGES_S = (0.2, 0.06, 0.02)  # the widths of the Gaussians that divide the bands
FULL_STEP = 0.7  # the part of the missing command that a trial adds
NEARLY_EQUAL_STEP = 0.35  # the same, after a run that was only nearly the same move
LEAST_STEPS = np.array([[0.3], [0.03], [0.03], [0.03]])  # by band
# A band's step is multiplied by these, when a trial has multiplied its error by those.
STEP_FACTORS = (1.3, 0.7, 0.5)
AT_ERROR_RATIOS = (1.0, 1.15)
BETTER = 0.99  # a trial must bring the RMS error below this much of the proven one's
# Joints shake each other, so one may be a little worse in a trial that is better as a whole.
HARDLY_WORSE = 1.05
DRIFTED = 1.1  # a proven error that has risen this much ends the wait for a trial
CHANGED = 1.5  # an error this many times the proven one's may mean that the arm has changed
PATIENT_FAILURES = 2  # after these, the wait before a trial doubles with each failure
MAX_FAILURES = 9
AVERAGED_RUNS = 4
# A run was disturbed if a joint's error passes this many times what the run before had at about
# the same place, plus as many times that run's RMS error.
DISTURBED = 2.0
_SAME_PLACE_S = 0.2
_REBASE_S = 0.03
_TINY_RAD2 = 1e-18


class Lineage(NamedTuple):
    """Each joint's failed trials, and its RMS error before it had a correction, if known."""

    failures: np.ndarray
    first_rms: Array | None


class MoveRecord:
    """All that is known of one move. Arrays are (rows, n), or (n,).

    Attributes:
        move: The correction to play next. It is all zeros until `corrects`.
        corrects: Whether there is a correction to play.
        moving_s: For how long the reference moves.
        repeated: Whether the very same move has come again.
        last_run_s: When it, or the run that it was made from, was last seen.
        in_force_s: When `move` takes effect, or None until it has been reported.
    """

    def __init__(self, move: RepeatedMove, moving_s: float, corrects: bool) -> None:
        joints = move.position.shape[1]
        self.move = move
        self.corrects = corrects
        self.moving_s = moving_s
        self.repeated = corrects
        self.last_run_s: float | None = None
        self.in_force_s: float | None = 0.0
        self._proven = move.correction
        self._missing = np.zeros_like(move.correction)  # under the proven correction
        self._squares: Array | None = None  # of the error under it, as `_squares` gives them
        self._last_error: Array | None = None
        self._first_rms: Array | None = None  # before there was any correction
        self._on_trial: Mask = np.zeros(joints, bool)
        self._failures = np.zeros(joints, int)
        self._wait = np.zeros(joints, int)
        self._steps = np.full((len(BAND_EDGES_S) + 1, joints), FULL_STEP)
        self._lowest_rms = np.full(joints, np.inf)

    @classmethod
    def first_seen(cls, number: int, run: Run) -> "MoveRecord":
        """Return the record of a new move. One run alone is not trusted to teach anything."""
        path = run.path()
        move = RepeatedMove(number, path, np.zeros_like(path), None, run.payload_range_kg)
        record = cls(move, run.moving_s, corrects=False)
        record._last_error = run.on_rows(run.error)
        record._first_rms = rms(record._last_error, axis=0)
        return record

    @property
    def proven_move(self) -> RepeatedMove:
        """The move with only those corrections that the arm has shown to be good."""
        return replace(self.move, correction=self._proven)

    @property
    def proven_rms(self) -> float | None:
        """The RMS error under those corrections, if it has been measured."""
        return None if self._squares is None else float(np.sqrt(self._squares[:, -1].mean()))

    def is_disturbed(self, run: Run) -> bool:
        """Return whether a run has an error that the run before it had no sign of.

        The run is remembered, so an error that comes again is believed. With no run before it, as
        after a restart, a run counts as disturbed.
        """
        error = run.on_rows(run.error)
        before = self._last_error
        self._last_error = error
        if before is None:
            return True
        stretch = self.moving_s / run.moving_s
        before = np.abs(rows_at(before, stretch * STEP_S * np.arange(run.rows)))
        nearby = maximum_filter1d(before, round(_SAME_PLACE_S / STEP_S), axis=0)
        usual = np.maximum(rms(before, axis=0), rms(before))
        return bool((np.abs(error) > DISTURBED * (nearby + usual)).any())

    def model_change(self, run: Run) -> Array | None:
        """Return the change of the model's feedforward that the correction hid in this run."""
        if self.move.feedforward is None:
            return None
        return run.on_rows(run.feedforward) - _resized(self.move.feedforward, run.rows)

    def follow_the_model(self) -> None:
        """Let the model's changes through, since the arm has changed, and measure afresh."""
        self.move = replace(self.move, correction=self._proven, feedforward=None)
        self._squares = None
        self.in_force_s = None

    def forget_correction(self) -> None:
        """Keep only what it takes to know the move if it comes again."""
        self._proven = np.zeros_like(self._proven)
        self.follow_the_model()
        self.corrects = False

    def learn(self, run: Run, missing: Array, bound: Array) -> None:
        """Judge a run of the very same move, and choose the next correction."""
        feedforward, played, proven = self._rebased(run)
        squares = _squares(run.on_rows(run.error))
        if self._squares is None:
            self._start_afresh(np.ones(len(bound), bool))
            self._proven = played
            self._missing = missing
            self._squares = squares
        else:
            self._judge(played, proven, missing, squares)
        self._on_trial = self._wait == 0
        self._wait = np.maximum(self._wait - 1, 0)
        step = self._on_trial * (self._steps * _bands(self._missing)).sum(axis=1)
        correction = np.clip(self._proven + step, -bound, bound)
        self._propose(
            RepeatedMove(
                self.move.number, run.path(), correction, feedforward, run.payload_range_kg
            )
        )
        self.repeated = True

    @property
    def lineage(self) -> Lineage:
        """What a nearly equal move takes over from this one."""
        return Lineage(self._failures, self._first_rms if self.corrects else None)

    def inherit(self, lineage: Lineage, run: Run, missing: Array, bound: Array) -> None:
        """Give a new move the correction that its first run borrowed, and a step beyond that.

        Nearly equal runs differ too much to judge a step by. So a joint is held only to the error
        that it had without any correction, and starts again from nothing if it is above that.
        """
        error = rms(run.on_rows(run.error), axis=0)
        first_rms = error if lineage.first_rms is None else lineage.first_rms
        worse = error > first_rms
        self._first_rms = np.where(worse, (error + first_rms) / 2, first_rms)
        self._failures = np.clip(lineage.failures + np.where(worse, 1, -1), 0, MAX_FAILURES)
        self._proven = np.where(worse, 0.0, run.on_rows(run.correction))
        step = np.where(worse, 0.0, NEARLY_EQUAL_STEP / (1 + self._failures))
        correction = np.clip(self._proven + step * missing, -bound, bound)
        feedforward = run.on_rows(run.feedforward)
        self._propose(replace(self.move, correction=correction, feedforward=feedforward))

    def _propose(self, move: RepeatedMove) -> None:
        self.move = move
        self.corrects = True
        self.in_force_s = None

    def _rebased(self, run: Run) -> tuple[Array, Array, Array]:
        """Return the model's feedforward in a run, and the played and proven corrections to it."""
        move = self.move
        proven = _resized(self._proven, run.rows)
        if move.feedforward is None:
            return run.on_rows(run.feedforward), run.on_rows(run.correction), proven
        # Only differences are resampled, so that the sum is not smoothed a little in every run.
        learned = _resized(move.feedforward, run.rows)
        learned[len(move.feedforward) :] = run.on_rows(run.feedforward)[len(move.feedforward) :]
        planned = _resized(move.correction, run.rows)
        expected = resample(run.time, run.row_time, learned + planned)
        played = planned + run.on_rows(run.feedforward + run.correction - expected)
        drift = run.on_rows(run.feedforward) - learned
        drift = gaussian_filter1d(drift, _REBASE_S / STEP_S, axis=0, mode="nearest")
        return learned + drift, played - drift, proven - drift

    def _judge(self, played: Array, proven: Array, missing: Array, squares: Array) -> None:
        """Keep each joint's trial or go back from it, or measure its proven correction again."""
        assert self._squares is not None
        rows = len(squares)
        common = min(rows, len(self._squares))
        now = squares[:common].sum(axis=0)
        before = self._squares[:common].sum(axis=0) + _TINY_RAD2
        band_ratios = np.sqrt(now[:-1] / before[:-1])
        ratio = np.sqrt(now[-1] / before[-1])
        is_better_as_a_whole = now[-1].sum() < BETTER**2 * before[-1].sum()
        passed = self._on_trial & (ratio < (HARDLY_WORSE if is_better_as_a_whole else BETTER))
        failed = self._on_trial & ~passed
        changed = ~self._on_trial & (ratio > CHANGED)

        share = np.where(passed | changed, 1.0, np.where(failed, 0.0, 1 / AVERAGED_RUNS))
        self._proven = np.where(passed, played, proven)
        self._missing = _blended(_resized(self._missing, rows), missing, share)
        self._squares = _blended(_resized(self._squares, rows), squares, share)

        factors = np.array(STEP_FACTORS)[np.searchsorted(AT_ERROR_RATIOS, band_ratios)]
        steps = np.where(self._on_trial, factors * self._steps, self._steps)
        self._steps = np.clip(steps, LEAST_STEPS, FULL_STEP)
        self._failures = np.clip(self._failures + failed - passed, 0, MAX_FAILURES)
        wait = 2 ** np.maximum(self._failures - PATIENT_FAILURES, 0) // 2
        # After a far worse trial, one run under the proven correction shows if the arm has changed.
        self._wait = np.where(failed, np.maximum(wait, ratio > CHANGED), self._wait)
        self._start_afresh(changed)
        self._hurry_after_drift(np.sqrt(self._squares[:, -1].mean(axis=0)))

    def _start_afresh(self, joints: Mask) -> None:
        self._steps[:, joints] = FULL_STEP
        self._failures[joints] = 0
        self._wait[joints] = 0
        self._lowest_rms[joints] = np.inf

    def _hurry_after_drift(self, proven_rms: Array) -> None:
        """An arm that warms up or wears leaves something new to learn."""
        drifted = proven_rms > DRIFTED * self._lowest_rms
        self._lowest_rms = np.where(drifted, proven_rms, np.minimum(self._lowest_rms, proven_rms))
        self._failures[drifted] = np.maximum(self._failures[drifted] - PATIENT_FAILURES, 0)
        self._wait[drifted] = 0


def _bands(signal: Array) -> Array:
    """Split (rows, n) into (rows, bands, n), from low frequencies to high, which add up to it."""
    smooth = [gaussian_filter1d(signal, s / STEP_S, axis=0, mode="nearest") for s in BAND_EDGES_S]
    return np.diff(np.stack([*smooth, signal], axis=1), axis=1, prepend=0.0)


def _squares(error: Array) -> Array:
    """Return the squares of each band of an error, and last of the whole: (rows, bands + 1, n)."""
    return np.square(np.concatenate([_bands(error), error[:, None]], axis=1))


def _resized(table: Array, rows: int) -> Array:
    """Return a copy with this many rows, since the rest after a move varies. The last is held."""
    return table[np.minimum(np.arange(rows), len(table) - 1)]


def _blended(old: Array, new: Array, share: Array) -> Array:
    return old + share * (new - old)
