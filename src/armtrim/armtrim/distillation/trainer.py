"""Proposes versions: the present estimates, and a last layer for what they leave unexplained."""

from collections import deque
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from armtrim.distillation.acceptance import (
    MAX_SUSPECT_SHARE,
    REQUIRED_RATIO,
    UNEXPLAINED,
    WORSE_RATIO,
    AcceptanceResult,
    HeldOut,
    TrainingBatch,
    judge,
    judge_servos,
    lessons_from,
    spared,
    wrong_scale,
)
from armtrim.distillation.last_layer import Distiller
from armtrim.estimation.blocks import Block, BlockCutter, ResidualModel, Sample, Source
from armtrim.estimation.parameters import lead_errors
from armtrim.estimation.priors import expected_residual, identified
from armtrim.estimation.wear import when_new
from armtrim.model.dynamics import Physics
from armtrim.model.policy import unit_of
from armtrim.model.version import ONLINE_LEARNING, DataSource, Version
from armtrim.robot.robot import Robot
from armtrim.timing import MODELS, Schedule, tick

KEPT_BLOCKS = 60  # half a minute of motion
HELD_OUT_SHARE, HELD_OUT_BLOCKS = 0.3, range(3, 11)


class _Memory(NamedTuple):
    block: Block
    physics: Physics  # in force at the time, and so made without it


@dataclass(frozen=True, eq=False)
class TrainingResult:
    effective_s: float
    candidate: Version | None  # None: declined
    reason: str  # empty if no round was due
    evidence: dict[str, float] = field(default_factory=dict)


