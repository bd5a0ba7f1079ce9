"""Times a spline as tightly as the limits allow, and checks every sample of the result."""

import functools
import math
from collections.abc import Mapping

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import InputError
from armtrim.model.dynamics import motor_torque, torque_scale
from armtrim.model.friction import Actuators
from armtrim.signals import Motion
from armtrim_motion.kernels.verification import rate_ratios, sample_motion
from armtrim_motion.planning.collision_model import CollisionModel
from armtrim_motion.planning.goals import LIMIT_TOLERANCE
from armtrim_motion.planning.plan import OUT_OF_TIME, Plan, PlanningError
from armtrim_motion.planning.spline import Spline
from armtrim_motion.planning.tables import dense

STEP_S = 0.005  # between a plan's samples
MAX_DURATION_S = 600.0
_MAX_SPANS = 160
_MAX_RETIMINGS = 8
_END_TOLERANCE = 1e-6
_RATE_TOLERANCE = 1e-6  # as a fraction of the limit
_SPEED_TOLERANCE = 1e-3  # the same, for the speed of a link


def is_at_rest(state: Array) -> bool:
    """Return whether a state, (3, n), has no velocity and no acceleration."""
    return not state[1:].any()


def checked_plan(
    arm: CollisionModel, spline: Spline, start: Array, goal: Array, min_duration_s: float
) -> Plan | None:
    """Sample a spline as a plan, or return None if it misses an end, breaks a limit or collides.

    A motion from rest is first scaled in time until its tightest limit is just met. One from a
    moving start keeps its timing. A collision tightens the allowances that hid it from the
    optimiser, so call this within `arm.allowing`.
    """
    from_rest = is_at_rest(start)
    points = dense(spline.points)
    speed, acceleration_ratio, jerk = rate_ratios(arm.joints, points, spline.interval_s)
    if jerk > 1 + _RATE_TOLERANCE and not from_rest:
        return None
    # Speed, acceleration and jerk fall with the first, second and third power of the duration.
    time_scale = max(speed, math.sqrt(acceleration_ratio), jerk ** (1 / 3))
    for _ in range(_MAX_RETIMINGS):
        duration_s = spline.duration_s
        if from_rest:
            duration_s = max(duration_s * time_scale, min_duration_s)
        steps = math.ceil(duration_s / STEP_S)
        if steps * STEP_S > MAX_DURATION_S:
            return None
        if from_rest:
            spline = Spline(spline.points, steps * STEP_S / spline.spans)

        # Acceleration peaks at the knots, so they are checked as well as the samples.
        time = np.arange(steps + 1) * STEP_S
        times = np.concatenate([time, spline.knot_times])
        results = np.empty((5, len(times), points.shape[1]))
        peak_usage, rate_usage, beyond_range = sample_motion(
            arm.tables, points, spline.interval_s, times, results
        )
        position, velocity, acceleration, torque, _ = results[:, : len(time)]
        usage = results[4]
        if arm.actuators is not None:
            motion = Motion(time, position, velocity, acceleration)
            torque = _with_actuators(arm, arm.actuators, motion, torque)
            usage[: len(time)] = np.maximum(
                usage[: len(time)], np.abs(torque) / arm.joints["max_torque"]
            )
            peak_usage = usage.max()
        if peak_usage <= 1:
            within_limits = rate_usage <= 1 + _RATE_TOLERANCE and beyond_range <= LIMIT_TOLERANCE
            if not (within_limits and _joins_ends(results[:3, 0], results[:3, steps], start, goal)):
                return None
            contact = arm.first_contact(position)
            if contact is not None:
                arm.tighten(contact[1])
                return None
            warnings = arm.unseen_along(time, position)
            return Plan(
                time, position, velocity, acceleration, torque, spline=spline, warnings=warnings
            )

        overloaded = usage.max(axis=1) > 1
        static_usage = arm.static_usage(results[0, overloaded])
        if not from_rest or static_usage.max() >= 1:
            return None
        # The torque beyond the static load falls with the square of the duration, or nearly so.
        dynamic_ratio = (usage[overloaded] - static_usage) / (1 - static_usage)
        time_scale = 1.001 * math.sqrt(dynamic_ratio.max())
    return None


