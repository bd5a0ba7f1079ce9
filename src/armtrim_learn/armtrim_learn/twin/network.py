"""Fits the actuator network: what a joint's mechanism leaves of the simulation error.

The hidden layer is a set of sinusoids. Some span the joint's own angle, speed and load. Some sit on
the peaks of the error's spectrum over angle. The rest are trained on the angles of all the joints.

The output layer is fitted by Gauss-Newton steps on the simulation error. Each of its features is
passed through the joint's linearised response, and each group of features gets the prior variance
that the evidence supports. Cross-validation then decides how far to trust the whole. The members of
the ensemble differ by a bootstrap over the logs, and by a draw from the prior where the logs are
silent.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve

from armtrim.arrays import Array, rms
from armtrim.model.twin import (
    ANGLE,
    FRICTION,
    LOAD_INPUT,
    OUTPUTS,
    SPEED_INPUT,
    TORQUE,
    TORQUE_PER_LOAD,
    ActuatorNetwork,
    Joints,
)
from armtrim.signals import low_pass
from armtrim_learn.ripple import ripple_frequency
from armtrim_learn.twin import kernel
from armtrim_learn.twin.pose_units import train_pose_units
from armtrim_learn.twin.recording import Recording
from armtrim_learn.twin.search import CORRELATION_S

MEMBERS = 5
RIPPLE_PEAKS = 3
POSE_UNITS = 12  # frequencies that are trained on all the joints' angles
# The fixed frequencies of each group of units: over the angle in rad, or over an input of size 1.
_COARSE_PER_RAD = (0.7, 1.5, 2.5, 3.7)
_FINE_PER_RAD = (5.0, 6.5, 8.0, 10.0, 12.0, 14.0)
_SPEED_FREQUENCIES = (0.5, 1.2, 2.2)
_LOAD_FREQUENCIES = (1.5, 4.0)
_RANDOM_UNITS = 16
_RANDOM_PER_RAD = 1.5

_FOLDS = 5
_EVIDENCE_ITERATIONS = 8
_PRIOR_FACTORS = (0.1, 0.3, 1.0, 3.0, 10.0, 100.0)  # on the precisions that the evidence gives
_MIN_GAIN = 0.03  # of the cross-validated squared error, or the joint gets no network
_BOOTSTRAP_BLOCK_S = 1.0
_SLIDING_RAD_S = 0.05
_RIPPLE_SMOOTHING_S = 0.002
_TREND_S = 0.1


@dataclass(frozen=True, eq=False)
class _Group:
    """Hidden units that share a prior: a sine and a cosine for each column of `frequencies`."""

    frequencies: Array  # (inputs, k)
    outputs: tuple[int, ...]  # those that the units feed


class NetworkFit:
    """Fits one joint's network, while its mechanism may still change.

    Args:
        recording: The logs.
        joint: The joint.
        joints: The mechanisms of all the joints.
        trace: Their trace along the recording, with no network.
        load_scale: The load that counts as one unit, for every joint.
    """

    def __init__(
        self, recording: Recording, joint: int, joints: Joints, trace: Array, load_scale: Array
    ) -> None:
        self._recording = recording
        self._joint = joint
        self._random = np.random.default_rng(joint)
        record = kernel.as_records(joints)[joint]
        self.ripple_per_rad = _ripple_peaks(recording, joint, record, trace)
        groups = self._groups(trace, takes_positions=record.servo_kp > 0)
        frequencies = np.repeat(np.hstack([group.frequencies for group in groups]), 2, axis=1)
        self.frequencies = frequencies.astype(np.float32)
        self.phases = np.tile(np.array([0.0, np.pi / 2], np.float32), frequencies.shape[1] // 2)
        count = len(load_scale)
        self._layer = ActuatorNetwork(
            frequencies=np.broadcast_to(self.frequencies, (count, *frequencies.shape)),
            phases=np.broadcast_to(self.phases, (count, len(self.phases))),
            weights=np.zeros((1, count, len(self.phases), len(OUTPUTS))),
            load_scale=load_scale,
            ripple_per_rad=np.zeros((count, 0)),
        )
        # A feature is a unit with one of its outputs. They are ordered by output.
        unit_groups = np.repeat(range(len(groups)), [2 * g.frequencies.shape[1] for g in groups])
        feeds = [
            [output in groups[g].outputs for g in unit_groups] for output in range(len(OUTPUTS))
        ]
        self._outputs, self._units = np.nonzero(np.array(feeds))
        priors = unit_groups[self._units] * len(OUTPUTS) + self._outputs
        self._prior_of = np.unique(priors, return_inverse=True)[1]
        self._weights: Array = np.zeros(len(self._units))
        self._spread: Array = np.zeros((MEMBERS, len(self._units)))
        self._jacobian: Array = np.zeros((0, 0))
        self._solver: Array | None = None
        self._precisions: Array = np.zeros(0)

    @property
    def network(self) -> ActuatorNetwork:
        """A network whose one member holds this joint's present weights, and no other joint's."""
        self._layer.weights[0, self._joint, self._units, self._outputs] = self._weights
        return self._layer

    @property
    def members(self) -> Array:
        """Each member's output weights, (MEMBERS, units, OUTPUTS)."""
        weights = np.zeros((MEMBERS, len(self.phases), len(OUTPUTS)))
        weights[:, self._units, self._outputs] = self._weights + self._spread
        return weights

    def linearise(self, joints: Joints, trace: Array, error: Array) -> bool:
        """Find the features' responses about a trace, and choose their priors.

        `error` is the measured less the simulated angle at the recording's samples. The result is
        whether the network predicts parts of the logs that it was not fitted to.
        """
        jacobian = self._responses(kernel.as_records(joints)[self._joint], trace)
        target = error + jacobian @ self._weights.astype(np.float32)
        folds = []
        for rows in np.array_split(np.arange(len(error)), _FOLDS):
            part = jacobian[rows[0] : rows[-1] + 1].astype(float)
            folds.append((part.T @ part, part.T @ target[rows]))
        gram = np.sum([fold[0] for fold in folds], axis=0)
        moment = np.sum([fold[1] for fold in folds], axis=0)
        independent_rows = min(self._recording.duration_s / CORRELATION_S, len(error))
        squares = float(target @ target)
        precisions = _evidence(gram, moment, squares, independent_rows, self._prior_of)

        losses = [_held_out_loss(gram, moment, folds, f * precisions) for f in _PRIOR_FACTORS]
        self._jacobian = jacobian
        self._precisions = _PRIOR_FACTORS[int(np.argmin(losses))] * precisions
        self._solver = np.linalg.inv(gram + np.diag(self._precisions))
        return min(losses) < -_MIN_GAIN * squares

    def step(self, error: Array) -> Array:
        """Return the Gauss-Newton step of the weights, for the simulation error that they leave."""
        assert self._solver is not None
        gradient = self._jacobian.T @ error.astype(np.float32) - self._precisions * self._weights
        return self._solver @ gradient

    def move(self, change: Array) -> None:
        """Add to the weights."""
        self._weights = self._weights + change

    def forget(self) -> None:
        """Set the weights to zero."""
        self._weights = np.zeros_like(self._weights)

    def draw_members(self, error: Array) -> None:
        """Spread the ensemble about the weights, by as much as the logs leave them open."""
        assert self._solver is not None
        seconds = self._recording.samples * self._recording.step_s
        blocks = (seconds / _BOOTSTRAP_BLOCK_S).astype(int)
        signs = self._random.choice([-1.0, 1.0], (MEMBERS, blocks[-1] + 1))
        from_data = (signs[:, blocks] * error).astype(np.float32) @ self._jacobian
        noise = rms(error) * np.sqrt(max(len(error) * CORRELATION_S / seconds[-1], 1.0))
        draws = self._random.normal(size=from_data.shape)
        spread = (from_data + noise * np.sqrt(self._precisions) * draws) @ self._solver
        self._spread = spread - spread.mean(axis=0)
        self._jacobian = np.zeros((0, 0))

    def _groups(self, trace: Array, takes_positions: bool) -> list[_Group]:
        count = trace.shape[2]

        def over(column: int, frequencies: tuple[float, ...] | Array) -> Array:
            table = np.zeros((count + 2, len(frequencies)))
            table[column] = frequencies
            return table

        def over_pose(frequencies: Array) -> Array:
            return np.vstack([frequencies, np.zeros((2, frequencies.shape[1]))])

        joint = self._joint
        rows = self._recording.samples.astype(int)
        error = self._recording.measured[:, joint] - trace[kernel.ANGLE, rows, joint]
        direction = np.sign(trace[kernel.MOTOR_SPEED, rows, joint])
        trained = train_pose_units(trace[kernel.ANGLE, rows], direction, error, POSE_UNITS)
        drawn = self._random.normal(0, _RANDOM_PER_RAD, (count, _RANDOM_UNITS))
        # Under feedback on the encoder, an offset of its reading looks like a torque.
        static = (TORQUE, ANGLE) if takes_positions else (TORQUE,)
        return [
            _Group(over(joint, _COARSE_PER_RAD), (*static, TORQUE_PER_LOAD, FRICTION)),
            _Group(over(joint, _FINE_PER_RAD), (*static, FRICTION)),
            _Group(over(SPEED_INPUT, _SPEED_FREQUENCIES), (TORQUE, TORQUE_PER_LOAD, FRICTION)),
            _Group(over(LOAD_INPUT, _LOAD_FREQUENCIES), (*static, FRICTION)),
            _Group(over_pose(trained), (*static, FRICTION)),
            _Group(over_pose(drawn), (TORQUE, FRICTION)),
            *(
                _Group(over(joint, (peak,)), (*static, TORQUE_PER_LOAD, FRICTION))
                for peak in self.ripple_per_rad
            ),
        ]

    def _responses(self, record: np.record, trace: Array) -> Array:
        """Return the derivative of the simulated angle by each weight, (rows, features)."""
        recording = self._recording
        joint = self._joint
        stiffness, damping = recording.feedback[joint]
        units = [self._units[self._outputs == output] for output in range(len(OUTPUTS))]
        blocks = []
        for window, start, end in zip(
            recording.windows, recording.starts, recording.ends, strict=True
        ):
            angle = trace[kernel.ANGLE, start:end]
            speed = trace[kernel.MOTOR_SPEED, start:end, joint]
            load = trace[kernel.LOAD, start:end, joint]
            hidden = self._layer.hidden(joint, angle, speed, load)
            relative_load = (load / self._layer.load_scale[joint]).astype(np.float32)
            torques = [
                hidden.take(units[TORQUE], axis=1),
                hidden.take(units[TORQUE_PER_LOAD], axis=1) * relative_load[:, None],
                hidden.take(units[FRICTION], axis=1) * np.sign(speed, dtype=np.float32)[:, None],
            ]
            moved = kernel.respond(
                record,
                np.hstack(torques),
                np.ascontiguousarray(window.logged.inverse_inertia[joint]),
                speed == 0,
                window.samples,
                recording.step_s,
                (stiffness, damping),
            )
            offsets = hidden[window.samples.astype(int)][:, units[ANGLE]]
            blocks.append(np.hstack([moved, offsets], dtype=np.float32))
        return np.nan_to_num(np.concatenate(blocks), copy=False, posinf=0.0, neginf=0.0)


