"""Gives the policy a new last layer on each joint that gains by it."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from armtrim.arrays import Array, rms
from armtrim.distillation.acceptance import (
    MAX_CHATTER_RATIO,
    REQUIRED_RATIO,
    HeldOut,
    TrainingBatch,
    pooled,
)
from armtrim.estimation.priors import expected_residual
from armtrim.model.dynamics import Physics, TorqueModel
from armtrim.model.onnx_graph import Actor, from_policy, to_policy
from armtrim.model.policy import Policy, observe
from armtrim.model.version import Version
from armtrim.robot.robot import Robot
from armtrim.signals import Motion

# MERGED: Refits the policy's last layer without moving it at poses that the present task leaves out.
#
# Least squares with a strong prior: gradient steps on so little data do harm.

PRIOR_S = 5.0  # the present weights count for this much motion, on a feature of average size
IMAGINED_S, VISIT_S = 5.0, 0.06  # all the imagined anchors together, and each visited one
IMAGINED, VISITED, VISITS_IN_ROUND = 500, 1000, 150
NEAR_RAD = 0.25
_SPEED_RAD_S, _ACCELERATION_RAD_S2 = 0.6, 1.5


@dataclass(frozen=True, eq=False)
class Rows:
    pose: Array  # (R, n)
    features: Array  # (R, hidden + 1), the last being one
    left: Array  # (R, n): the torque to add
    estimated: Array  # (R, n, k): how the estimator's terms would change that
    weight_s: Array  # (R, n)


def with_one(features: Array) -> Array:
    return np.column_stack([features, np.ones(len(features))])


def layer_of(actor: Actor) -> Array:
    return np.vstack([actor.last_weight, actor.last_bias])


def with_layer(actor: Actor, layer: Array) -> Actor:
    return replace(actor, last_weight=layer[:-1], last_bias=layer[-1])


class Anchors:
    """States at which the policy is to go on giving what it gave when the arm was last there.

    Some were visited. The others are drawn over the whole workspace, and stand for whatever the
    policy learned before this process started.
    """

    def __init__(self, robot: Robot, physics: Physics, policy: Policy) -> None:
        limits, shape = robot.limits, (IMAGINED, len(robot.joints))
        self._random = random = np.random.default_rng(0)
        self._limits, self.actor = limits, from_policy(policy)
        low = np.maximum(limits.lower, robot.home - np.pi)
        pose = random.uniform(low, np.minimum(limits.upper, robot.home + np.pi), shape)
        rates = (random.normal(0, size, shape) for size in (_SPEED_RAD_S, _ACCELERATION_RAD_S2))
        motion = Motion(np.arange(float(IMAGINED)), pose, *rates)
        torque = TorqueModel(robot, physics.loaded(robot)).torque(motion, physics.actuators)
        features = with_one(policy.features(observe(motion, torque, physics.payload[0])))
        self._pose: Array = pose
        self._features = features
        self._logits: Array = features @ layer_of(self.actor)

    def away_from(self, pose: Array) -> tuple[Array, Array, Array]:
        """Of the anchors that are not near `pose`: features, outputs before tanh, and weights."""
        far, visited = ~self._near(pose), np.arange(len(self._pose)) >= IMAGINED
        weight_s = np.where(visited, VISIT_S, IMAGINED_S / IMAGINED)
        return self._features[far], self._logits[far], weight_s[far]

    def visit(self, rows: Rows, layer: Array) -> None:
        """The policy now has `layer`, which was fitted or confirmed on `rows`."""
        near = self._near(rows.pose)
        self._logits[near] = self._features[near] @ layer
        fresh = self._random.permutation(len(rows.pose))[:VISITS_IN_ROUND]
        pose = np.concatenate([self._pose, rows.pose[fresh]])
        kept = np.r_[:IMAGINED, IMAGINED + _most_apart(pose[IMAGINED:], VISITED)]
        self._pose = pose[kept]
        self._features = np.concatenate([self._features, rows.features[fresh]])[kept]
        self._logits = np.concatenate([self._logits, rows.features[fresh] @ layer])[kept]

    def _near(self, pose: Array) -> np.ndarray:
        gaps = (self._limits.difference(self._pose, here) for here in pose[:: len(pose) // 150 + 1])
        return np.min([np.abs(gap).max(axis=1) for gap in gaps], axis=0) < NEAR_RAD


def refit(actor: Actor, rows: Rows, anchors: Anchors) -> tuple[Array, Array]:
    """The new layer, (hidden + 1, n), and the RMS torque by which it strays at the anchors."""
    layer, features = layer_of(actor), rows.features
    held, wanted, weight_s = anchors.away_from(rows.pose)
    prior = PRIOR_S * np.mean(np.square(features)) * np.eye(len(layer)) + (weight_s * held.T) @ held
    pulls = (weight_s * held.T) @ (wanted - held @ layer)
    slopes, change = 1 - np.square(np.tanh(features @ layer)), []
    for joint, bound in enumerate(actor.bound):
        weight = np.sqrt(rows.weight_s[:, [joint]])
        table = weight * np.column_stack(
            [features * slopes[:, [joint]], rows.left[:, joint] / bound]
        )
        table = _beyond(weight * rows.estimated[:, joint], table)
        products = table[:, :-1].T @ table
        change.append(np.linalg.solve(products[:, :-1] + prior, products[:, -1] + pulls[:, joint]))
    layer = layer + np.transpose(change)
    strayed = actor.bound * (np.tanh(held @ layer) - np.tanh(wanted))
    return layer, rms(strayed, 0) if len(held) else 0 * actor.bound


def _beyond(estimated: Array, table: Array) -> Array:
    """Friction and payload are the estimator's: what they could explain is not the policy's."""
    estimated = estimated / (np.linalg.norm(estimated, axis=0) + 1e-12)
    gram = estimated.T @ estimated + 1e-3 * np.eye(estimated.shape[1])
    return table - estimated @ np.linalg.solve(gram, estimated.T @ table)


def _most_apart(pose: Array, count: int) -> np.ndarray:
    """Crowded poses go first, the older of each pair, so a long task pushes no other out."""
    distance, index = KDTree(pose).query(pose, k=[1, 2])
    newer = np.arange(len(pose)) == index.max(axis=1)
    return np.sort(np.lexsort((distance[:, 1], newer))[-count:])


MIN_MOTION_S = 1.0  # of a joint, in the fitted part and in the held-out part, to refit it


class Distiller:
    def __init__(self, robot: Robot) -> None:
        self._robot = robot
        self._anchors: Anchors | None = None
        self._anchored: tuple[Policy, Policy, Rows] | None = None  # in force, proposed, their data

    def policy(
        self, version: Version, physics: Physics, fitted: list[TrainingBatch], held_out: HeldOut
    ) -> Policy:
        present = version.policy
        if not fitted or present.purpose.unit != "N m":
            return present
        actor, rows = from_policy(present), _rows(fitted, physics, present)
        layer, strayed = refit(actor, rows, self._anchors_for(version))
        trial = to_policy(with_layer(actor, layer), version.joints)
        better = (
            (np.minimum(rows.weight_s.sum(axis=0), held_out.motion_s) >= MIN_MOTION_S)
            & (held_out.error(trial) < REQUIRED_RATIO * held_out.error(present))
            & (held_out.chatter(trial) < MAX_CHATTER_RATIO * held_out.chatter(present))
            & (strayed < expected_residual(self._robot, physics))
        )
        layer = np.where(better, layer, layer_of(actor))
        proposed = to_policy(with_layer(actor, layer), version.joints) if better.any() else present
        self._anchored = (present, proposed, rows)
        return proposed

    def _anchors_for(self, version: Version) -> Anchors:
        known = [policy.content for policy in self._anchored[:2]] if self._anchored else []
        if self._anchors and self._anchored and version.policy.content in known:
            self._anchors.visit(self._anchored[2], layer_of(from_policy(version.policy)))
        else:  # a policy from elsewhere
            self._anchors = Anchors(self._robot, version.physics, version.policy)
        return self._anchors


def _rows(lessons: list[TrainingBatch], physics: Physics, policy: Policy) -> Rows:
    evidence, to_joints = pooled(lessons), physics.actuators.to_joints
    features = [x.block.smooth(policy.features(x.explanation.observation)) for x in lessons]
    return Rows(
        np.concatenate([x.block.motion.position[x.block.rows] for x in lessons]),
        with_one(np.concatenate(features)),
        to_joints(evidence.left),
        to_joints(evidence.slopes.swapaxes(1, 2)).swapaxes(1, 2),
        evidence.weight_s,
    )