def slowed(arm: CollisionModel, plan: Plan, max_speeds_m_s: Mapping[str, float]) -> Plan:
    """Stretch a motion from rest evenly in time, until no link is faster than its limit."""
    time_scale = 0.0
    for link, max_speed_m_s in max_speeds_m_s.items():
        steps = np.diff(arm.link_poses(link, plan.position)[:, :3, 3], axis=0)
        time_scale = max(time_scale, np.linalg.norm(steps, axis=1).max() / STEP_S / max_speed_m_s)
    if time_scale <= 1 + _SPEED_TOLERANCE:
        return plan
    duration_s = plan.time[-1] * time_scale * (1 + _SPEED_TOLERANCE)
    if duration_s > MAX_DURATION_S:
        raise InputError(f"at these speed limits the motion would pass {MAX_DURATION_S:g} s")
    start = plan.spline.states(np.zeros(1))[:, 0]
    with arm.allowing(start[:1]):
        slower = checked_plan(arm, plan.spline, start, plan.position[-1], duration_s)
    if slower is None:
        raise PlanningError(OUT_OF_TIME, "the motion failed its check once it was slowed")
    return slower


def with_short_ramps(arm: CollisionModel, spline: Spline) -> Spline:
    """Resample a rest-to-rest spline on closer knots, if the arm can accelerate much faster.

    Such a spline loses two knot intervals to starting and stopping, which is a tenth of a slow
    arm's motion. It is returned as it is unless the number of spans would at least double.
    """
    speed = np.abs(spline.points[1:] - spline.points[:-1]).max(axis=0) / spline.interval_s
    _, max_acceleration, max_jerk = arm.joints["max_rates"].T
    squared_ramp_s = np.maximum((speed / max_acceleration) ** 2, 2 * speed / max_jerk).max()
    ramp_s = 1.5 * max(math.sqrt(squared_ramp_s), STEP_S)
    spans = min(int(spline.duration_s / ramp_s), _MAX_SPANS)
    if spans < 2 * spline.spans:
        return spline
    even_progress = np.concatenate([[0, 0], np.arange(spans - 1) / (spans - 2), [1, 1]])
    progress, phase = _full_speed_profile(spline.spans)
    points = spline.states(spline.interval_s * np.interp(even_progress, progress, phase))[0]
    points[:3] = spline.points[0]
    points[-3:] = spline.points[-1]
    return Spline(points, spline.duration_s / spans)


@functools.cache
def _full_speed_profile(spans: int) -> tuple[Array, Array]:
    """Sample the progress, from 0 to 1, of a spline that is at full speed wherever it can be.

    Returns the progress and the time of each sample, in knot intervals.
    """
    phase = np.linspace(0, spans, 16 * spans)
    points = np.clip((np.arange(spans + 3) - 2) / (spans - 2), 0, 1)
    progress = Spline(points[:, None], 1.0).states(phase)[0, :, 0]
    return progress, phase


def _with_actuators(
    arm: CollisionModel, actuators: Actuators, motion: Motion, rigid_torque: Array
) -> Array:
    """Return the torque along a motion by the whole actuator model, and not only its main terms."""
    motors = actuators.motors(motion)
    load = actuators.to_motors(rigid_torque)
    extra, _ = motor_torque(actuators, motors, load, torque_scale(arm.robot), None)
    return rigid_torque + actuators.to_joints(extra)


def _joins_ends(first: Array, last: Array, start: Array, goal: Array) -> bool:
    """Return whether the first state is the start, and the last is at rest at the goal."""
    errors = np.concatenate([first - start, last[:1] - goal, last[1:]])
    return bool(np.abs(errors).max() < _END_TOLERANCE)
