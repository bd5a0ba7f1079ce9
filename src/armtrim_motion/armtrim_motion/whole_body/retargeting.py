"""Turns human motion into a robot's: smooth, within its limits, and free of collision."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from armtrim.arrays import Array, resample
from armtrim.errors import ArmtrimError, InputError
from armtrim.files import open_text
from armtrim.robot.robot import Robot
from armtrim_motion.planning.scene import Scene
from armtrim_motion.planning.spline import Spline
from armtrim_motion.whole_body.bvh import MAX_BVH_BYTES, read_bvh
from armtrim_motion.whole_body.clip import Clip
from armtrim_motion.whole_body.floating_base import (
    BASE,
    BASE_COLUMNS,
    with_floating_base,
    with_quaternion,
)
from armtrim_motion.whole_body.initial_guess import (
    GRAZE_M,
    first_pose,
    initial_points,
    track_goals,
    usual_posture,
)
from armtrim_motion.whole_body.keypoint_csv import read_keypoints
from armtrim_motion.whole_body.keypoints import Skeleton
from armtrim_motion.whole_body.model import BodyModel
from armtrim_motion.whole_body.problem import MARGIN_M, STIFFNESS, Problem
from armtrim_motion.whole_body.scaling import Goals
from armtrim_motion.whole_body.spline_fit import FitSettings, fit_window

SMOOTH_HZ = 10.0
MAX_REPAIRS = 8  # Of one part of the motion.
# The size of a window that is fitted, and the distance to the next, in control points.
_WINDOW = 40
_WINDOW_ADVANCE = 32
_CHECKED_S = 0.5  # So much of the motion is checked at a time.
_MESH_CHECK_HZ = (
    100.0  # At least so often, links within their allowance are checked by their shapes.
)
# No push undoes it when a limb has passed through another. So these repairs first track the goals
# again step by step, each with its tolerance for contacts.
_RETRACK_GRAZE_M = {4: GRAZE_M / 3, 7: 0.0}
_RETRACK_OLD_WEIGHT = 0.1

Progress = Callable[[float], None]  # It is given the fraction that is done.


@dataclass(frozen=True, eq=False)
class Retargeted:
    """A robot's motion at the times of its goals.

    Attributes:
        joints: The names of the columns. A floating base's position and quaternion come first.
        position: (T, joints).
        velocity: (T, joints).
        acceleration: (T, joints), with zeros for the base.
        goals: What the motion follows.
        errors_m: Each keypoint's distance from its goal, (T, K).
        problem: The problem that was solved.
        poses: The positions of the joints of the problem's body, (T, n).
        speed_fractions: The speed of each joint that moves, as a fraction of its limit.
    """

    joints: tuple[str, ...]
    position: Array
    velocity: Array
    acceleration: Array
    goals: Goals
    errors_m: Array
    problem: Problem
    poses: Array
    speed_fractions: Array


class _Contact(NamedTuple):
    """When a motion has a contact, and what touches, in words."""

    time_s: float
    description: str


def _no_progress(_: float) -> None:
    pass


def read_clip(path: Path) -> Clip:
    """Read a BVH file or a CSV file of keypoints, by its suffix or its first word."""
    with open_text(path, MAX_BVH_BYTES) as file:
        is_bvh = path.suffix.lower() == ".bvh" or file.read(99).lstrip().startswith("HIERARCHY")
    return read_bvh(path) if is_bvh else read_keypoints(path)


def body_for(
    robot: Robot,
    goals: Goals,
    srdf: Path | None = None,
    scene: Scene | None = None,
    clearance_m: float = 0.0,
) -> BodyModel:
    """Return the robot's collision model, with a floating base if the goals need one."""
    if scene and goals.carrier:
        raise InputError("a scene needs a fixed base, which a mapping gives with 'floating: false'")
    body = BodyModel(with_floating_base(robot) if goals.carrier else robot, srdf, clearance_m)
    body.enter(scene or Scene())
    return body


def retarget(
    body: BodyModel,
    skeleton: Skeleton,
    goals: Goals,
    smooth_hz: float = SMOOTH_HZ,
    speed_share: float = 1.0,
    seed: int = 0,
    progress: Progress = _no_progress,
) -> Retargeted:
    """Fit a motion to the goals. Motion faster than `smooth_hz` is damped.

    Raises:
        ArmtrimError: If no collision-free motion is found.
    """
    problem = Problem(body, skeleton, goals, smooth_hz, speed_share)
    random = np.random.default_rng(seed % 2**32)
    problem.posture = usual_posture(problem, random)
    points = initial_points(problem, first_pose(problem, random))
    settings = FitSettings(samples_per_span=2, margin_m=MARGIN_M, stiffness=STIFFNESS)
    # The second pass starts each window between neighbours that are no longer rough.
    _fit(problem, points, 0, len(points), settings, lambda done: progress(0.1 + 0.3 * done))
    _fit(problem, points, 0, len(points), settings, lambda done: progress(0.4 + 0.2 * done))
    _repair_contacts(problem, points, lambda done: progress(0.6 + 0.4 * done))
    return _sample_motion(problem, points, goals, skeleton.robot.joints)


