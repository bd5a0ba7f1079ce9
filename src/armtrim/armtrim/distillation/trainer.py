"""Proposes versions: the present estimates, and a policy for what they leave unexplained.

While armtrim drives the arm along a reference, the policy's basis layer is fitted to the tracking
error (`tracking.py`). If armtrim only watches, there is no tracking of its own to go by, and the
network's last layer is fitted to the reported effort instead (`last_layer.py`).
"""

from collections import deque
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from armtrim.arrays import Array
from armtrim.distillation.acceptance import (
    MAX_SUSPECT_FRACTION,
    REQUIRED_RATIO,
    UNEXPLAINED,
    WORSE_RATIO,
    AcceptanceResult,
    HeldOut,
    improved_joints,
    judge_servos,
    judge_torque,
    with_old_terms,
)
from armtrim.distillation.batches import TrainingBatch, make_batches
from armtrim.distillation.effort_scale import find_wrong_scale
from armtrim.distillation.last_layer import LastLayerFitter
from armtrim.distillation.tracking import TrackingLearner
from armtrim.estimation.blocks import Block, BlockCutter, Sample, Source
from armtrim.estimation.collision import MODEL_ERROR_FACTOR
from armtrim.estimation.lead_error import LeadModel
from armtrim.estimation.model_error import ErrorModel
from armtrim.estimation.priors import expected_error, identified
from armtrim.estimation.stated_load import has_one_load
from armtrim.estimation.wear import when_new
from armtrim.model.dynamics import Physics
from armtrim.model.payload import StatedLoad
from armtrim.model.policy import unit_of
from armtrim.model.version import ONLINE_LEARNING, DataSource, Version
from armtrim.registry.gate import judge_version
from armtrim.robot.robot import Robot
from armtrim.timing import MODELS, Schedule, tick

KEPT_BLOCKS = 60  # half a minute of motion
HELD_OUT_FRACTION = 0.3
MIN_HELD_OUT_BLOCKS = 3
MAX_HELD_OUT_BLOCKS = 10


class BufferedBlock(NamedTuple):
    """A block, with the estimates that were in force at the time and so have not seen it.

    They include the `load` that was stated then.
    """

    block: Block
    estimates: Physics
    load: Array


@dataclass(frozen=True, eq=False)
class TrainingResult:
    """The outcome of one period of the trainer.

    Attributes:
        effective_s: When the candidate would take effect.
        candidate: The version that passed, or None.
        reason: Why it passed or was declined. It is empty if no round was due.
        evidence: The held-out scores, if there was enough clean motion to judge by.
    """

    effective_s: float
    candidate: Version | None
    reason: str
    evidence: dict[str, float] = field(default_factory=dict)