class Trainer:
    """It adopts nothing by itself: `versions` says what is in force."""

    def __init__(
        self,
        robot: Robot,
        version: Version,
        arm: DataSource,
        source: Source = "command",
        cycle_s: float | None = None,
        servos: bool | None = None,
    ) -> None:
        """`arm` is the kind of arm that the samples come from. `servos` is as for `Estimator`."""
        self.adapt = True  # False: propose nothing
        self.every_s = MODELS.period_s  # the least time between rounds; 0: only on demand
        self.rival: Version | None = None  # to judge against, in place of the version in force
        self.estimates, self.versions = Schedule(version.physics), Schedule(version)
        self._robot, self._arm = robot, arm
        self._takes_positions = unit_of(robot) == "rad" if servos is None else servos
        self._explainer, self._cutter = (
            ResidualModel(robot, source),
            BlockCutter(robot, source, cycle_s),
        )
        self._memories: deque[_Memory] = deque(maxlen=KEPT_BLOCKS)
        self._distiller = Distiller(robot)
        self._round: int | None = None
        self._time, self._trained, self._news = 0.0, -np.inf, False

    def observe(self, sample: Sample) -> TrainingResult | None:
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
        effective_s, waited = MODELS.effective(sample.time), abs(self._round - self._trained)
        if not 0 < self.every_s <= waited * MODELS.period_s:
            return TrainingResult(effective_s, None, "")
        if not self._news:
            return TrainingResult(effective_s, None, "the arm has not moved since")
        self._trained = self._round
        return replace(self.train(), effective_s=effective_s)

    def train(self, sparing: bool = False) -> TrainingResult:
        """A round on demand. With `sparing`, a joint's terms change only if that joint gains."""
        self._news = False
        try:
            candidate, verdict = self._propose(sparing)
        except np.linalg.LinAlgError:
            candidate, verdict = (
                None,
                AcceptanceResult(False, "the fit failed on these samples", {}),
            )
        passed = candidate if verdict.passed else None
        return TrainingResult(self._time + MODELS.lag_s, passed, verdict.reason, verdict.evidence)

    def _propose(self, sparing: bool) -> tuple[Version, AcceptanceResult]:
        version, physics = self.versions.at(self._time), self.estimates.at(self._time)
        arm: DataSource = "simulated" if version.arm == "simulated" else self._arm
        new = when_new(self._robot, version)
        candidate = replace(
            version, physics=physics, arm=arm, made_by=ONLINE_LEARNING, when_new=new
        )
        # On a working arm the payload is its present state, and no merit of a version.
        active = self.rival or replace(
            version, physics=replace(version.physics, payload=physics.payload)
        )
        blocks = [memory.block for memory in self._memories]
        lessons = lessons_from(self._explainer, blocks, physics, version.policy)
        servos = self._by_lead(active, candidate, blocks)
        if servos and not lessons:
            return candidate, servos
        # Better servo terms are gain enough, if the torque is sound.
        required = WORSE_RATIO if servos and servos.passed else REQUIRED_RATIO
        candidate, verdict = self._by_torque(active, candidate, lessons, required, sparing)
        if servos and servos.passed and verdict.passed:
            reason = f"{servos.reason}, and {verdict.reason}"
            verdict = AcceptanceResult(True, reason, verdict.evidence | servos.evidence)
        elif servos and sparing:
            physics = replace(candidate.physics, servos=active.physics.servos)
            candidate = replace(candidate, physics=physics)
        return candidate, verdict

    def _by_lead(
        self, active: Version, candidate: Version, blocks: list[Block]
    ) -> AcceptanceResult | None:
        """None unless the servos' terms are being learned."""
        blocks = [block for block in blocks if np.isfinite(block.command).all()]
        if not (self._takes_positions and (count := _held_out(len(blocks)))):
            return None
        newest, errors = blocks[-count:], partial(lead_errors, self._robot)
        now = errors(blocks, candidate.physics, candidate.policy)
        then = errors(newest, self._before(newest[0]), candidate.policy)
        before, usual = errors(newest, active.physics, active.policy), np.median(now[:, 0], axis=0)
        return judge_servos(self._robot, before, np.maximum(then, now[-count:]), usual)

    def _by_torque(
        self,
        active: Version,
        candidate: Version,
        lessons: list[TrainingBatch],
        required: float,
        sparing: bool,
    ) -> tuple[Version, AcceptanceResult]:
        if not (count := _held_out(len(lessons))):
            cause = "there is too little motion with an effort or a command to judge by"
            return candidate, AcceptanceResult(False, cause, {})
        residual = expected_residual(self._robot, candidate.physics)
        clean = [lesson for lesson in lessons if lesson.is_clean(residual)]
        newest = [lesson.block for lesson in lessons[-count:] if lesson.is_clean(residual)]
        if len(newest) < (1 - MAX_SUSPECT_SHARE) * count:
            return candidate, AcceptanceResult(False, UNEXPLAINED, {})
        if cause := wrong_scale(self._robot, self._explainer, active, candidate.physics, clean):
            return candidate, AcceptanceResult(False, cause, {})
        # The newest estimates have seen the held-out motion, so the earlier ones must pass too.
        estimates = [self._before(newest[0]), candidate.physics]
        held_out = partial(HeldOut, self._explainer, newest)
        if sparing and identified(active.physics):
            estimates = spared(estimates, active, held_out)
        then, now = map(held_out, estimates)
        # One block between the two parts is dropped: their filters overlap.
        fitted = [lesson for lesson in lessons[: -count - 1] if lesson.is_clean(residual)]
        version = self.versions.at(self._time)
        policy = self._distiller.policy(version, candidate.physics, fitted, now)
        candidate = replace(candidate, physics=estimates[-1], policy=policy)
        before = held_out(active.physics).error(active.policy)
        after = np.maximum(then.error(policy), now.error(policy))
        return candidate, judge(self._robot, active, candidate, before, after, required)

    def _before(self, block: Block) -> Physics:
        return next(memory.physics for memory in self._memories if memory.block is block)


def _held_out(blocks: int) -> int:
    """How many of the newest to judge by; none if that would be too few."""
    count = min(round(HELD_OUT_SHARE * blocks), HELD_OUT_BLOCKS[-1])
    return count if count in HELD_OUT_BLOCKS else 0
