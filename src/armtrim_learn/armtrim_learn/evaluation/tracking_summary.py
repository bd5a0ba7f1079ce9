"""Sums up the tracking in a log piece by piece, so that a whole shift fits in memory."""

from dataclasses import dataclass, field

import numpy as np

from armtrim.arrays import Array, Mask
from armtrim.errors import InputError
from armtrim_learn.evaluation.tracking import PairedErrors, Tracking, before_and_after, tracking

_KEPT_ROWS = 4000  # of each piece, for plots


@dataclass(eq=False)
class ErrorSums:
    """What the RMS and the peak of many rows of errors are found from.

    Attributes:
        squares: Each joint's sum of squares, (n,).
        peak: Each joint's largest error, (n,).
        rows: How many rows were added.
        kept: Some of those rows, evenly spread, for a plot.
    """

    squares: Array
    peak: Array
    rows: int = 0
    kept: list[Array] = field(default_factory=list)

    @property
    def rms(self) -> Array:
        """Each joint's RMS error, (n,)."""
        return np.sqrt(self.squares / self.rows)

    def add(self, errors: Array) -> None:
        """Add (T, n) errors."""
        self.squares = self.squares + np.square(errors).sum(axis=0)
        self.peak = np.maximum(self.peak, np.abs(errors).max(axis=0))
        self.rows += len(errors)
        self.kept.append(errors[:: 1 + len(errors) // _KEPT_ROWS].copy())


class TrimSummary:
    """The tracking error with the trim off and on, at the same places of a repeated motion.

    Attributes:
        off: The errors with the trim off.
        on: The errors with the trim on.
        paired_s: How much motion the places cover.
        turns: The RMS error off and on, for each time that the trim was on, (turns, 2).
    """

    def __init__(self, joint_count: int) -> None:
        self.off = ErrorSums(np.zeros(joint_count), np.zeros(joint_count))
        self.on = ErrorSums(np.zeros(joint_count), np.zeros(joint_count))
        self.paired_s = 0.0
        self.turns: Array = np.empty((0, 2))

    def add(self, paired: PairedErrors) -> None:
        """Add the pairs that were found in one piece."""
        self.off.add(paired.off)
        self.on.add(paired.on)
        self.paired_s += paired.paired_s
        self.turns = np.vstack([self.turns, paired.turns])


@dataclass(frozen=True, eq=False)
class Envelope:
    """Errors over time in few rows, two for each span of time: its least and its greatest error.

    Attributes:
        time: The start of each row's span, (S,).
        target: The target then, (S, n).
        errors: The errors, (S, n).
        trim_is_off: Whether the trim was off then, (S,).
    """

    time: Array
    target: Array
    errors: Array
    trim_is_off: Mask


class TrackingSummary:
    """Measures the tracking in consecutive pieces of a log.

    RMS and peak errors are those of the whole log. Over several pieces, the lag is the mean of
    theirs, weighted by how much the target moves in each, and the reversal error is the median of
    theirs, weighted by their reversals.

    Attributes:
        joints: The joints, in the order of the columns.
        trim: The comparison of the trim off and on, or None if no piece allowed one.
        no_trim_reason: Why a piece that has the authority did not allow one.
    """

    def __init__(self, joints: tuple[str, ...]) -> None:
        self.joints = joints
        self.trim: TrimSummary | None = None
        self.no_trim_reason: str | None = None
        self._pieces: list[list[Tracking]] = []
        self._rows: list[int] = []
        self._motion: list[Array] = []
        self._envelopes: list[Envelope] = []

    def add(self, time: Array, target: Array, position: Array, authority: Array | None) -> None:
        """Measure one piece. `time` is (T,), and the others are (T, n)."""
        metrics = []
        errors = np.empty(position.shape)
        for joint in range(len(self.joints)):
            found, errors[:, joint] = tracking(time, target[:, joint], position[:, joint])
            metrics.append(found)
        self._pieces.append(metrics)
        self._rows.append(len(time))
        steps = np.abs(np.diff(target, axis=0))
        self._motion.append(np.square(np.where(steps < np.pi, steps, 0.0)).sum(axis=0))

        trim_is_off = np.zeros(len(time), bool)
        if authority is not None:
            trim_is_off = authority.max(axis=1) == 0
            self._compare_trim(time, target, errors, authority)
        starts = np.arange(0, len(time), 1 + len(time) // _KEPT_ROWS)
        extremes = [np.minimum.reduceat(errors, starts), np.maximum.reduceat(errors, starts)]
        in_turn = np.stack(extremes, axis=1).reshape(-1, len(self.joints))
        rows = np.repeat(starts, 2)
        self._envelopes.append(Envelope(time[rows], target[rows], in_turn, trim_is_off[rows]))

    def metrics(self) -> dict[str, Tracking]:
        """Return each joint's tracking over all pieces."""
        return {name: self._combined(joint) for joint, name in enumerate(self.joints)}

    def envelope(self) -> Envelope:
        """Return the errors of all pieces over time."""
        parts = self._envelopes
        return Envelope(
            np.concatenate([part.time for part in parts]),
            np.concatenate([part.target for part in parts]),
            np.concatenate([part.errors for part in parts]),
            np.concatenate([part.trim_is_off for part in parts]),
        )

    def _compare_trim(self, time: Array, target: Array, errors: Array, authority: Array) -> None:
        try:
            paired = before_and_after(time, target, errors, authority)
        except InputError as error:
            self.no_trim_reason = str(error)
            return
        if self.trim is None:
            self.trim = TrimSummary(len(self.joints))
        self.trim.add(paired)

    def _combined(self, joint: int) -> Tracking:
        pieces = [metrics[joint] for metrics in self._pieces]
        if len(pieces) == 1:
            return pieces[0]

        def overall_rms(values: list[float]) -> float:
            return float(np.sqrt(np.average(np.square(values), weights=self._rows)))

        lags_s = []
        weights = []
        reversals_rad = []
        for piece, motion in zip(pieces, self._motion, strict=True):
            if piece.lag_s is not None and motion[joint] > 0:
                lags_s.append(piece.lag_s)
                weights.append(motion[joint])
            if piece.reversal_rad is not None:
                reversals_rad += [piece.reversal_rad] * piece.reversals
        return Tracking(
            rms_rad=overall_rms([piece.rms_rad for piece in pieces]),
            peak_rad=max(piece.peak_rad for piece in pieces),
            lag_s=float(np.average(lags_s, weights=weights)) if lags_s else None,
            rms_without_lag_rad=overall_rms([piece.rms_without_lag_rad for piece in pieces]),
            reversals=len(reversals_rad),
            reversal_rad=float(np.median(reversals_rad)) if reversals_rad else None,
        )