def _evidence(
    gram: Array, moment: Array, squares: float, independent_rows: float, prior_of: NDArray[np.intp]
) -> Array:
    """Return each weight's prior precision over the noise's, by MacKay's updates for each group."""
    sizes = np.bincount(prior_of)
    power = np.bincount(prior_of, np.diag(gram)) / sizes + 1e-30
    precision = power * sizes / independent_rows * len(sizes)
    for _ in range(_EVIDENCE_ITERATIONS):
        covariance = np.linalg.inv(gram + np.diag(precision[prior_of]))
        weights = covariance @ moment
        determined = np.bincount(prior_of, 1 - precision[prior_of] * np.diag(covariance))
        left = max(squares - 2 * weights @ moment + weights @ gram @ weights, 1e-6 * squares)
        noise = left / max(independent_rows - determined.sum(), 1.0)
        precision = noise * determined / (np.bincount(prior_of, np.square(weights)) + 1e-30)
        precision = np.clip(precision, 1e-5 * power, 1e4 * power)
    return precision[prior_of]


def _held_out_loss(
    gram: Array, moment: Array, folds: list[tuple[Array, Array]], precisions: Array
) -> float:
    """Return the change of the squared error over all folds, each predicted from the others."""
    loss = 0.0
    for fold_gram, fold_moment in folds:
        factor = cho_factor(gram - fold_gram + np.diag(precisions), check_finite=False)
        weights = cho_solve(factor, moment - fold_moment, check_finite=False)
        loss += weights @ fold_gram @ weights - 2 * weights @ fold_moment
    return loss


