"""Human motion to a robot's: smooth, within its limits, and free of collision."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from armtrim._arrays import Array, resample
from armtrim._errors import ArmtrimError, InputError
from armtrim._files import open_text
from armtrim._robot.robot import Robot
from armtrim_motion._body.body import Body
from armtrim_motion._body.bvh import MAX_BVH_BYTES, read_bvh
from armtrim_motion._body.clip import Clip, read_keypoints
from armtrim_motion._body.floating import BASE, BASE_COLUMNS, set_afloat, with_quaternion
from armtrim_motion._body.landmarks import Skeleton
from armtrim_motion._body.postures import first_pose, usual_posture
from armtrim_motion._body.problem import GRAZE_M, MARGIN_M, STIFFNESS, Problem
from armtrim_motion._body.scaling import Goals
from armtrim_motion._body.tracking import Care, improve
from armtrim_motion._scene import Scene
from armtrim_motion._spline import Spline

SMOOTH_HZ = 10.0
_WINDOW, _ADVANCE = 40, 32  # control points
_CHECKED_S = 0.5  # at a time
_SHAPES_HZ = 100.0  # at least so often, links within their allowance are checked by their shapes
_REPAIRS = 8  # of one stretch
# No push undoes it when a limb has passed through another. These repairs take it step by step.
_RESTARTS, _LOYALTY = {4: GRAZE_M / 3, 7: 0.0}, 0.1
Progress = Callable[[float], None]


def _ignore(_: float) -> None:
    pass


@dataclass(frozen=True, eq=False)
class Retargeted:
    joints: tuple[str, ...]  # a floating base's position and quaternion come first
    position: Array  # (T, joints), at the goals' times
    velocity: Array
    acceleration: Array  # zero for the base
    goals: Goals
    errors_m: Array  # (T, keypoints)
    problem: Problem
    poses: Array  # (T, n), of the problem's body
    speed_shares: Array  # (T, joints that move), of their limits


def read_clip(path: Path) -> Clip:
    with open_text(path, MAX_BVH_BYTES) as file:
        is_bvh = path.suffix.lower() == ".bvh" or file.read(99).lstrip().startswith("HIERARCHY")
    return read_bvh(path) if is_bvh else read_keypoints(path)


def body_for(
    robot: Robot,
    goals: Goals,
    srdf: Path | None = None,
    scene: Scene | None = None,
    clearance_m: float = 0.0,
) -> Body:
    if scene and goals.carrier:
        raise InputError("a scene needs a fixed base, which a mapping gives with 'floating: false'")
    body = Body(set_afloat(robot) if goals.carrier else robot, srdf, clearance_m)
    body.enter(scene or Scene())
    return body


def retarget(
    body: Body,
    skeleton: Skeleton,
    goals: Goals,
    smooth_hz: float = SMOOTH_HZ,
    speed_share: float = 1.0,
    seed: int = 0,
    progress: Progress = _ignore,
) -> Retargeted:
    problem = Problem(body, skeleton, goals, smooth_hz, speed_share)
    random = np.random.default_rng(seed % 2**32)
    problem.posture = usual_posture(problem, random)
    points = problem.first_guess(first_pose(problem, random))
    care = Care(2, MARGIN_M, STIFFNESS)
    # The second pass starts each stretch between neighbours that are no longer rough.
    _polish(problem, points, 0, len(points), care, lambda share: progress(0.1 + 0.3 * share))
    _polish(problem, points, 0, len(points), care, lambda share: progress(0.4 + 0.2 * share))
    _repair(problem, points, lambda share: progress(0.6 + 0.4 * share))
    states = Spline(problem.whole(points), problem.interval_s).states(goals.time)
    poses, (position, velocity, acceleration) = states[0], states
    shares = (np.abs(velocity) / problem.speed)[:, body.movers & np.isfinite(problem.speed)]
    errors_m = np.linalg.norm(body.places(poses, problem.points) - problem.places, axis=2)
    if goals.carrier:
        position = with_quaternion(poses, *goals.carrier)
        agree = np.sum(position[1:, 3:7] * position[:-1, 3:7], axis=1, keepdims=True)
        position[1:, 3:7] *= np.cumprod(np.where(agree < 0, -1, 1), axis=0)
        velocity = np.c_[np.gradient(position[:, :7], goals.time, axis=0), velocity[:, BASE:]]
        acceleration = np.c_[0 * position[:, :7], acceleration[:, BASE:]]
    joints = BASE_COLUMNS * bool(goals.carrier) + skeleton.robot.joints
    return Retargeted(
        joints, position, velocity, acceleration, goals, errors_m, problem, poses, shares
    )


def _polish(
    problem: Problem, points: Array, first: int, stop: int, care: Care, progress: Progress = _ignore
) -> None:
    for start in range(first, max(stop - _WINDOW + _ADVANCE, first + 1), _ADVANCE):
        improve(problem, points, start, min(start + _WINDOW, stop), care)
        progress(start / stop)
    problem.confine(points, first, stop)


def _repair(problem: Problem, points: Array, progress: Progress) -> None:
    """Checks the frames in turn, and solves again with more care around each contact."""
    time, size = problem.time, math.ceil(_CHECKED_S / problem.time[1])
    repairs, frame = np.zeros(len(points), int), 0
    while frame < len(time) - 1:
        progress(frame / len(time))
        if not (found := _contact(problem, points, time[frame : frame + size + 1])):
            frame += size
            continue
        at = int(found[0] / problem.interval_s) + 2
        level = repairs[max(at - 2, 0) : at + 3].max() + 1
        if level > _REPAIRS:
            raise ArmtrimError(f"no free motion was found: at {found[0]:.2f} s, {found[1]}")
        repairs[at], first, stop = level, max(at - 3 - 3 * level, 0), at + 3 + 3 * level
        if level in _RESTARTS:
            stop = problem.follow(points, first, stop, _LOYALTY, _RESTARTS[level]) + 3
        level = repairs[first:stop].max()  # less care would undo a neighbour's repair
        care = Care(4 + level, MARGIN_M * (1 + level / 2), STIFFNESS * (1 + level))
        _polish(problem, points, first, stop, care)
        frame = min(frame, max(int((first - 3) * problem.interval_s / time[1]), 0))


def _contact(problem: Problem, points: Array, time: Array) -> tuple[float, str] | None:
    """When, and what touches, at the frames or on the straight lines between them."""
    body, first = problem.body, min(int(time[0] / problem.interval_s), problem.spans - 1)
    near = problem.whole(points[first : int(time[-1] / problem.interval_s) + 4])
    poses = Spline(near, problem.interval_s).states(time - first * problem.interval_s)[0]
    if found := body.first_contact(poses):
        return time[found[0]], body.contact(found[1]) or "links touch"
    if not time[0] and body.enclosed(poses[:1])[0] >= 0:  # later, it would cross the surface
        return 0.0, body.contact(poses[0]) or "links touch"
    steps = (len(time) - 1) * math.ceil(_SHAPES_HZ * problem.time[1])
    often = np.linspace(time[0], time[-1], steps + 1)
    touches = body.hidden_touches(resample(often, time, poses))
    for _, pair, depth_m in touches:
        body.tighten(pair, depth_m)
    for row, pair, _ in touches:
        return often[row], " touches ".join(sorted(body.pairs[pair]))
    return None
