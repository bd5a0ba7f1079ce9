"""Proposes versions: the present estimates, and a last layer for what they leave unexplained."""

from collections import deque
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from armtrim._control.feedforward import Schedule
from armtrim._control.timing import MODELS, tick
from armtrim._model.actor import from_policy, to_policy
from armtrim._model.physics import Physics
from armtrim._model.policy import Policy
from armtrim._model.version import Arm, Version
from armtrim._online.blocks import Block, BlockCutter, Sample, Source
from armtrim._online.explain import Explainer, Explanation
from armtrim._online.judge import MAX_CHATTER_RATIO, REQUIRED_RATIO, HeldOut, judge, wrong_scale
from armtrim._online.kalman import Evidence
from armtrim._online.priors import expected_residual, identified
from armtrim._online.refit import Anchors, Rows, layer_of, refit, with_layer, with_one
from armtrim._online.torque_terms import torque_evidence
from armtrim._online.tracker import MAX_MISFIT
from armtrim._online.wear import when_new
from armtrim._robot.robot import Robot

KEPT_BLOCKS = 60  # half a minute of motion
HELD_OUT_SHARE, HELD_OUT_BLOCKS = 0.3, range(3, 11)
MAX_SUSPECT_SHARE = 0.25
MIN_MOTION_S = 1.0  # of a joint, in the fitted part and in the held-out part, to refit it


class _Memory(NamedTuple):
    block: Block
    physics: Physics  # in force at the time, and so made without it


class _Lesson(NamedTuple):
    explanation: Explanation
    evidence: Evidence


@dataclass(frozen=True, eq=False)
class Round:
    effective_s: float
    candidate: Version | None  # None: declined
    reason: str
    evidence: dict[str, float] = field(default_factory=dict)


class Trainer:
    """It adopts nothing by itself: `versions` says what is in force."""

    def __init__(
        self,
        robot: Robot,
        version: Version,
        arm: Arm,
        source: Source = "command",
        cycle_s: float | None = None,
    ) -> None:
        """`arm` is the kind of arm that the samples come from."""
        self.adapt = True  # False: propose nothing
        self.rival: Version | None = None  # to judge against, in place of the version in force
        self.estimates, self.versions = Schedule(version.physics), Schedule(version)
        self._robot, self._arm = robot, arm
        self._explainer, self._cutter = (
            Explainer(robot, source),
            BlockCutter(robot, source, cycle_s),
        )
        self._memories: deque[_Memory] = deque(maxlen=KEPT_BLOCKS)
        self._anchors: Anchors | None = None
        self._anchored: tuple[Policy, Policy, Rows] | None = None  # in force, proposed, their data
        self._round: int | None = None
        self._time, self._news = 0.0, False

    def observe(self, sample: Sample) -> Round | None:
        """Once in each period: a round."""
        self._time = sample.time
        if self._cutter.add(sample):
            physics = self.estimates.at(sample.time)
            if not self.adapt:
                self._memories.clear()
            elif (block := self._cutter.cut(physics.actuators)) and block.weight_s.any():
                self._memories.append(_Memory(block, physics))
                self._news = True
        previous, self._round = self._round, tick(sample.time, MODELS.period_s)
        if previous == self._round:
            return None
        if not self._news:
            return Round(MODELS.effective(sample.time), None, "the arm has not moved since")
        return replace(self.train(), effective_s=MODELS.effective(sample.time))

    def train(self) -> Round:
        """A round on demand."""
        try:
            return self._train()
        except np.linalg.LinAlgError:
            return Round(self._time + MODELS.lag_s, None, "the fit failed on these samples")

    def _train(self) -> Round:
        self._news, effective_s = False, self._time + MODELS.lag_s
        version, physics = self.versions.at(self._time), self.estimates.at(self._time)
        lessons = self._lessons(physics, version.policy)
        count = min(round(HELD_OUT_SHARE * len(lessons)), HELD_OUT_BLOCKS[-1])
        if count < HELD_OUT_BLOCKS[0]:
            cause = "there is too little motion with an effort or a torque command to judge by"
            return Round(effective_s, None, cause)
        newest = [lesson.explanation.block for lesson in lessons[-count:] if lesson]
        if len(newest) < (1 - MAX_SUSPECT_SHARE) * count:
            cause = "no model explains the latest motion: a contact, or a sensor's fault or unit"
            return Round(effective_s, None, cause)
        if cause := self._wrong_scale(lessons, physics, self.rival or version):
            return Round(effective_s, None, cause)
        # One block between the two parts is dropped: their filters overlap.
        fitted = [lesson for lesson in lessons[: -count - 1] if lesson]
        earlier = next(m.physics for m in self._memories if m.block is newest[0])
        then, now = (HeldOut(self._explainer, newest, p) for p in (earlier, physics))
        policy = self._policy(version, physics, fitted, now)
        arm: Arm = "simulated" if version.arm == "simulated" else self._arm
        candidate = replace(version, physics=physics, policy=policy, arm=arm)
        new = when_new(self._robot, version)
        candidate = replace(candidate, made_by="online learning", when_new=new)
        # On a working arm the payload is its present state, and no merit of a version.
        active = self.rival or replace(
            version, physics=replace(version.physics, payload=physics.payload)
        )
        before = HeldOut(self._explainer, newest, active.physics).error(active.policy)
        # The newest estimates have seen the held-out motion, so the earlier ones must pass too.
        after = np.maximum(then.error(policy), now.error(policy))
        verdict = judge(self._robot, active, candidate, before, after)
        passed = candidate if verdict.passed else None
        return Round(effective_s, passed, verdict.reason, verdict.evidence)

    def _lessons(self, physics: Physics, policy: Policy) -> list[_Lesson | None]:
        """For each block with a torque; None for one that the estimates do not explain."""
        lessons: list[_Lesson | None] = []
        allowed = MAX_MISFIT * expected_residual(self._robot, physics)
        for block, _ in self._memories:
            if explanation := self._explainer.explain(block, physics):
                left = physics.actuators.to_motors(explanation.left_by(policy))
                evidence = torque_evidence(self._explainer, explanation, left)
                clean = not block.dead.any() and (evidence.size <= allowed).all()
                lessons.append(_Lesson(explanation, evidence) if clean else None)
        return lessons

    def _wrong_scale(self, lessons: list[_Lesson | None], physics: Physics, active: Version) -> str:
        clean = [lesson for lesson in lessons if lesson]
        load = np.concatenate([x.block.smooth(x.load) for x, _ in clean])
        evidence = Evidence.joined([evidence for _, evidence in clean])
        return wrong_scale(self._robot, physics, evidence, load, identified(active.physics))

    def _policy(
        self, version: Version, physics: Physics, fitted: list[_Lesson], held_out: HeldOut
    ) -> Policy:
        """With a new last layer for each joint that gains by it."""
        present = version.policy
        if not fitted or present.purpose.unit != "N m":
            return present
        actor, rows = from_policy(present), self._rows(fitted, physics, present)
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

    def _rows(self, lessons: list[_Lesson], physics: Physics, policy: Policy) -> Rows:
        blocks = [(lesson.explanation.block, lesson.explanation.observation) for lesson in lessons]
        evidence = Evidence.joined([lesson.evidence for lesson in lessons])
        to_joints = physics.actuators.to_joints
        return Rows(
            np.concatenate([block.motion.position[block.rows] for block, _ in blocks]),
            with_one(np.concatenate([block.smooth(policy.features(x)) for block, x in blocks])),
            to_joints(evidence.left),
            to_joints(evidence.slopes.swapaxes(1, 2)).swapaxes(1, 2),
            evidence.weight_s,
        )
