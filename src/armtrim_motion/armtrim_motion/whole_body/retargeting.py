"""Human motion to a robot's: smooth, within its limits, and free of collision."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view
from scipy.linalg import solveh_banded
from scipy.ndimage import maximum_filter1d

from armtrim.arrays import Array, resample
from armtrim.errors import ArmtrimError, InputError
from armtrim.files import open_text
from armtrim.robot.robot import Robot
from armtrim_motion.planning.scene import Scene
from armtrim_motion.planning.spline import Spline, basis
from armtrim_motion.whole_body.floating_base import BASE, BASE_COLUMNS, set_afloat, with_quaternion
from armtrim_motion.whole_body.keypoints import Skeleton
from armtrim_motion.whole_body.mocap import MAX_BVH_BYTES, Clip, read_bvh, read_keypoints
from armtrim_motion.whole_body.model import Body
from armtrim_motion.whole_body.problem import (
    GRAZE_M,
    MARGIN_M,
    STIFFNESS,
    Problem,
    first_pose,
    usual_posture,
)
from armtrim_motion.whole_body.scaling import Goals

# MERGED: Fits a cubic B-spline of the joints to moving goals, by Gauss-Newton over a stretch at a time.
#
# A control point shares spans with only three others on each side, so a step is one banded Cholesky
# solve. The spline lies within the hull of its points: bounding them and their differences bounds
# position and speed at every instant.

_DIFFERENCES = (np.array([1.0]), np.array([-1.0, 1.0]), np.array([1.0, -2.0, 1.0]))
# A limit is a stiff spring, set a share inside it. Acceleration has only a soft one.
_STIFF, _SOFT, _INSET = 20.0, 3.0, 0.01
_SLOW_M = 1.5  # over a slow joint's stride, a stiffer spring for its speed
_STEPS, _ACTIVE_SETS, _CONVERGED = 24, 8, 0.004
_DAMPING, _LEAST_DAMPING = 0.3, 1e-4  # the first is for each unit of a control point's cost
_Term = tuple[int, Array, Array]  # an order of differences, their weights, and their offsets


@dataclass(frozen=True)
class Care:
    samples: int  # in each span
    margin_m: float
    stiffness: float


def improve(problem: Problem, points: Array, first: int, stop: int, care: Care) -> None:
    """Moves the control points from `first` to `stop`."""
    first, stop = max(first, 0), min(stop, len(points))
    start = max(first - 3, 0)
    near, free = points[start : stop + 3], slice(first - start, stop - start)
    stretch = _Stretch(problem, start, near, care)
    costs, systems = stretch.measure(near)
    caution, small_gains = np.ones(len(near)), 0
    for _ in range(_STEPS):
        damping = caution * (_LEAST_DAMPING + _DAMPING * np.minimum(costs, 0.1))
        step = stretch.step(near, systems, free, damping)
        after, next_systems = stretch.measure(near + step)
        # A step cannot see the contacts that it runs into. Only there is the next one shorter.
        rise = np.convolve(after - costs, np.ones(3), "same")
        if not (gain := 1 - after.sum() / (costs.sum() + 1e-12)) > 0:  # NaN is no gain
            caution *= np.where(maximum_filter1d(rise, 5) > 0.05 * rise.max(), 10, 1.5)
            continue
        near += step
        costs, systems, caution = after, next_systems, caution / np.where(rise > 0, 0.5, 3)
        small_gains = small_gains + 1 if gain < _CONVERGED else 0
        if small_gains > (caution.max() > 1):
            return


class _Stretch:
    def __init__(self, problem: Problem, start: int, points: Array, care: Care) -> None:
        self._problem, self._start, self._care = problem, start, care
        phases = (np.arange(care.samples) + 0.5) / care.samples
        self._basis = basis(phases)[0]  # (samples, 4)
        spans = np.arange(start, start + len(points) - 3)
        goals = problem.goals_at(problem.interval_s * (spans[:, None] + phases).ravel())
        self._goals = problem.tempered(goals, self._poses(points))

    def measure(self, points: Array) -> tuple[Array, Array]:
        """The cost around each point, and the samples' systems: (spans, samples, m + 1, m + 1)."""
        care, poses = self._care, self._poses(points)
        systems = self._problem.linearised(poses, self._goals, care.margin_m, care.stiffness)
        systems, costs = (
            systems.reshape(-1, care.samples, *systems.shape[1:]),
            np.zeros(len(points)),
        )
        costs[1:-2] = systems[..., -1, -1].mean(axis=1)
        habits = self._problem.habits(points, self._start)
        for order, weights, offsets in habits + self._limits(points, points):
            costs[order // 2 :][: len(offsets)] += np.sum((weights * offsets) ** 2, axis=1)
        return costs, systems

    def step(self, points: Array, systems: Array, free: slice, damping: Array) -> Array:
        """Solved again with a spring on each limit that it breaks, until it breaks no more."""
        band, gradient = self._banded(systems, points.shape[1])
        band[..., 0] += damping[:, None]
        _add(band, gradient, self._problem.habits(points, self._start))
        step, sprung = np.zeros_like(points), [np.zeros(1, bool)] * len(_DIFFERENCES)
        for turn in range(_ACTIVE_SETS):
            limits = self._limits(points, points + step)
            limits = [(k, weights * ~sprung[k], offsets) for k, weights, offsets in limits]
            if turn and not any(weights.any() for _, weights, _ in limits):
                break
            sprung = [sprung[k] | (weights > 0) for k, weights, _ in limits]
            _add(band, gradient, limits)
            rows = band[free].reshape(-1, band.shape[2]).T[: gradient[free].size]
            found = solveh_banded(rows, gradient[free].ravel(), lower=True, check_finite=False)
            step[free] = -found.reshape(step[free].shape)
        return step

    def _poses(self, points: Array) -> Array:
        windows = sliding_window_view(points, 4, axis=0).swapaxes(1, 2)
        return (self._basis @ windows).reshape(-1, points.shape[1])

    def _banded(self, systems: Array, size: int) -> tuple[Array, Array]:
        """For each point and joint: its column of J^T J from the diagonal down, and J^T r."""
        spans, shares = len(systems), self._basis / self._care.samples
        blocks, gradient = np.zeros((spans + 3, size, 5, size)), np.zeros((spans + 3, size))
        matrices = systems[..., :-1, :-1].reshape(spans, len(shares), -1)
        for i in range(4):
            gradient[i : i + spans] += shares[:, i] @ systems[..., :-1, -1]
            mixed = (shares[:, i : i + 1] * self._basis[:, i:]).T @ matrices
            blocks[i : i + spans, :, : 4 - i] += mixed.reshape(spans, -1, size, size).swapaxes(1, 2)
        point, joint, _, entry = blocks.strides
        skewed = as_strided(blocks, (spans + 3, size, 4 * size), (point, joint + entry, entry))
        return skewed.copy(), gradient

    def _limits(self, points: Array, tried: Array) -> list[_Term]:
        """Springs on `points`, for the limits that `tried` is beyond."""
        problem, terms = self._problem, list[_Term]()
        inset = np.minimum(_INSET * (problem.upper - problem.lower), 0.002)
        stride = (1 - _INSET) * problem.stride
        lows = problem.lower + inset, -stride, -problem.bend
        highs = problem.upper - inset, stride, problem.bend
        weights = _STIFF, np.maximum(_STIFF, _SLOW_M / stride), _SOFT
        for order, (low, high) in enumerate(zip(lows, highs, strict=True)):
            now, then = np.diff(points, order, axis=0), np.diff(tried, order, axis=0)
            within = np.clip(then, low, high)
            terms.append((order, weights[order] * (within != then), now - within))
        return terms


def _add(band: Array, gradient: Array, terms: list[_Term]) -> None:
    size = gradient.shape[1]
    for order, weights, offsets in terms:
        factors, squares, rows = _DIFFERENCES[order], np.square(weights), len(offsets)
        for i, factor in enumerate(factors):
            gradient[i : i + rows] += factor * squares * offsets
            for j in range(i, order + 1):
                band[i : i + rows, :, (j - i) * size] += factor * factors[j] * squares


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
