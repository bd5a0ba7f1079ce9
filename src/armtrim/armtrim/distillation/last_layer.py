"""Refits the policy's last layer, and keeps the new weights on each joint that gains by them.

The fit is least squares with a strong prior, because gradient steps on so little data do harm.
Anchors hold the policy's output still at the poses that the present task leaves out.

A layer is (hidden + 1, n), with the bias as its last row, and features end with a column of ones.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from armtrim.arrays import Array, Mask, rms
from armtrim.distillation.acceptance import REQUIRED_RATIO, HeldOut
from armtrim.distillation.batches import TrainingBatch, pooled
from armtrim.estimation.priors import expected_error
from armtrim.model.dynamics import Physics, TorqueModel
from armtrim.model.onnx_graph import Actor, from_policy, to_policy
from armtrim.model.policy import Policy, observe
from armtrim.model.version import Version
from armtrim.robot.robot import Robot
from armtrim.signals import Motion

MIN_MOTION_S = 1.0  # of a joint, in both the fitted and the held-out part, for it to be refitted
MAX_CHATTER_RATIO = 1.1

# Every weight in the fit is a duration of motion.
PRIOR_S = 5.0  # of the present layer, on a feature of average size
RANDOM_ANCHORS_S = 5.0  # of all the random anchors together
VISITED_ANCHOR_S = 0.06  # of each visited anchor

RANDOM_ANCHORS = 500
MAX_VISITED_ANCHORS = 1000
NEW_ANCHORS_PER_ROUND = 150
NEAR_RAD = 0.25  # An anchor this close to the task, on every joint, holds nothing.
_COMPARED_POSES = 150
_ANCHOR_SPEED_RAD_S = 0.6
_ANCHOR_ACCELERATION_RAD_S2 = 1.5


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """The data of one fit.

    Attributes:
        pose: (rows, n).
        features: (rows, hidden + 1).
        error: (rows, n), the joint torque that the policy should add.
        estimator_jacobian: (rows, n, k), how the estimator's terms would change that torque.
        weight_s: (rows, n).
    """

    pose: Array
    features: Array
    error: Array
    estimator_jacobian: Array
    weight_s: Array


class Anchors:
    """States at which the policy should go on giving what it gave when the arm was last there.

    The first `RANDOM_ANCHORS` are drawn over the whole workspace, and stand for whatever the policy
    learned before this process started. The others are states that the arm has visited.
    """

    def __init__(self, robot: Robot, physics: Physics, policy: Policy) -> None:
        self._limits = robot.limits
        self._random = np.random.default_rng(0)
        shape = (RANDOM_ANCHORS, len(robot.joints))
        low = np.maximum(robot.limits.lower, robot.home - np.pi)
        high = np.minimum(robot.limits.upper, robot.home + np.pi)
        motion = Motion(
            np.arange(float(RANDOM_ANCHORS)),
            self._random.uniform(low, high, shape),
            self._random.normal(0, _ANCHOR_SPEED_RAD_S, shape),
            self._random.normal(0, _ANCHOR_ACCELERATION_RAD_S2, shape),
        )
        torque = TorqueModel(robot, physics.loaded(robot)).torque(motion, physics.actuators)
        self._pose = motion.position
        self._features = _with_ones(policy.features(observe(motion, torque, physics.payload[0])))
        self._logits: Array = self._features @ _layer_of(from_policy(policy))

    def away_from(self, poses: Array) -> tuple[Array, Array, Array]:
        """Return the features, outputs before tanh and weights of the anchors far from `poses`."""
        far = ~self._near(poses)
        visited = np.arange(len(self._pose)) >= RANDOM_ANCHORS
        weight_s = np.where(visited, VISITED_ANCHOR_S, RANDOM_ANCHORS_S / RANDOM_ANCHORS)
        return self._features[far], self._logits[far], weight_s[far]

    def visit(self, rows: TrainingRows, layer: Array) -> None:
        """Anchor `layer` at and near `rows`, on which it was fitted or confirmed."""
        near = self._near(rows.pose)
        self._logits[near] = self._features[near] @ layer
        new = self._random.permutation(len(rows.pose))[:NEW_ANCHORS_PER_ROUND]
        pose = np.concatenate([self._pose, rows.pose[new]])
        visited = RANDOM_ANCHORS + _least_crowded(pose[RANDOM_ANCHORS:], MAX_VISITED_ANCHORS)
        kept = np.concatenate([np.arange(RANDOM_ANCHORS), visited])
        self._pose = pose[kept]
        self._features = np.concatenate([self._features, rows.features[new]])[kept]
        self._logits = np.concatenate([self._logits, rows.features[new] @ layer])[kept]

    def _near(self, poses: Array) -> Mask:
        near = np.zeros(len(self._pose), bool)
        for pose in poses[:: len(poses) // _COMPARED_POSES + 1]:
            near |= np.abs(self._limits.difference(self._pose, pose)).max(axis=1) < NEAR_RAD
        return near


@dataclass(frozen=True, eq=False)
class _Round:
    """The policy that was in force in one round, the one that was proposed, and their data."""

    present: Policy
    proposed: Policy
    rows: TrainingRows


class LastLayerFitter:
    """Proposes a policy in each round, and keeps the anchors from one round to the next."""

    def __init__(self, robot: Robot) -> None:
        self._robot = robot
        self._anchors: Anchors | None = None
        self._previous: _Round | None = None

    def propose(
        self, version: Version, physics: Physics, batches: list[TrainingBatch], held_out: HeldOut
    ) -> Policy:
        """Return the version's policy, refitted to `batches` on each joint that gains by it.

        A policy that gives position offsets is not refitted.
        """
        present = version.policy
        if not batches or present.purpose.unit != "N m":
            return present
        actor = from_policy(present)
        rows = _training_rows(batches, physics, present)
        layer, anchor_drift = fit_last_layer(actor, rows, self._updated_anchors(version))
        trial = to_policy(_with_layer(actor, layer), version.joints)
        improved = (
            (np.minimum(rows.weight_s.sum(axis=0), held_out.motion_s) >= MIN_MOTION_S)
            & (held_out.error(trial) < REQUIRED_RATIO * held_out.error(present))
            & (held_out.chatter(trial) < MAX_CHATTER_RATIO * held_out.chatter(present))
            & (anchor_drift < expected_error(self._robot, physics))
        )
        proposed = present
        if improved.any():
            layer = np.where(improved, layer, _layer_of(actor))
            proposed = to_policy(_with_layer(actor, layer), version.joints)
        self._previous = _Round(present, proposed, rows)
        return proposed

    def _updated_anchors(self, version: Version) -> Anchors:
        """Add the last round's states to the anchors, or start anew for a policy from elsewhere."""
        previous = self._previous
        policy = version.policy
        if (
            self._anchors is not None
            and previous is not None
            and policy.content in (previous.present.content, previous.proposed.content)
        ):
            self._anchors.visit(previous.rows, _layer_of(from_policy(policy)))
        else:
            self._anchors = Anchors(self._robot, version.physics, policy)
        return self._anchors


