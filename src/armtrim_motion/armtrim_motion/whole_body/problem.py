"""What retargeting asks of a body's joints, and a first answer that looks only backward."""

import math

import numpy as np

from armtrim.arrays import Array, Mask
from armtrim.errors import ArmtrimError
from armtrim.limits import clamp
from armtrim_motion.geometry.shapes import transformed
from armtrim_motion.whole_body.floating_base import BASE
from armtrim_motion.whole_body.ik import pull_towards, stepped
from armtrim_motion.whole_body.keypoints import Skeleton
from armtrim_motion.whole_body.model import Body
from armtrim_motion.whole_body.scaling import Goals

KNOT_RATE_HZ = 30.0
MARGIN_M, STIFFNESS, _FAR_M = 0.003, 8.0, 0.12
# A weight on a joint is in m/rad: it compares with the lever by which the joint moves a keypoint.
_USUAL_LEVER_M, HOMING, _DRAG = 0.2, 0.01, 0.015
_BASE_WEIGHT = np.array([15, 15, 15, 4, 4, 4])  # it moves every keypoint, and by a longer lever
_FOLLOWING = 3
GRAZE_M = 0.015  # a contact this shallow is still pushed out on the side that it came from
_SHARES = np.arange(5)[:, None] / 4  # of a step, at which it is checked
_ROUNDING = 1e-6  # of the limits, for the digits of a CSV


def _within_clip(spans: int, areas: Array) -> Array:
    """Weights by how much of each basis function, with these areas by span, is in the clip."""
    return np.sqrt(np.convolve(np.ones(spans), areas))[:, None]