def _fit(
    problem: Problem,
    points: Array,
    first: int,
    stop: int,
    settings: FitSettings,
    progress: Progress = _no_progress,
) -> None:
    """Fit the control points from `first` to `stop` in overlapping windows, within the limits."""
    overlap = _WINDOW - _WINDOW_ADVANCE
    for start in range(first, max(stop - overlap, first + 1), _WINDOW_ADVANCE):
        fit_window(problem, points, start, min(start + _WINDOW, stop), settings)
        progress(start / stop)
    problem.enforce_limits(points, first, stop)


def _repair_contacts(problem: Problem, points: Array, progress: Progress) -> None:
    """Check the frames in order, and fit again around each contact, more strictly each time."""
    time = problem.time
    frames_at_once = math.ceil(_CHECKED_S / time[1])
    levels = np.zeros(len(points), int)  # How often each control point's part has been repaired.
    frame = 0
    while frame < len(time) - 1:
        progress(frame / len(time))
        contact = _first_contact(problem, points, time[frame : frame + frames_at_once + 1])
        if contact is None:
            frame += frames_at_once
            continue

        index = int(contact.time_s / problem.interval_s) + 2
        level = levels[max(index - 2, 0) : index + 3].max() + 1
        if level > MAX_REPAIRS:
            raise ArmtrimError(
                f"no free motion was found: at {contact.time_s:.2f} s, {contact.description}"
            )
        levels[index] = level
        first = max(index - 3 - 3 * level, 0)
        stop = index + 3 + 3 * level
        if level in _RETRACK_GRAZE_M:
            graze_m = _RETRACK_GRAZE_M[level]
            stop = track_goals(problem, points, first, stop, _RETRACK_OLD_WEIGHT, graze_m) + 3

        level = levels[first:stop].max()  # A lower level would undo a neighbour's repair.
        settings = FitSettings(
            samples_per_span=4 + level,
            margin_m=MARGIN_M * (1 + level / 2),
            stiffness=STIFFNESS * (1 + level),
        )
        _fit(problem, points, first, stop, settings)
        first_changed_frame = max(int((first - 3) * problem.interval_s / time[1]), 0)
        frame = min(frame, first_changed_frame)


def _first_contact(problem: Problem, points: Array, time: Array) -> _Contact | None:
    """Return a contact at these frames or on the straight lines between them.

    Where links' shapes touch within their allowance, that allowance is reduced.
    """
    body = problem.body
    first = min(int(time[0] / problem.interval_s), problem.spans - 1)
    stop = int(time[-1] / problem.interval_s) + 4
    spline = Spline(problem.whole(points[first:stop]), problem.interval_s)
    poses = spline.states(time - first * problem.interval_s)[0]

    found = body.first_contact(poses)
    if found:
        row, pose = found
        return _Contact(time[row], body.contact(pose) or "links touch")
    # Only the first pose can be inside a mesh. A later one would have had to cross its surface.
    if time[0] == 0 and body.enclosed(poses[:1])[0] >= 0:
        return _Contact(0.0, body.contact(poses[0]) or "links touch")

    steps = (len(time) - 1) * math.ceil(_MESH_CHECK_HZ * problem.time[1])
    fine_time = np.linspace(time[0], time[-1], steps + 1)
    contacts = body.mesh_contacts(resample(fine_time, time, poses))
    if not contacts:
        return None
    for contact in contacts:
        body.tighten(contact)
    return _Contact(fine_time[contacts[0].row], body.describe_pair(contacts[0].pair))


def _sample_motion(
    problem: Problem, points: Array, goals: Goals, joints: tuple[str, ...]
) -> Retargeted:
    """Evaluate the spline at the goals' times, and give a floating base as users see it."""
    body = problem.body
    spline = Spline(problem.whole(points), problem.interval_s)
    poses, velocity, acceleration = spline.states(goals.time)
    limited = body.movers & np.isfinite(problem.speed)
    speed_fractions = (np.abs(velocity) / problem.speed)[:, limited]
    errors_m = np.linalg.norm(body.places(poses, problem.points) - problem.places, axis=2)

    position = poses
    if goals.carrier:
        joints = BASE_COLUMNS + joints
        position = with_quaternion(poses, goals.carrier)
        base = position[:, : len(BASE_COLUMNS)]
        # A quaternion and its negative are one rotation. Keep the sign continuous.
        quaternions = base[:, 3:]
        agreement = np.sum(quaternions[1:] * quaternions[:-1], axis=1, keepdims=True)
        quaternions[1:] *= np.cumprod(np.where(agreement < 0, -1, 1), axis=0)
        velocity = np.c_[np.gradient(base, goals.time, axis=0), velocity[:, BASE:]]
        acceleration = np.c_[np.zeros_like(base), acceleration[:, BASE:]]
    return Retargeted(
        joints, position, velocity, acceleration, goals, errors_m, problem, poses, speed_fractions
    )