def fit_last_layer(actor: Actor, rows: TrainingRows, anchors: Anchors) -> tuple[Array, Array]:
    """Return the new layer, and the RMS torque by which it moves the anchors, (n,).

    For each joint, one Gauss-Newton step through the tanh minimises

        |torque error|^2 + |change of the layer|^2 + |change at the anchors|^2

    with the weights `rows.weight_s`, `PRIOR_S` and those of the anchors.
    """
    layer = _layer_of(actor)
    anchor_features, anchor_logits, anchor_weight_s = anchors.away_from(rows.pose)
    weighted_anchors = anchor_weight_s * anchor_features.T
    ridge = PRIOR_S * np.mean(np.square(rows.features)) * np.eye(len(layer))
    prior_hessian = ridge + weighted_anchors @ anchor_features
    prior_gradient = weighted_anchors @ (anchor_logits - anchor_features @ layer)
    tanh_slope = 1 - np.square(np.tanh(rows.features @ layer))

    steps = []
    for joint, bound in enumerate(actor.bound):
        weight = np.sqrt(rows.weight_s[:, [joint]])
        jacobian = rows.features * tanh_slope[:, [joint]]
        system = weight * np.column_stack([jacobian, rows.error[:, joint] / bound])
        # Friction and payload belong to the estimator, so the policy must not learn them.
        system = _project_out(weight * rows.estimator_jacobian[:, joint], system)
        normal_equations = system[:, :-1].T @ system
        hessian = normal_equations[:, :-1] + prior_hessian
        gradient = normal_equations[:, -1] + prior_gradient[:, joint]
        steps.append(np.linalg.solve(hessian, gradient))
    layer = layer + np.transpose(steps)

    if len(anchor_features) == 0:
        return layer, np.zeros_like(actor.bound)
    drift = actor.bound * (np.tanh(anchor_features @ layer) - np.tanh(anchor_logits))
    return layer, rms(drift, 0)


def _training_rows(batches: list[TrainingBatch], physics: Physics, policy: Policy) -> TrainingRows:
    measurement = pooled(batches)
    to_joints = physics.actuators.to_joints
    poses = [batch.block.motion.position[batch.block.rows] for batch in batches]
    features = [
        batch.block.smooth(policy.features(batch.prediction.observation)) for batch in batches
    ]
    return TrainingRows(
        pose=np.concatenate(poses),
        features=_with_ones(np.concatenate(features)),
        error=to_joints(measurement.error),
        estimator_jacobian=to_joints(measurement.jacobian.swapaxes(1, 2)).swapaxes(1, 2),
        weight_s=measurement.weight_s,
    )


def _project_out(basis: Array, columns: Array) -> Array:
    """Return the part of `columns` that the columns of `basis` cannot explain."""
    basis = basis / (np.linalg.norm(basis, axis=0) + 1e-12)
    gram = basis.T @ basis + 1e-3 * np.eye(basis.shape[1])
    return columns - basis @ np.linalg.solve(gram, basis.T @ columns)


def _least_crowded(poses: Array, count: int) -> np.ndarray:
    """Return the indices of the `count` poses that are furthest from their nearest neighbours.

    Of a close pair the older goes first. So a long task does not push out the anchors of another.
    """
    distance, index = KDTree(poses).query(poses, k=[1, 2])
    is_newer = np.arange(len(poses)) == index.max(axis=1)
    return np.sort(np.lexsort((distance[:, 1], is_newer))[-count:])


def _with_ones(features: Array) -> Array:
    return np.column_stack([features, np.ones(len(features))])


def _layer_of(actor: Actor) -> Array:
    return np.vstack([actor.last_weight, actor.last_bias])


def _with_layer(actor: Actor, layer: Array) -> Actor:
    return replace(actor, last_weight=layer[:-1], last_bias=layer[-1])
