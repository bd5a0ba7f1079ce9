"""Fits the integral action of position servos, from the effort that they really made.

A servo with an integral gives way under a change of load, and then recovers.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from armtrim.arrays import Array, Mask
from armtrim.logs.log import EvenSegment, Log, even_segments, portions
from armtrim.model.dynamics import EffortUnits
from armtrim.model.rigid_body import RigidBody
from armtrim.model.servo import MAX_RECOVERY_PER_S, integral_correction
from armtrim.robot.robot import Robot
from armtrim.signals import differentiate, low_pass
from armtrim_learn.identification.segments import SEGMENT_S
from armtrim_learn.identification.servos import (
    EDGE_S,
    SMOOTHING_S,
    commanded_positions,
    followed_throughout,
)

MIN_RECOVERY_PER_S = 1.0  # Any slower, and it passes for plain compliance.
MAX_ERROR_RATIO = 0.5  # An integral must leave at most this much of the squared error.
SETTLING_S = 0.5  # By then it matters little what the integral held at the start of a segment.
ROW_STEP_S = 0.01
MAX_SEGMENTS = 20
# The columns of a segment's signals. A constant, the velocity and the acceleration follow.
_LEAD, _TORQUE, _GRAVITY = range(3)


class _Signals(NamedTuple):
    """One segment's smoothed signals."""

    step_s: float
    usable: Mask  # (T,): the rows that count
    values: Array  # (T, n, 6)


class _Candidate(NamedTuple):
    """One joint's fitted integral, with the squared error that it leaves."""

    error: float
    compliance: float
    recovery_per_s: float
    gravity_known: float  # 1 if the robot carries the URDF's gravity itself, else 0


def fit_integrals(robot: Robot, logs: Sequence[Log]) -> Array | None:
    """Return the servos' integrals as `integral_correction` takes them, or None if none shows one.

    The logs must hold the motors' positions.
    """
    segments = list(islice(_signals(robot, logs), MAX_SEGMENTS))
    if not segments:
        return None
    integrals = np.array([_fit_joint(segments, joint) for joint in range(len(robot.joints))])
    return integrals if integrals.any() else None


def without_integrals(robot: Robot, log: Log, integrals: Array | None) -> Log:
    """Return the log with the lead that these integrals explain taken out of what was sent."""
    sent = commanded_positions(log)
    if integrals is None or sent is None:
        return log
    corrections = []
    for portion, own_rows in portions(log, SEGMENT_S):
        correction = np.zeros_like(portion.position)
        for segment in even_segments(portion, robot):
            torque, gravity = _torque_and_gravity(robot, segment)
            lead, _ = integral_correction(integrals, torque, gravity, segment.motion.step_s)
            correction[segment.rows] = segment.at_rows(lead)
        corrections.append(correction[own_rows])
    return replace(log, target=sent - np.concatenate(corrections), command=None)


def _fit_joint(segments: list[_Signals], joint: int) -> tuple[float, float, float]:
    """Return one joint's compliance, rate of recovery, and whether the robot knows its gravity.

    The compliance is linear, the recovery is searched for, and the last is either 0 or 1.
    """
    rows = np.concatenate([segment.values[segment.usable, joint] for segment in segments])
    static_terms, _ = np.linalg.qr(rows[:, _TORQUE:])

    def unexplained(values: Array) -> Array:
        """Remove what a servo without an integral could explain."""
        return values - static_terms @ (static_terms.T @ values)

    lead = unexplained(rows[:, _LEAD])

    def candidate(log_recovery: float, gravity_known: float) -> _Candidate:
        recovery_per_s = float(np.exp(log_recovery))
        unit_integral = np.array([[1.0, recovery_per_s, gravity_known]])
        responses = []
        for step_s, usable, values in segments:
            torque = values[:, joint, _TORQUE, None]
            gravity = values[:, joint, _GRAVITY, None]
            correction, _ = integral_correction(unit_integral, torque, gravity, step_s)
            responses.append(correction[usable, 0])
        response = unexplained(np.concatenate(responses))
        compliance = max(float(response @ lead), 0.0) / (response @ response + 1e-30)
        error = np.square(lead - compliance * response).sum()
        return _Candidate(float(error), float(compliance), recovery_per_s, gravity_known)

    def best_candidate(gravity_known: float) -> _Candidate:
        bounds = np.log([MIN_RECOVERY_PER_S, MAX_RECOVERY_PER_S])
        search = minimize_scalar(lambda x: candidate(x, gravity_known).error, bounds=bounds)
        return candidate(search.x, gravity_known)

    best = min(best_candidate(0.0), best_candidate(1.0))
    if best.error < MAX_ERROR_RATIO * (lead @ lead):
        return best.compliance, best.recovery_per_s, best.gravity_known
    return 0.0, 0.0, 0.0


def _signals(robot: Robot, logs: Sequence[Log]) -> Iterator[_Signals]:
    for whole in logs:
        for log, _ in portions(whole, SEGMENT_S):
            sent = commanded_positions(log)
            if sent is None:
                continue
            lead = robot.limits.difference(sent, log.position)
            for segment in even_segments(log, robot):
                if np.ptp(segment.motion.time) < 2 * SETTLING_S:
                    continue
                signals = _segment_signals(robot, segment, lead)
                if signals.usable.any():
                    yield signals


def _segment_signals(robot: Robot, segment: EvenSegment, lead: Array) -> _Signals:
    time = segment.motion.time
    step_s = segment.motion.step_s
    motion = differentiate(time, segment.motion.position, SMOOTHING_S, None)
    torque, gravity = _torque_and_gravity(robot, segment)
    columns = [low_pass(x, step_s, SMOOTHING_S) for x in (segment.resampled(lead), torque, gravity)]
    columns += [np.ones_like(torque), motion.velocity, motion.acceleration]
    settled = (time > time[0] + SETTLING_S) & (time < time[-1] - EDGE_S)
    usable = followed_throughout(segment) & settled
    stride = max(round(ROW_STEP_S / step_s), 1)
    return _Signals(stride * step_s, usable[::stride], np.stack(columns, axis=-1)[::stride])


def _torque_and_gravity(robot: Robot, segment: EvenSegment) -> tuple[Array, Array]:
    assert segment.log.effort is not None
    position = segment.motion.position
    torque = EffortUnits(robot).to_command(segment.resampled(segment.log.effort), position)
    return torque, RigidBody(robot).gravity(position)
