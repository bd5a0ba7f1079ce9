"""Where retargeting starts: the posture, the first pose, and a motion found step by step."""

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import ArmtrimError
from armtrim.limits import clamp
from armtrim_motion.whole_body.levenberg_marquardt import add_joint_residuals, damped_step
from armtrim_motion.whole_body.problem import (
    MARGIN_M,
    POSTURE_WEIGHT,
    STIFFNESS,
    VELOCITY_WEIGHT,
    Problem,
)

GRAZE_M = 0.015  # A contact this shallow is still pushed out on the side that it came from.
_SEEDS = 24
_SEED_STEPS = 32
_MAX_POSTURE_FRAMES = 24
_POSTURE_SPACING_S = 0.5
_TRACKING_STEPS = 3  # For each control point.
_CHECKED_FRACTIONS = np.array([[0.25], [0.5], [0.75], [1.0]])  # Of the way to the next point.


def usual_posture(problem: Problem, random: np.random.Generator) -> Array:
    """Return the median of the best poses at frames throughout the clip.

    While a limb is straight, its keypoints leave its roll free. Drawn to a home pose, it may roll
    to where its elbow would have to bend backward, and no local step leads out of that.
    """
    duration_s = problem.time[-1]
    count = min(int(duration_s / _POSTURE_SPACING_S) + 1, _MAX_POSTURE_FRAMES)
    times = (np.arange(count) + 0.5) / count * duration_s
    return np.median(_solve_frames(problem, times, random)[:, 0], axis=0)


def first_pose(problem: Problem, random: np.random.Generator) -> Array:
    """Return the best collision-free pose for the first frame, or failing that, any free pose."""
    solved = _solve_frames(problem, np.zeros(1), random)[0]
    poses = np.r_[solved, _draw_seeds(problem, 1, random)]
    free = problem.is_free(poses) & (problem.body.enclosed(problem.whole(poses)) < 0)
    if not free.any():
        contact = problem.body.contact(problem.whole(poses)[0])
        raise ArmtrimError(f"no pose is free of collision: {contact}. An SRDF can let links touch")
    return poses[free.argmax()]


def initial_points(problem: Problem, start: Array) -> Array:
    """Return control points, (spans + 3, m), that follow the goals from a first pose."""
    points = np.tile(problem.posture, (problem.spans + 3, 1))
    points[0] = start
    track_goals(problem, points, 1, len(points), 2 * POSTURE_WEIGHT, GRAZE_M)
    return points


def track_goals(
    problem: Problem, points: Array, first: int, stop: int, old_weight: float, graze_m: float
) -> int:
    """Replace control points from `first` on, each by a collision-free step from the one before.

    That way no limb passes through another. `old_weight` draws each point to its old value. From
    `stop` on it heads for the old points, and it returns the index at which it meets them.
    """
    for k in range(max(first, 1), len(points)):
        previous = points[k - 1 : k]
        low = np.maximum(problem.lower, previous - problem.max_step)
        high = np.minimum(problem.upper, previous + problem.max_step)
        toward_old = clamp(points[k], low, high)
        if k >= stop and _is_step_free(problem, previous, toward_old - previous, graze_m):
            if (toward_old == points[k]).all():
                return k
            points[k] = toward_old
            continue

        goals = problem.goals_at(np.array([(k - 1) * problem.interval_s]))
        goals = problem.with_robust_weights(goals, previous)
        pose = previous
        for _ in range(_TRACKING_STEPS):
            systems = problem.linearised(pose, goals, 3 * MARGIN_M, STIFFNESS)
            add_joint_residuals(systems, old_weight, pose - points[k])
            add_joint_residuals(systems, 2 * VELOCITY_WEIGHT, pose - previous)
            pose = damped_step(systems, pose, low, high)
        points[k] = _advance(problem, previous, pose, graze_m)
    return len(points)


def _is_step_free(problem: Problem, start: Array, step: Array, graze_m: float) -> bool:
    return bool(problem.is_free(start + _CHECKED_FRACTIONS * step, graze_m).all())


def _advance(problem: Problem, start: Array, end: Array, graze_m: float) -> Array:
    """Return the pose, (m,), that goes as far from `start` toward `end`, both (1, m), as is free.

    At first only the joints between links that would meet are held back, and then all of them.
    """
    step = end - start
    if _is_step_free(problem, start, step, graze_m):
        return end[0]
    body = problem.body
    gaps = body.gaps(problem.whole(start + _CHECKED_FRACTIONS * step))
    meeting = (gaps < -graze_m).any(axis=0)
    involved = body.between[meeting].any(axis=0)[body.movers]
    for held_back in (involved, np.ones_like(involved)):
        for fraction in (0.75, 0.5, 0.25, 0.0):
            shorter = step * np.where(held_back, fraction, 1.0)
            if _is_step_free(problem, start, shorter, graze_m):
                return (start + shorter)[0]
    return start[0]


def _draw_seeds(problem: Problem, frames: int, random: np.random.Generator) -> Array:
    """Return random poses, (frames * seeds, m), for each frame ever farther from the posture."""
    body = problem.body
    low, high = body.box(body.robot.home[None])[:, body.movers]
    offsets = random.uniform(low, high, (frames, _SEEDS, len(low))) - problem.posture
    # A floating base, which has no speed limit, is already in about its place.
    is_base = np.isinf(problem.max_step)
    fractions = np.where(is_base, 0.0, np.linspace(0, 1, _SEEDS)[:, None])
    return (problem.posture + fractions * offsets).reshape(-1, len(low))


def _solve_frames(problem: Problem, times: Array, random: np.random.Generator) -> Array:
    """Solve for the goals at each time from many seeds: (times, seeds, m), with the best first."""
    poses = _draw_seeds(problem, len(times), random)
    goals = np.repeat(problem.goals_at(times), _SEEDS, axis=0)
    for step in range(_SEED_STEPS):
        # The first steps ignore collisions, so that limbs can pass each other.
        stiffness = 2 * STIFFNESS if step > _SEED_STEPS // 3 else 0.0
        systems = problem.linearised(poses, goals, 2 * MARGIN_M, stiffness)
        add_joint_residuals(systems, 2 * POSTURE_WEIGHT, poses - problem.posture)
        poses = damped_step(systems, poses, problem.lower, problem.upper)
    costs = systems[:, -1, -1].reshape(len(times), _SEEDS, 1)
    order = np.argsort(costs, axis=1)
    return np.take_along_axis(poses.reshape(len(times), _SEEDS, -1), order, axis=1)
