"""Gives the policy a new last layer on each joint that gains by it."""

import numpy as np

from armtrim._model.actor import from_policy, to_policy
from armtrim._model.physics import Physics
from armtrim._model.policy import Policy
from armtrim._model.version import Version
from armtrim._online.judge import MAX_CHATTER_RATIO, REQUIRED_RATIO, HeldOut
from armtrim._online.lessons import Lesson, pooled
from armtrim._online.priors import expected_residual
from armtrim._online.refit import Anchors, Rows, layer_of, refit, with_layer, with_one
from armtrim._robot.robot import Robot

MIN_MOTION_S = 1.0  # of a joint, in the fitted part and in the held-out part, to refit it


class Distiller:
    def __init__(self, robot: Robot) -> None:
        self._robot = robot
        self._anchors: Anchors | None = None
        self._anchored: tuple[Policy, Policy, Rows] | None = None  # in force, proposed, their data

    def policy(
        self, version: Version, physics: Physics, fitted: list[Lesson], held_out: HeldOut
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


def _rows(lessons: list[Lesson], physics: Physics, policy: Policy) -> Rows:
    evidence, to_joints = pooled(lessons), physics.actuators.to_joints
    features = [x.block.smooth(policy.features(x.explanation.observation)) for x in lessons]
    return Rows(
        np.concatenate([x.block.motion.position[x.block.rows] for x in lessons]),
        with_one(np.concatenate(features)),
        to_joints(evidence.left),
        to_joints(evidence.slopes.swapaxes(1, 2)).swapaxes(1, 2),
        evidence.weight_s,
    )