class Problem:
    """Its arrays are over the m joints that move a keypoint. The others stay at home.

    A floating base is solved for relative to the goals' carrier, so its angles stay small
    whatever the person does.
    """

    def __init__(
        self, body: Body, skeleton: Skeleton, goals: Goals, smooth_hz: float, speed_share: float
    ) -> None:
        self.body, self.time, limits = body, goals.time, body.limits
        rows, offsets = [], []
        for mark in goals.marks.values():
            row, placement = body.tree.locate(mark.link)
            rows.append(row)
            offsets.append(
                transformed(placement @ np.linalg.inv(skeleton.links[mark.link]), mark.place)
            )
        self.points = body.points(rows, np.array(offsets))
        drivers = body.tree.bodies["driver"][[k for row in rows for k in body.tree.chain(row)]]
        movers = np.isin(np.arange(len(body.joints)), drivers) & (limits.lower < limits.upper)
        body.let_move(movers)
        self.places, self._weights = goals.places, goals.weights
        self.speed = speed_share * body.top_speed
        self.spans = max(round(goals.time[-1] * KNOT_RATE_HZ), 1)
        self.interval_s = goals.time[-1] / self.spans
        smoothing = np.full(
            len(movers), _USUAL_LEVER_M / (math.tau * smooth_hz * self.interval_s) ** 2
        )
        if goals.carrier:
            origin, turn = goals.carrier
            self.places = (goals.places - origin[:, None]) @ turn.as_matrix()
            self.speed[:BASE], body.joints["lever"][:BASE] = np.inf, 0.0
            smoothing[:BASE] *= _BASE_WEIGHT
        self.lower, self.upper = limits.lower[movers] + _ROUNDING, limits.upper[movers] - _ROUNDING
        self.stride = self.speed[movers] * self.interval_s * (1 - 100 * _ROUNDING)
        # A joint that is far behind would otherwise reverse at full speed within one span.
        self.bend = self.stride * self.interval_s * 2 * smooth_hz
        self._smoothing = smoothing[movers]
        self.posture = body.robot.home[movers]  # to which the joints lean
        # The goals have little hold on the outermost points, which a whole pull would tear away.
        self._homing = HOMING * _within_clip(self.spans, np.array([1, 11, 11, 1]) / 24)
        self._drag = _DRAG * _within_clip(self.spans, np.array([1, 4, 1]) / 6)

    def whole(self, position: Array) -> Array:
        """(T, m) -> (T, n)."""
        poses = np.tile(self.body.robot.home, (len(position), 1))
        poses[:, self.body.movers] = position
        return poses

    def goals_at(self, time: Array) -> Array:
        """(T,) -> (T, K, 4): places and weights."""
        frames = np.clip(time / self.time[1], 0, len(self.time) - 1)
        before = np.minimum(frames.astype(int), len(self.time) - 2)
        start, share = self.places[before], (frames - before)[:, None, None]
        return np.insert(
            start + share * (self.places[before + 1] - start), 3, self._weights, axis=2
        )

    def tempered(self, goals: Array, position: Array) -> Array:
        """A goal that is far off pulls no harder, or it would press links into each other."""
        places = self.body.places(self.whole(position), self.points)
        misses_m, goals = np.linalg.norm(places - goals[..., :3], axis=2), goals.copy()
        goals[..., 3] *= np.sqrt(_FAR_M / np.maximum(misses_m, _FAR_M))
        return goals

    def linearised(self, position: Array, goals: Array, margin_m: float, stiffness: float) -> Array:
        return self.body.linearised(self.whole(position), self.points, goals, margin_m, stiffness)

    def habits(self, points: Array, first: int) -> list[tuple[int, Array, Array]]:
        """Residuals on the points from `first`: an order of differences, weights and values."""
        return [
            (0, self._homing[first:][: len(points)], points - self.posture),
            (1, self._drag[first:][: len(points) - 1], np.diff(points, axis=0)),
            (2, self._smoothing, np.diff(points, 2, axis=0)),
        ]

    def confine(self, points: Array, first: int, stop: int) -> None:
        """Puts these control points exactly within the limits, and any after that must follow."""
        points[first:stop] = np.clip(points[first:stop], self.lower, self.upper)
        for k in range(max(first, 1), len(points)):
            within = clamp(points[k], points[k - 1] - self.stride, points[k - 1] + self.stride)
            if k >= stop and (within == points[k]).all():
                break
            points[k] = within

    def first_guess(self, start: Array) -> Array:
        points = np.r_[[start], np.tile(self.posture, (self.spans + 2, 1))]
        self.follow(points, 1, len(points), 2 * HOMING, GRAZE_M)
        return points

    def follow(self, points: Array, first: int, stop: int, loyalty: float, graze_m: float) -> int:
        """Replaces control points, each by a free step from the last, so no limb cuts another.

        `loyalty` is the weight on each point's old value. From `stop` on, it makes for the old
        points, and returns the index at which it meets them.
        """
        for k in range(max(first, 1), len(points)):
            last = pose = points[k - 1 : k]
            low = np.maximum(self.lower, last - self.stride)
            high = np.minimum(self.upper, last + self.stride)
            back = clamp(points[k], low, high)
            if k >= stop and self.free(last + _SHARES[1:] * (back - last), graze_m).all():
                if (back == points[k]).all():
                    return k
                points[k] = back
                continue
            goal = self.tempered(self.goals_at(np.array([(k - 1) * self.interval_s])), last)
            for _ in range(_FOLLOWING):
                systems = self.linearised(pose, goal, 3 * MARGIN_M, STIFFNESS)
                pull_towards(systems, loyalty, pose - points[k])
                pull_towards(systems, 2 * _DRAG, pose - last)
                pose = stepped(systems, pose, low, high)
            points[k] = self._toward(last, pose, graze_m)
        return len(points)

    def _toward(self, start: Array, end: Array, graze_m: float) -> Array:
        """As far as the way is free. Only the joints between links that would meet hold back."""
        body, step = self.body, end - start
        if self.free(way := start + _SHARES[1:] * step, graze_m).all():
            return end[0]
        meeting = (body.gaps(self.whole(way)) < -graze_m).any(axis=0)
        for held in (body.between[meeting].any(axis=0)[body.movers], True):
            for share in _SHARES[-2::-1]:
                shorter = step * np.where(held, share, 1.0)
                if self.free(start + _SHARES[1:] * shorter, graze_m).all():
                    return (start + shorter)[0]
        return start[0]

    def free(self, position: Array, graze_m: float = 0.0) -> Mask:
        return self.body.clearance(self.whole(position), 0.0) >= -graze_m


# MERGED: Single poses for a clip, each from many seeds: the one to start from, and the one to lean to.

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
    low, high = body.box(body.robot.home[None])[:, body.movers]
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
