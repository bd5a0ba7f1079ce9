"""The costs and limits of retargeting, on the control points of a cubic B-spline."""

import math
from typing import NamedTuple

import numpy as np

from armtrim.arrays import Array, Mask
from armtrim.limits import clamp
from armtrim_motion.geometry.shapes import transformed
from armtrim_motion.whole_body.floating_base import BASE
from armtrim_motion.whole_body.keypoints import Skeleton
from armtrim_motion.whole_body.model import BodyModel
from armtrim_motion.whole_body.scaling import Goals

KNOT_RATE_HZ = 30.0
MARGIN_M = 0.003  # Links that are closer than this push each other apart.
STIFFNESS = 8.0  # The weight of that push.
_FAR_M = 0.12  # A goal that is farther off pulls no harder.
# A weight on a joint is in m/rad: it compares with the lever by which the joint moves a keypoint.
_USUAL_LEVER_M = 0.2
POSTURE_WEIGHT = 0.01  # The weight on the distance from the posture.
VELOCITY_WEIGHT = 0.015
# The base is smoothed more, since it moves every keypoint, and by a longer lever.
_BASE_SMOOTHING = np.array([15, 15, 15, 4, 4, 4])
_ROUNDING = 1e-6  # The limits are kept by this much, to allow for the digits of a CSV file.


class Term(NamedTuple):
    """The residuals `weights * offsets`, on control points' differences of order 0, 1 or 2."""

    order: int
    weights: Array
    offsets: Array


class Problem:
    """What retargeting asks of a body's joints.

    Its arrays are over the m joints that move a keypoint, and the others stay at home. A floating
    base is solved for relative to the goals' carrier, so its angles stay small whatever the person
    does.

    Attributes:
        points: The keypoints on the body, as the kernel's table.
        places: Their goals, (T, K, 3), relative to any carrier.
        spans: The number of the spline's spans, each `interval_s` long.
        speed: The speed limits of all n joints.
        lower: The lower position limits.
        upper: The upper position limits.
        max_step: The most by which a control point may differ from the one before.
        max_step_change: A soft limit on the second differences of the control points.
        posture: The pose to which the joints are drawn.
    """

    def __init__(
        self,
        body: BodyModel,
        skeleton: Skeleton,
        goals: Goals,
        smooth_hz: float,
        speed_share: float,
    ) -> None:
        self.body = body
        self.time = goals.time
        self.places = goals.places
        self._weights = goals.weights
        self.spans = max(round(goals.time[-1] * KNOT_RATE_HZ), 1)
        self.interval_s = goals.time[-1] / self.spans

        rows = []
        offsets = []
        for mark in goals.marks.values():
            row, placement = body.tree.locate(mark.link)
            to_body = placement @ np.linalg.inv(skeleton.links[mark.link])
            rows.append(row)
            offsets.append(transformed(to_body, mark.place))
        self.points = body.points(rows, np.array(offsets))
        limits = body.limits
        movers = body.joints_moving(rows) & (limits.lower < limits.upper)
        body.set_movers(movers)

        self.speed = speed_share * body.top_speed
        smoothing_weight = _USUAL_LEVER_M / (math.tau * smooth_hz * self.interval_s) ** 2
        smoothing = np.full(len(movers), smoothing_weight)
        if goals.carrier:
            origin, rotation = goals.carrier
            self.places = (goals.places - origin[:, None]) @ rotation.as_matrix()
            self.speed[:BASE] = np.inf
            body.joints["lever"][:BASE] = 0.0  # The base moves no link relative to another.
            smoothing[:BASE] *= _BASE_SMOOTHING

        self.lower = limits.lower[movers] + _ROUNDING
        self.upper = limits.upper[movers] - _ROUNDING
        self.max_step = self.speed[movers] * self.interval_s * (1 - 100 * _ROUNDING)
        # A joint that is far behind would otherwise reverse at full speed within one span.
        self.max_step_change = self.max_step * self.interval_s * 2 * smooth_hz
        self.posture = body.robot.home[movers]

        # The goals have little hold on the outermost points, which a full weight would tear away.
        self._posture_weights = POSTURE_WEIGHT * self._coverage(np.array([1, 11, 11, 1]) / 24)
        self._velocity_weights = VELOCITY_WEIGHT * self._coverage(np.array([1, 4, 1]) / 6)
        self._acceleration_weights = smoothing[movers]

    def whole(self, position: Array) -> Array:
        """Extend positions of the movers, (T, m), to all the joints, (T, n)."""
        poses = np.tile(self.body.robot.home, (len(position), 1))
        poses[:, self.body.movers] = position
        return poses

    def goals_at(self, time: Array) -> Array:
        """Return the keypoints' goals and weights, (T, K, 4), interpolated to these times."""
        frames = np.clip(time / self.time[1], 0, len(self.time) - 1)
        before = np.minimum(frames.astype(int), len(self.time) - 2)
        fraction = (frames - before)[:, None, None]
        start = self.places[before]
        places = start + fraction * (self.places[before + 1] - start)
        return np.insert(places, 3, self._weights, axis=2)

    def with_robust_weights(self, goals: Array, position: Array) -> Array:
        """Return goals with Huber's weights, since far ones would press links into each other."""
        places = self.body.places(self.whole(position), self.points)
        errors_m = np.linalg.norm(places - goals[..., :3], axis=2)
        weighted = goals.copy()
        weighted[..., 3] *= np.sqrt(_FAR_M / np.maximum(errors_m, _FAR_M))
        return weighted

    def linearised(self, position: Array, goals: Array, margin_m: float, stiffness: float) -> Array:
        """Return `BodyModel.linearised` for the keypoints, at positions of the movers."""
        return self.body.linearised(self.whole(position), self.points, goals, margin_m, stiffness)

    def regularisation(self, points: Array, first: int) -> list[Term]:
        """Return the posture, velocity and acceleration terms of control points from `first` on."""
        stop = first + len(points)
        return [
            Term(0, self._posture_weights[first:stop], points - self.posture),
            Term(1, self._velocity_weights[first : stop - 1], np.diff(points, axis=0)),
            Term(2, self._acceleration_weights, np.diff(points, 2, axis=0)),
        ]

    def enforce_limits(self, points: Array, first: int, stop: int) -> None:
        """Put these control points exactly within the limits, and later ones that must follow."""
        points[first:stop] = np.clip(points[first:stop], self.lower, self.upper)
        for k in range(max(first, 1), len(points)):
            within = clamp(points[k], points[k - 1] - self.max_step, points[k - 1] + self.max_step)
            if k >= stop and (within == points[k]).all():
                break
            points[k] = within

    def is_free(self, position: Array, tolerance_m: float = 0.0) -> Mask:
        """Return whether each pose has no contact deeper than the tolerance."""
        return self.body.clearance(self.whole(position), 0.0) >= -tolerance_m

    def _coverage(self, areas: Array) -> Array:
        """Return the root of the part of each basis function that is in the clip.

        `areas` are those under one basis function, span by span.
        """
        return np.sqrt(np.convolve(np.ones(self.spans), areas))[:, None]