class Trainer:
    """Keeps the latest motion, and in each round tries to make a better version from it.

    It puts nothing into force by itself. The caller says what is in force, through `versions`.

    Args:
        robot: The arm.
        version: The version that is in force at first.
        arm: The kind of arm that the samples come from.
        source: The signal that stands for the torque.
        cycle_s: The time between samples, if it is not the profile's.
        servos: Whether the commands are positions, if the profile does not say.

    Attributes:
        adapt: If False, it keeps no motion and proposes nothing.
        every_s: The least time between rounds. Zero leaves only `train`.
        baseline: A version to judge against, in place of the one in force.
        estimates: The estimator's output over time. The caller adds to it.
        stated: The load that a program has stated. The caller adds to it.
        versions: The version that is in force at each time. The caller adds to it.
        buffer: The latest blocks in which the arm moved.
    """

    def __init__(
        self,
        robot: Robot,
        version: Version,
        arm: DataSource,
        source: Source = "command",
        cycle_s: float | None = None,
        servos: bool | None = None,
    ) -> None:
        self.adapt = True
        self.every_s = MODELS.period_s
        self.baseline: Version | None = None
        self.estimates = Schedule(version.physics)
        self.stated = StatedLoad()
        self.versions = Schedule(version)
        self.buffer: deque[BufferedBlock] = deque(maxlen=KEPT_BLOCKS)
        self._robot = robot
        self._arm = arm
        self._source = source
        self._takes_positions = unit_of(robot) == "rad" if servos is None else servos
        self._model = ErrorModel(robot, source)
        self._cutter = BlockCutter(robot, source, cycle_s)
        self._fitter = LastLayerFitter(robot)
        self._tracking: TrackingLearner | None = None  # once a sample has had a reference
        self._knows_commands = robot.profile.command is not None and (
            source == "command" if unit_of(robot) == "N m" else servos is not False
        )
        self._time = 0.0
        self._period: int | None = None
        self._trained_period: int | None = None
        self._has_new_motion = False

    def observe(self, sample: Sample) -> TrainingResult | None:
        """Take a sample. Once in each period, return a result, even if no round was due."""
        self._time = sample.time
        if self._cutter.add(sample):
            self._buffer_block()
        if self.adapt and sample.target is not None and sample.command is not None:
            self._track(sample)
        period = tick(sample.time, MODELS.period_s)
        if period == self._period:
            return None
        self._period = period
        effective_s = MODELS.effective(sample.time)
        if not self._is_due(period):
            return TrainingResult(effective_s, None, "")
        if not self._has_new_motion:
            return TrainingResult(effective_s, None, "the arm has not moved since")
        self._trained_period = period
        return replace(self.train(), effective_s=effective_s)

    def train(self, per_joint: bool = False) -> TrainingResult:
        """Run a round now. With `per_joint`, a joint's terms change only if that joint gains."""
        self._has_new_motion = False
        effective_s = self._time + MODELS.lag_s
        try:
            candidate, result = self._propose(per_joint)
        except np.linalg.LinAlgError:
            return TrainingResult(effective_s, None, "the fit failed on these samples")
        passed = candidate if result.passed else None
        return TrainingResult(effective_s, passed, result.reason, result.evidence)

    def _buffer_block(self) -> None:
        estimates = self._loaded_estimates()
        if not self.adapt:
            self.buffer.clear()
            return
        block = self._cutter.cut(estimates.actuators)
        if block is not None and block.weight_s.any():
            is_steady = has_one_load(self.stated, block)
            if is_steady:
                self.buffer.append(BufferedBlock(block, estimates, self.stated.at(self._time).load))
                self._has_new_motion = True
            if self._tracking is not None and not (is_steady and self._is_clean(block, estimates)):
                self._tracking.memory.distrust(block.start_s, self._time)

    def _loaded_estimates(self) -> Physics:
        return self.stated.added_to(self.estimates.at(self._time), self._time)

    def _is_clean(self, block: Block, estimates: Physics) -> bool:
        """Return False if the block has a torque, and that shows a contact or a bad sensor."""
        policy = self.versions.at(self._time).policy
        usual_error = expected_error(self._robot, estimates)
        batches = make_batches(self._model, [block], estimates, policy)
        return all(batch.is_clean(usual_error, MODEL_ERROR_FACTOR) for batch in batches)

    def _track(self, sample: Sample) -> None:
        if self._tracking is None and self._knows_commands:
            self._tracking = TrackingLearner(self._robot, self.versions.at(sample.time))
        if self._tracking is not None:
            self._tracking.memory.add(sample, self._loaded_estimates())

    def _is_due(self, period: int) -> bool:
        if not self.every_s > 0:
            return False
        if self._trained_period is None:
            return True
        # The absolute value allows for a clock that was reset.
        return abs(period - self._trained_period) * MODELS.period_s >= self.every_s

    def _propose(self, per_joint: bool) -> tuple[Version, AcceptanceResult]:
        """Build a candidate, which passes if its estimates or its policy are a clear gain."""
        in_force = self.versions.at(self._time)
        candidate, result = self._propose_estimates(per_joint)
        if self.stated.at(self._time).load.any():  # a version does not keep the part
            payload = self.estimates.at(self._time).payload
            candidate = replace(candidate, physics=replace(candidate.physics, payload=payload))
        held_out = []
        if self._tracking is not None and not result.suspect:
            proposal = self._tracking.propose(in_force)
            if proposal.result.passed:
                assert proposal.errors is not None
                held_out.append(proposal.errors)
                candidate = replace(candidate, policy=proposal.policy)
                if not (result.passed or _is_no_worse(result)):
                    candidate = replace(candidate, physics=in_force.physics)
            result = _either(result, proposal.result)
        if not result.passed:
            return candidate, result
        gate = judge_version(self._robot, candidate.physics, in_force.physics, held_out)
        return candidate, replace(result, passed=gate.passed, reason=gate.reason or result.reason)

    def _propose_estimates(self, per_joint: bool) -> tuple[Version, AcceptanceResult]:
        """Build a candidate from the estimates, and judge it by the servos' lead and by torque."""
        version = self.versions.at(self._time)
        estimates = self._loaded_estimates()
        candidate = replace(
            version,
            physics=estimates,
            arm="simulated" if version.arm == "simulated" else self._arm,
            made_by=ONLINE_LEARNING,
            when_new=when_new(self._robot, version),
        )
        active = self.baseline
        if active is None:
            # On a working arm the payload is its present state, and no merit of a version.
            active = replace(version, physics=replace(version.physics, payload=estimates.payload))
        load = self.stated.at(self._time).load
        blocks = [entry.block for entry in self.buffer if np.array_equal(entry.load, load)]
        batches = make_batches(self._model, blocks, estimates, version.policy)

        by_lead = self._judge_lead(active, candidate, blocks)
        if by_lead is None:
            return self._fit_torque(active, candidate, batches, REQUIRED_RATIO, per_joint)
        if not batches:
            return candidate, by_lead
        # Better servo terms are gain enough, as long as the torque does not get much worse.
        required_ratio = WORSE_RATIO if by_lead.passed else REQUIRED_RATIO
        candidate, by_torque = self._fit_torque(
            active, candidate, batches, required_ratio, per_joint
        )
        if by_lead.passed and by_torque.passed:
            reason = f"{by_lead.reason}, and {by_torque.reason}"
            return candidate, AcceptanceResult(True, reason, by_torque.evidence | by_lead.evidence)
        if per_joint:
            physics = replace(candidate.physics, servos=active.physics.servos)
            candidate = replace(candidate, physics=physics)
        return candidate, replace(by_torque, suspect=by_torque.suspect or by_lead.suspect)

    def _judge_lead(
        self, active: Version, candidate: Version, blocks: list[Block]
    ) -> AcceptanceResult | None:
        """Judge the servos' terms, or return None if they are not being learned."""
        blocks = [block for block in blocks if np.isfinite(block.command).all()]
        count = _held_out_count(len(blocks))
        if not self._takes_positions or count == 0:
            return None
        robot = self._robot
        held_out = blocks[-count:]
        earlier_estimates = self._estimates_before(held_out[0])
        before = LeadModel(robot, active.physics, active.policy).rms_errors(held_out)
        latest = LeadModel(robot, candidate.physics, candidate.policy).rms_errors(blocks)
        earlier = LeadModel(robot, earlier_estimates, candidate.policy).rms_errors(held_out)
        after = np.maximum(earlier, latest[-count:])
        return judge_servos(robot, before, after, usual=np.median(latest[:, 0], axis=0))

    def _fit_torque(
        self,
        active: Version,
        candidate: Version,
        batches: list[TrainingBatch],
        required_ratio: float,
        per_joint: bool,
    ) -> tuple[Version, AcceptanceResult]:
        """Judge the candidate by its held-out torque error. With no tracking, refit its policy."""
        count = _held_out_count(len(batches))
        if count == 0:
            cause = "there is too little motion with an effort or a command to judge by"
            return candidate, AcceptanceResult(False, cause)
        usual_error = expected_error(self._robot, candidate.physics)
        clean = [batch for batch in batches if batch.is_clean(usual_error)]
        held_out = [batch.block for batch in batches[-count:] if batch in clean]
        # One block between the two parts is dropped, because their filters overlap.
        training = [batch for batch in batches[: -count - 1] if batch in clean]
        if len(held_out) < (1 - MAX_SUSPECT_FRACTION) * count:
            return candidate, AcceptanceResult(False, UNEXPLAINED, suspect=True)
        wrong_scale = find_wrong_scale(self._robot, self._model, active, candidate.physics, clean)
        if wrong_scale:
            # A command has no sensor that could be wrong. There, only the estimates are in doubt.
            return candidate, AcceptanceResult(False, wrong_scale, suspect=self._source == "effort")

        # The latest estimates have seen the held-out motion, so the earlier ones must pass too.
        earlier = self._estimates_before(held_out[0])
        latest = candidate.physics
        if per_joint and identified(active.physics):
            not_improved = ~improved_joints(self._model, held_out, active, earlier)
            earlier = with_old_terms(earlier, active.physics.actuators, not_improved)
            latest = with_old_terms(latest, active.physics.actuators, not_improved)
        with_earlier = HeldOut(self._model, held_out, earlier)
        with_latest = HeldOut(self._model, held_out, latest)

        in_force = self.versions.at(self._time)
        policy = in_force.policy
        if self._tracking is None:
            policy = self._fitter.propose(in_force, candidate.physics, training, with_latest)
        before = HeldOut(self._model, held_out, active.physics).error(active.policy)
        after = np.maximum(with_earlier.error(policy), with_latest.error(policy))
        result = judge_torque(self._robot, active.physics, latest, before, after, required_ratio)
        return replace(candidate, physics=latest, policy=policy), result

    def _estimates_before(self, block: Block) -> Physics:
        return next(entry.estimates for entry in self.buffer if entry.block is block)


def _either(estimates: AcceptanceResult, policy: AcceptanceResult) -> AcceptanceResult:
    """Return a result that passes if either does, with the reasons of those that decide it."""
    passed = estimates.passed or policy.passed
    reasons = [result.reason for result in (estimates, policy) if result.passed == passed]
    return AcceptanceResult(passed, ", and ".join(reasons), estimates.evidence | policy.evidence)


def _is_no_worse(estimates: AcceptanceResult) -> bool:
    """Return whether estimates that did not pass were judged, and match the active version's."""
    names = ("held_out_ratio", "held_out_lead_ratio")
    ratios = [estimates.evidence[name] for name in names if name in estimates.evidence]
    return bool(ratios) and max(ratios) <= 1


def _held_out_count(blocks: int) -> int:
    """Return how many of the newest blocks to judge by, or zero if that would be too few."""
    count = min(round(HELD_OUT_FRACTION * blocks), MAX_HELD_OUT_BLOCKS)
    return count if count >= MIN_HELD_OUT_BLOCKS else 0
