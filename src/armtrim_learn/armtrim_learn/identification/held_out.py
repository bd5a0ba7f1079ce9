"""Sets motion aside before a torque fit, and scores models on it for the gate."""

from dataclasses import replace

import numpy as np

from armtrim.arrays import Array, rms
from armtrim.model.dynamics import Physics, TorqueModel, added_gravity
from armtrim.model.policy import Policy, observe
from armtrim.model.version import Version
from armtrim.registry.gate import HeldOutErrors
from armtrim.robot.robot import Robot
from armtrim_learn.identification.coarse_fit import moving_rms
from armtrim_learn.identification.diagnosis import allowed_error
from armtrim_learn.identification.segments import Segment

BLOCKS = 15  # of equal motion, of which every fifth is held out
_MIN_ROWS = 3
_INDIFFERENCE = 0.002  # Errors below this fraction of the arm's typical torque are all alike.


def set_aside(segments: list[Segment]) -> tuple[list[Segment], list[Segment]]:
    """Return the segments with the rows to fit, and with the rows to score on."""
    moving = np.concatenate([each.sliding[each.rows].any(axis=1) for each in segments])
    progress = np.cumsum(moving + 1e-3)
    is_held_out = (progress / progress[-1] * BLOCKS).astype(int) % 5 == 2
    ends = np.cumsum([len(segment.rows) for segment in segments])
    fitted = []
    held_out = []
    for segment, chosen in zip(segments, np.split(is_held_out, ends[:-1]), strict=True):
        if (~chosen).sum() >= _MIN_ROWS:
            fitted.append(replace(segment, rows=segment.rows[~chosen]))
        if chosen.any():
            held_out.append(replace(segment, rows=segment.rows[chosen]))
    return fitted, held_out


def torque_errors(
    robot: Robot,
    held_out: list[Segment],
    all_segments: list[Segment],
    trial: Physics,
    active: Version | None,
    policy: Policy | None = None,
) -> HeldOutErrors:
    """Score a trial model with its `policy`, the active version and the URDF on held-out rows."""
    torque = np.concatenate([segment.smooth(segment.torque) for segment in all_segments])
    moving = np.concatenate([segment.sliding[segment.rows] for segment in all_segments])
    scored = np.concatenate([segment.sliding[segment.rows] for segment in held_out])
    floor = _INDIFFERENCE * rms(torque)

    def score(physics: Physics, policy: Policy | None = None) -> Array:
        errors = _row_errors(robot, held_out, physics, policy)
        # A joint that stands still is held by friction of any size, and so shows nothing.
        return np.hypot(moving_rms(errors, scored) * scored.any(axis=0), floor)

    return HeldOutErrors(
        quantity="torque",
        unit="N m",
        candidate=score(trial, policy),
        active=None if active is None else score(active.physics, active.policy),
        urdf=score(Physics.nominal(robot)),
        allowed=allowed_error(torque, moving),
    )


def _row_errors(
    robot: Robot, segments: list[Segment], physics: Physics, policy: Policy | None
) -> Array:
    """Return the measured torque less the model's in the segments' rows, (R, n)."""
    model = TorqueModel(robot, physics.loaded(robot))
    robot_gravity = added_gravity(robot)
    errors = []
    for segment in segments:
        motion = segment.motion
        torque = model.torque(motion, physics.actuators, segment.slip)
        if policy is not None:
            torque = torque + policy.torque(observe(motion, torque, physics.payload[0]))
        errors.append(segment.smooth(segment.torque - robot_gravity.at(motion.position) - torque))
    return np.concatenate(errors)
