"""Prepares a motion from `excite` or `plan` to be played from where the arm is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.interpolate import CubicSpline

from armtrim.arrays import Array, Mask
from armtrim.errors import InputError, error_at
from armtrim.limits import wrapped
from armtrim.logs.csv import read_csv
from armtrim.reference.blending import BLEND_S
from armtrim.reference.trajectory import PEAK_SPEED, Trajectory, joined
from armtrim.reference.waypoints import AT_REST_RAD_S, Waypoints, validated
from armtrim.signals import Motion

NEAR_START_RAD = 0.02  # from further away, the user must ask for an approach
APPROACH_SPEED_RAD_S = 0.2
MAX_DURATION_S = 3600.0
_STEPS_S = (0.1, 0.05, 0.04, 0.03, 0.02, 0.01, 0.0)  # the spacings of points to try, in turn
_EXACT_RAD = 1e-6  # with an error this small, no denser spacing is tried
_MAX_THINNING_ERROR_RAD = 1e-4
_MAX_MISMATCH_RAD_S = 0.05  # between a file's velocities and its positions


@dataclass(frozen=True, eq=False)
class MotionFile:
    """A motion from rest to rest, whose time starts at zero, and the joints of its columns."""

    source: Path
    joints: tuple[str, ...]
    motion: Motion

    def in_order(self, joints: Sequence[str]) -> Motion:
        """Return the motion with its columns in the order of an arm's `joints`."""
        ours = [joint.lower() for joint in self.joints]
        if sorted(ours) != sorted(joint.lower() for joint in joints):
            cause = f"moves {', '.join(self.joints):.300}, but the arm has {', '.join(joints)}"
            raise error_at(self.source, None, cause)
        order = [ours.index(joint.lower()) for joint in joints]
        motion = self.motion
        return Motion(
            motion.time,
            motion.position[:, order],
            motion.velocity[:, order],
            motion.acceleration[:, order],
        )


def read_motion(path: Path) -> MotionFile:
    """Read a CSV file with times, positions and velocities.

    Unlike a log, a motion is never repaired: a row that was left out would change the path.

    Raises:
        InputError: If the file is damaged, or does not hold a smooth motion from rest to rest.
    """
    recording = read_csv(path, None, ("velocity",))
    if recording.lost:
        line = min(recording.lost)
        raise error_at(path, line, recording.lost[line])
    if "velocity" not in recording.signals:
        raise error_at(path, None, "has no '<joint>.velocity' columns, as excite and plan write")
    signals = recording.signals
    try:
        points = Waypoints(recording.stamps, signals["position"], signals["velocity"])
        motion = _from_rest_to_rest(validated(points, len(recording.joints)))
    except InputError as error:
        raise error_at(path, None, str(error)) from None
    return MotionFile(path, recording.joints, motion)


def thinned(motion: Motion, max_points: int) -> Motion:
    """Return at most `max_points` of the points, through which quintics give the same motion.

    Raises:
        InputError: If that many are too few.
    """
    last = len(motion.time) - 1
    best = motion
    error = None
    for step_s in _STEPS_S:
        stride = max(round(step_s / motion.step_s), 1)
        rows = np.append(np.arange(0, last, stride), last)
        if len(rows) > max_points:
            break
        best = Motion(
            motion.time[rows],
            motion.position[rows],
            motion.velocity[rows],
            motion.acceleration[rows],
        )
        error = np.abs(Trajectory(best).sample(motion.time).position - motion.position).max()
        if error <= _EXACT_RAD:
            break
    if error is None or error > _MAX_THINNING_ERROR_RAD:
        raise InputError(f"the motion needs more than the {max_points} points that can be sent")
    return best


def nearest(motion: Motion, pose: Array, continuous: Mask) -> Motion:
    """Return the motion with each continuous joint on the turn that starts nearest to `pose`."""
    position = np.where(continuous, np.unwrap(motion.position, axis=0), motion.position)
    gap = position[0] - pose
    whole_turns = np.where(continuous, wrapped(gap) - gap, 0.0)
    return replace(motion, position=position + whole_turns)


def approach_s(motion: Motion, pose: Array) -> float:
    """Return how long the slow, straight joint move from `pose` to the motion's start takes."""
    distance = float(np.abs(motion.position[0] - pose).max())
    return max(PEAK_SPEED * distance / APPROACH_SPEED_RAD_S, BLEND_S)


def approached(motion: Motion, pose: Array) -> Motion:
    """Return the approach from `pose`, followed by the motion."""
    rest = np.zeros((1, len(pose)))
    later = replace(motion, time=motion.time + approach_s(motion, pose))
    return joined(Motion(np.zeros(1), pose[None], rest, rest), later)


def _from_rest_to_rest(points: Waypoints) -> Motion:
    """Check a file's points, and return them with times from zero and with accelerations."""
    assert points.velocity is not None
    time = points.time - points.time[0]
    if not 0 < time[-1] <= MAX_DURATION_S:
        raise InputError(f"lasts {time[-1]:g} s; expected more than 0 and up to {MAX_DURATION_S:g}")
    if np.abs(points.velocity[0]).max() > AT_REST_RAD_S:
        raise InputError("does not start at rest")
    if np.abs(points.velocity[-1]).max() > AT_REST_RAD_S:
        raise InputError("does not end at rest; is the file cut short?")
    velocity = CubicSpline(time, points.velocity)
    travel = np.diff(velocity.antiderivative()(time), axis=0)
    mismatch = np.abs(np.diff(points.position, axis=0) - travel).max(axis=1) / np.diff(time)
    if not mismatch.max() <= _MAX_MISMATCH_RAD_S:
        when = time[mismatch.argmax()]
        raise InputError(f"at {when:.3f} s its positions and its velocities disagree")
    acceleration = velocity(time, 1)
    acceleration[[0, -1]] = 0.0
    return Motion(time, points.position, points.velocity, acceleration)
