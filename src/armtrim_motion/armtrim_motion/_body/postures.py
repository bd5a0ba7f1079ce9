"""Single poses for a clip, each from many seeds: the one to start from, and the one to lean to."""

import numpy as np

from armtrim._arrays import Array
from armtrim._errors import ArmtrimError
from armtrim_motion._body.problem import HOMING, MARGIN_M, STIFFNESS, Problem
from armtrim_motion._body.steps import pull_towards, stepped

_SEEDS, _STEPS = 24, 32
_MOST_FRAMES, _APART_S = 24, 0.5


def usual_posture(problem: Problem, random: np.random.Generator) -> Array:
    """The median of the best poses at frames throughout the clip.

    While a limb is straight, its keypoints leave its roll free. Drawn to a home pose, it may roll
    to where its elbow would have to bend backward, and no local step leads out of that.
    """
    count = min(int(problem.time[-1] / _APART_S) + 1, _MOST_FRAMES)
    times = (np.arange(count) + 0.5) / count * problem.time[-1]
    return np.median(_settled(problem, times, random)[:, 0], axis=0)


def first_pose(problem: Problem, random: np.random.Generator) -> Array:
    body, (settled,) = problem.body, _settled(problem, np.zeros(1), random)
    poses = np.r_[settled, _seeds(problem, 1, random)]
    free = problem.free(poses) & (body.enclosed(problem.whole(poses)) < 0)
    if not free.any():
        contact = body.contact(problem.whole(poses)[0])
        raise ArmtrimError(f"no pose is free of collision: {contact}. An SRDF can let links touch")
    return poses[free.argmax()]


def _seeds(problem: Problem, frames: int, random: np.random.Generator) -> Array:
    """For each frame, ever farther from the posture. A floating base is in about its place."""
    body = problem.body
    low, high = body.box(body.robot._home[None])[:, body.movers]
    ways = random.uniform(low, high, (frames, _SEEDS, len(low))) - problem.posture
    shares = np.linspace(0, 1, _SEEDS)[:, None] * np.isfinite(problem.stride)
    return (problem.posture + shares * ways).reshape(-1, len(low))


def _settled(problem: Problem, times: Array, random: np.random.Generator) -> Array:
    """(times, seeds, m), the best first."""
    poses = _seeds(problem, len(times), random)
    goals = np.repeat(problem.goals_at(times), _SEEDS, axis=0)
    for step in range(_STEPS):
        stiffness = 2 * STIFFNESS * (step > _STEPS // 3)
        systems = problem.linearised(poses, goals, 2 * MARGIN_M, stiffness)
        pull_towards(systems, 2 * HOMING, poses - problem.posture)
        poses = stepped(systems, poses, problem.lower, problem.upper)
    order = np.argsort(systems[:, -1, -1].reshape(len(times), _SEEDS, 1), axis=1)
    return np.take_along_axis(poses.reshape(len(times), _SEEDS, -1), order, axis=1)