def _ripple_peaks(recording: Recording, joint: int, record: np.record, trace: Array) -> Array:
    """Return the frequencies over angle at which the torque that the twin lacks repeats itself."""
    h = recording.step_s
    logged = recording.logged[joint]
    angle, speed, load = trace[:, :, joint]
    error = low_pass(logged.angle - angle, h, _RIPPLE_SMOOTHING_S)
    stiffness, damping = recording.feedback[joint]
    rate = np.gradient(error, h)
    lacking = (record.rotor + record.load_coupling / logged.inverse_inertia) * np.gradient(rate, h)
    lacking += (record.viscous + record.servo_kd + damping) * rate
    lacking += (record.servo_kp + stiffness) * error
    lacking -= low_pass(lacking, h, _TREND_S)
    usable = np.abs(speed) > _SLIDING_RAD_S
    for start in recording.starts:
        usable[max(start - round(_TREND_S / h), 0) : start + round(_TREND_S / h)] = False
    peaks = np.zeros(RIPPLE_PEAKS)
    if not usable.any():
        return peaks
    angle = angle[usable]
    lacking = np.clip(lacking[usable], *np.quantile(lacking[usable], [0.005, 0.995]))
    load = load[usable] / (rms(load[usable]) + 1e-12)
    for place in range(RIPPLE_PEAKS):
        peaks[place] = ripple_frequency(angle, lacking) or ripple_frequency(angle, lacking * load)
        if not peaks[place]:
            break
        waves = np.column_stack([np.sin(peaks[place] * angle), np.cos(peaks[place] * angle)])
        waves = np.hstack([waves, waves * load[:, None]])
        lacking = lacking - waves @ np.linalg.lstsq(waves, lacking, rcond=None)[0]
    # What identification found is in the mechanism, but how it grows with the load is not.
    known = float(record.ripple_per_rad)
    if known and np.abs(peaks - known).min() > 1.0:
        peaks[-1] = known
    return peaks


def joined(fits: list[NetworkFit], load_scale: Array) -> ActuatorNetwork:
    """Return the network of all the joints, in the precision in which it is stored."""
    return ActuatorNetwork(
        frequencies=np.array([fit.frequencies for fit in fits]),
        phases=np.array([fit.phases for fit in fits]),
        weights=np.stack([fit.members for fit in fits], axis=1, dtype=np.float32),
        load_scale=load_scale,
        ripple_per_rad=np.array([fit.ripple_per_rad for fit in fits]),
    )
