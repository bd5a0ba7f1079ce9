"""Distils what the model still leaves unexplained into the policy's last layer."""

from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from armtrim._arrays import Array
from armtrim._control.feedforward import Schedule
from armtrim._control.timing import ESTIMATES, MODELS, tick
from armtrim._model.actor import HIDDEN, Actor, from_policy, to_policy
from armtrim._model.physics import TorqueModel
from armtrim._model.policy import Policy
from armtrim._model.version import Arm, Version
from armtrim._online.blocks import Block, BlockCutter, Explanation, Sample, explain
from armtrim._robot.robot import Robot

HELD_OUT_SHARE = 0.3
MIN_MOTION_S = 1.0  # for each joint, in the fitted part and in the held-out part
REQUIRED_RATIO = 0.9  # held-out RMS after over before
PRIOR_S = 20.0  # the present weights count for this much motion, on a feature of average size
RETAINED = 0.7  # of earlier rounds' information, which keeps what they taught
Lesson = tuple[Block, Explanation]


@dataclass(frozen=True, eq=False)
class Round:
    effective_s: float
    version: Version  # in force from then on, new or not
    improved: tuple[str, ...]  # the joints whose weights changed
    ratio: Array  # (n,): the candidate's held-out RMS over the present policy's; NaN if not tried


class Trainer:
    """Recursive least squares with a strong prior; gradient steps on so little data do harm."""

    def __init__(self, robot: Robot, version: Version, arm: Arm) -> None:
        """`arm` is the kind of arm that the samples come from."""
        self.adapt = True  # False: keep the present policy
        self.estimates = Schedule(version.physics)
        self._version = version
        self._arm: Arm = "simulated" if version.arm == "simulated" else arm
        self._model = TorqueModel(robot, version.physics.inertias)
        self._cutter = BlockCutter(robot, version.physics.actuators)
        self._blocks: deque[Block] = deque(maxlen=2 * round(MODELS.period_s / ESTIMATES.period_s))
        self._information = np.zeros((len(robot.joints), HIDDEN + 1, HIDDEN + 1))
        self._round: int | None = None

    def observe(self, sample: Sample) -> Round | None:
        """Once in each period: the version that is to be in force, and from when."""
        if self._cutter.add(sample):
            self.estimates.at(sample.time)
            if not self.adapt:
                self._blocks.clear()
            elif (block := self._cutter.cut()) is not None and block.usable.any():
                self._blocks.append(block)
        previous, self._round = self._round, tick(sample.time, MODELS.period_s)
        if previous == self._round:
            return None
        ratio = self._train(sample.time)
        better = zip(self._version.joints, ratio < REQUIRED_RATIO, strict=True)
        improved = tuple(joint for joint, passed in better if passed)
        return Round(MODELS.effective(sample.time), self._version, improved, ratio)

    def _train(self, time: float) -> Array:
        version, actuators = self._version, self.estimates.at(time).actuators
        lessons = [(block, explain(block, self._model, actuators)) for block in self._blocks]
        # The newest blocks judge, and one between the two parts is dropped: the filters overlap.
        split = round(len(lessons) * (1 - HELD_OUT_SHARE))
        fitted, held_out = lessons[: max(split - 1, 0)], lessons[split:]
        enough = np.minimum(_motion_s(fitted), _motion_s(held_out)) >= MIN_MOTION_S
        if not enough.any():
            return np.full(len(version.joints), np.nan)
        self._blocks.clear()
        actor = from_policy(version.policy)
        change, information = self._fit(actor, fitted)
        candidate = to_policy(_changed(actor, change), version.joints)
        ratio = np.sqrt(
            _squares(candidate, held_out) / (_squares(version.policy, held_out) + 1e-12)
        )
        ratio = np.where(enough, ratio, np.nan)
        passed = ratio < REQUIRED_RATIO
        if passed.any():
            self._information[passed] = information[passed]
            self._version = replace(
                version,
                physics=replace(version.physics, actuators=actuators),
                policy=to_policy(_changed(actor, change * passed), version.joints),
                arm=self._arm,
                made_by="online trainer",
            )
        return ratio

    def _fit(self, actor: Actor, lessons: list[Lesson]) -> tuple[Array, Array]:
        """The change to the last layer, (HIDDEN + 1, n), and the information that backs it."""
        policy = self._version.policy
        features, slopes, targets = [], [], []
        for block, explanation in lessons:
            hidden = block.smooth(policy.features(explanation.observation))
            action = block.smooth(policy.residual(explanation.observation)) / actor.bound
            weight = block.usable * block.motion.step_s**0.5
            features.append(np.column_stack([hidden, np.ones(len(hidden))]))
            slopes.append(weight * (1 - np.square(action)))
            targets.append(weight * explanation.left_by(policy, block) / actor.bound)
        inputs, slope, target = map(np.concatenate, (features, slopes, targets))
        prior = PRIOR_S * np.mean(np.square(inputs)) * np.eye(HIDDEN + 1)
        change, information = np.zeros((HIDDEN + 1, target.shape[1])), RETAINED * self._information
        for joint in range(target.shape[1]):
            rows = inputs * slope[:, joint, None]
            information[joint] += rows.T @ rows
            change[:, joint] = np.linalg.solve(
                information[joint] + prior, rows.T @ target[:, joint]
            )
        return change, information


def _changed(actor: Actor, change: Array) -> Actor:
    weight, bias = actor.last_weight + change[:-1], actor.last_bias + change[-1]
    return replace(actor, last_weight=weight, last_bias=bias)


def _motion_s(lessons: list[Lesson]) -> Array:
    return np.sum([block.usable.sum(axis=0) * block.motion.step_s for block, _ in lessons], axis=0)


def _squares(policy: Policy, lessons: list[Lesson]) -> Array:
    left = [explanation.left_by(policy, block) * block.usable for block, explanation in lessons]
    return np.square(np.concatenate(left)).sum(axis=0)
