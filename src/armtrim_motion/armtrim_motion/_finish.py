"""Times a spline as tightly as the limits allow, and checks every sample of it."""

import functools
import math

import numpy as np

from armtrim._arrays import Array
from armtrim._model.actuator import Actuators
from armtrim._model.physics import motor_torque, torque_scale
from armtrim._motion import Motion
from armtrim_motion._arm import Arm
from armtrim_motion._goals import LIMIT_SLACK
from armtrim_motion._results import Plan
from armtrim_motion._spline import Spline

STEP_S = 0.005
MAX_DURATION_S = 600.0
_MAX_SPANS = 160
_END_TOLERANCE = 1e-6
_ROUNDING = 1 + 1e-6
_ROOTS = np.array([[1], [1 / 2], [1 / 3]])


def finished(
    arm: Arm, spline: Spline, start: Array, goal: Array, min_duration_s: float
) -> Plan | None:
    """None if it misses an end, breaks a limit or touches anything. From rest, it is retimed."""
    max_rates, actuators, from_rest = arm.joints["max_rates"].T, arm.actuators, not start[1:].any()
    stretch = float(((spline.hull_rates() / max_rates) ** _ROOTS).max())
    for _ in range(8 if from_rest else 1):
        wanted_s = max(spline.duration_s * stretch, min_duration_s)
        steps = math.ceil((wanted_s if from_rest else spline.duration_s) / STEP_S)
        if steps * STEP_S > MAX_DURATION_S:
            return None
        if from_rest:
            spline = Spline(spline.points, steps * STEP_S / spline.spans)
        time = np.arange(steps + 1) * STEP_S
        states = spline.states(np.append(time, spline.knot_times))
        rigid, usage = arm.torques(states)
        motion, torque = Motion(time, *states[:, : len(time)]), rigid[: len(time)]
        if actuators is not None:
            torque = _with_actuators(arm, actuators, motion, torque)
            whole = np.abs(torque) / arm.joints["max_torque"]
            usage[: len(time)] = np.maximum(usage[: len(time)], whole)
        if usage.max() <= 1:
            break
        # Whatever is beyond the standing load falls with the square of the pace, or nearly so.
        standing, over = arm.torques(states[:1])[1], usage > 1
        if standing.max() >= 1:
            return None
        stretch = 1.001 * math.sqrt(((usage - standing)[over] / (1 - standing[over])).max())
    else:
        return None
    peaks = np.vstack([np.abs(states[1:]).max(axis=1), spline.hull_rates()[2]])
    lower, upper = arm.joints["lower"] - LIMIT_SLACK, arm.joints["upper"] + LIMIT_SLACK
    ends = (states[:, 0] - start, states[0, steps] - goal, states[1:, steps])
    sound = (
        (peaks <= _ROUNDING * max_rates).all()
        and ((lower <= states[0]) & (states[0] <= upper)).all()
        and all(np.abs(miss).max() < _END_TOLERANCE for miss in ends)
    )
    if not sound or arm.first_contact(motion.position):
        return None
    return Plan(time, motion.position, motion.velocity, motion.acceleration, torque, _spline=spline)


def with_short_ramps(arm: Arm, spline: Spline) -> Spline | None:
    """The same path on closer knots, if the arm can speed up in much less than a knot interval.

    A spline from rest to rest loses two intervals, which is a tenth of a slow arm's motion.
    """
    speed, _, _ = spline.hull_rates()
    _, acceleration, jerk = arm.joints["max_rates"].T
    ramp_s = 1.5 * max((speed / acceleration).max(), np.sqrt(2 * speed / jerk).max(), STEP_S)
    spans = min(int(spline.duration_s / ramp_s), _MAX_SPANS)
    if spans < 2 * spline.spans:
        return None
    even = np.concatenate([[0, 0], np.arange(spans - 1) / (spans - 2), [1, 1]])
    points = spline.states(spline.interval_s * np.interp(even, *_cruising(spline.spans)))[0]
    points[:3], points[-3:] = spline.points[0], spline.points[-1]
    return Spline(points, spline.duration_s / spans)


@functools.cache
def _cruising(spans: int) -> tuple[Array, Array]:
    """The share of the way that a spline has gone, at top speed wherever it can; and when."""
    phase = np.linspace(0, spans, 16 * spans)
    points = np.clip((np.arange(spans + 3) - 2) / (spans - 2), 0, 1)
    return Spline(points[:, None], 1.0).states(phase)[0, :, 0], phase


def _with_actuators(arm: Arm, actuators: Actuators, motion: Motion, rigid: Array) -> Array:
    motors, load = actuators.motors(motion), actuators.to_motors(rigid)
    extra, _ = motor_torque(actuators, motors, load, torque_scale(arm.robot), None)
    return rigid + actuators.to_joints(extra)
