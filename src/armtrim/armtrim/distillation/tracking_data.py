"""Joins stretches into the rows of a fit, and predicts a policy's tracking error on them."""

import itertools
from collections.abc import Sequence

import numpy as np
from scipy.ndimage import maximum_filter1d

from armtrim.arrays import Array, Mask, rms
from armtrim.distillation.closed_loop import ClosedLoop
from armtrim.distillation.dictionary import Dictionary
from armtrim.distillation.stretches import Stretch, sample_step_s
from armtrim.model.basis import with_one
from armtrim.model.onnx_graph import Actor
from armtrim.model.policy import columns
from armtrim.robot.robot import Robot

ROW_STEP_S = 0.02
RINGING_S = 0.3  # Rows count for nothing for so long after a break in the data.
# A stretch is taken for a collision or a fault if a joint's error is this many times its usual one.
OUTLIER_RATIO = 4.0
USUAL_PERCENTILE = 75
_ERROR_FLOOR = 0.5  # of the usual error's mean over the joints, for a joint that seldom moves
_ROWS_AT_ONCE = 500


class TrackingData:
    """Stretches of one arm, end to end. All errors but `measured` are divided by the loop's gain.

    Args:
        robot: The arm.
        stretches: In order of time. There must be at least one.
        estimated: Whether an estimator keeps the physical terms up to date. If it does, whatever
            those terms can explain is left to it.

    Attributes:
        stretches: The stretches.
        loop: The closed loop.
        observation: (T, columns).
        inputs: The same as `with_one` gives it.
        pose: (n, T).
        rows: The samples that are the rows of a fit.
        row_step_s: The time between two rows.
        acts: (n, T), 1 where the feedforward moves a joint, and otherwise 0.
        counts: (rows,), false after a break and around outliers.
        stretch_of_row: (rows,), the index of each row's stretch.
    """

    def __init__(self, robot: Robot, stretches: Sequence[Stretch], estimated: bool) -> None:
        step_s = sample_step_s(robot)
        self.robot = robot
        self.step_s = step_s
        self.estimated = estimated
        self.loop = ClosedLoop(robot, stretches[-1].physics)
        self.observation = np.concatenate([stretch.observation for stretch in stretches])
        self.inputs = with_one(self.observation)
        self.pose = self.inputs[columns("feedforward", len(robot.joints))["q"]]
        stride = max(round(ROW_STEP_S / step_s), 1)
        self.rows = slice(None, None, stride)
        self.row_step_s = stride * step_s
        self.acts = np.concatenate([stretch.acts for stretch in stretches]).T.astype(np.float32)
        self.stretches = stretches
        self._lack = np.concatenate([stretch.lack for stretch in stretches]).T
        self._direct = np.concatenate([stretch.direct for stretch in stretches]).T
        self._measured = np.concatenate([stretch.measured for stretch in stretches])
        lengths = [len(stretch.time) for stretch in stretches]
        self.stretch_of_row = np.repeat(np.arange(len(stretches)), lengths)[self.rows]

        time = np.concatenate([stretch.time for stretch in stretches])
        after_break = np.abs(np.diff(time, prepend=-np.inf) - step_s) > step_s
        span = round(RINGING_S / step_s) // 2
        self.counts: Mask = ~maximum_filter1d(after_break, 2 * span + 1, origin=span)[self.rows]

    @property
    def duration_s(self) -> float:
        """The time that the rows which count stand for."""
        return float(self.counts.sum() * self.row_step_s)

    def response(self, joint: int, feedforward: Array) -> Array:
        """Return how a joint would move under each of some signals, from (..., T) to the rows."""
        moved = self.loop.response(joint, self.acts[joint] * feedforward, self.step_s)
        return np.ascontiguousarray(moved[..., self.rows])

    def slow_response(self, joint: int, feedforward: Array) -> Array:
        """Return the same for signals that are smooth enough to be given at the rows."""
        acting = self.acts[joint, self.rows] * feedforward
        return self.loop.response(joint, acting, self.row_step_s)

    def backward(self, joint: int, error: Array) -> Array:
        """Return the gradient of a joint's squared error, (rows,), by the feedforward at each row.

        It tells how well any signal would explain the error, without passing it through the loop.
        """
        reversed_error = (error * self.counts)[::-1]
        gradient = self.loop.response(joint, reversed_error, self.row_step_s)[::-1]
        return gradient * self.acts[joint, self.rows]

    def error(self, residual: Array) -> Array:
        """Return the tracking error, (n, rows), under a policy whose output is (T, n)."""
        direct = self._direct[:, self.rows] / self.loop.gain[:, None]
        lacking = self._lack - residual.T
        return direct + [self.response(joint, lacking[joint]) for joint in range(len(direct))]

    def rms_error_rad(self, residual: Array) -> Array:
        """Return each joint's RMS error under a policy, less what an estimator would remove."""
        errors = self.error(residual)
        for joint, error in enumerate(errors):
            terms = self.estimator_responses(joint)[:, self.counts].astype(float)
            gram = terms @ terms.T + 1e-3 * np.eye(len(terms))
            error[self.counts] -= np.linalg.solve(gram, terms @ error[self.counts]) @ terms
        return self.loop.gain * rms(errors[:, self.counts], 1)

    def measured_rms_rad(self) -> Array:
        """Return each joint's RMS error as the arm had it."""
        return rms(self._measured[self.rows][self.counts], 0)

    def chatter_ratio(self, residual: Array, present: Array) -> Array:
        """Return each joint's chatter under a policy, over that under none.

        Both outputs are (T, n), and `present` is that of the policy which made the commands.
        """
        cycles = self.step_s / self.robot.drive.period_s
        changes = [np.diff(stretch.tracking.command, axis=0) for stretch in self.stretches]
        with_present = np.square(np.concatenate(changes)).mean(axis=0)
        from_present = np.square(np.diff(present, axis=0)).mean(axis=0) / cycles
        without = np.maximum(with_present - from_present, with_present / 2)
        # A joint whose command hardly changes may chatter as much as a quiet one among the others.
        without = np.maximum(without, 1e-3 * without.mean())
        return np.sqrt(1 + np.square(np.diff(residual, axis=0)).mean(axis=0) / cycles / without)

    def estimator_responses(self, joint: int) -> Array:
        """Return how the estimator's terms would move a joint, (terms, rows).

        Stretches that count from the same physical model share their terms.
        """
        if not self.estimated:
            return np.zeros((0, len(self.counts)), np.float32)
        terms = Dictionary(self.robot, joint).estimated()
        jacobian = np.concatenate([part.payload_jacobian[:, joint] for part in self.stretches])
        values = terms.weight[:, None] * terms.values(self.inputs, self.pose)
        signals = np.vstack([values, jacobian.T / (rms(jacobian, 0)[:, None] + 1e-3)])
        responses = self.response(joint, signals.astype(np.float32))
        models = np.array([id(stretch.physics) for stretch in self.stretches])
        model_of_row = models[self.stretch_of_row]
        return np.vstack([responses * (model_of_row == model) for model in dict.fromkeys(models)])

    def outliers(self, residual: Array) -> Mask:
        """Return which stretches stand out by their error, or are next to one that does."""
        predicted = self.loop.gain[:, None] * self.error(residual)
        found = np.zeros(len(self.stretches), bool)
        rows = np.maximum(np.bincount(self.stretch_of_row, minlength=len(found)), 1)
        for errors in (predicted, self._measured[self.rows].T):
            squares = [np.bincount(self.stretch_of_row, error**2, len(found)) for error in errors]
            sizes = np.sqrt(squares / rows)
            usual = np.percentile(sizes, USUAL_PERCENTILE, axis=1, keepdims=True)
            usual = np.maximum(usual, _ERROR_FLOOR * usual.mean())
            found |= (sizes > OUTLIER_RATIO * usual).any(axis=0)
        return maximum_filter1d(found, 3)


def without_outliers(data: TrackingData, actor: Actor) -> list[Stretch]:
    """Return the stretches in which the arm tracked about as well as usual under this actor."""
    outliers = data.outliers(feedforward_of(actor, data.observation))
    return list(itertools.compress(data.stretches, ~outliers))


def feedforward_of(actor: Actor, observation: Array) -> Array:
    """Return an actor's output, (T, n), with no tracking error for a reactive one to answer."""
    missing = len(actor.mean) - observation.shape[1]
    parts = np.array_split(observation, len(observation) // _ROWS_AT_ONCE + 1)
    return np.concatenate([actor.residual(np.pad(part, [(0, 0), (0, missing)])) for part in parts])
