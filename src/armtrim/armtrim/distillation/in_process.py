"""Online learning without ROS: `OnlineLearning` for a live loop, and `adapt_to` for a log."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from armtrim.arrays import Array
from armtrim.distillation.trainer import Trainer, TrainingResult
from armtrim.estimation.blocks import Sample, Source
from armtrim.estimation.estimator import Estimator
from armtrim.estimation.wear import History
from armtrim.logs.log import Log
from armtrim.model.dynamics import Physics
from armtrim.model.version import DataSource, Version
from armtrim.registry.canary import CanaryMonitor
from armtrim.registry.memory_store import MemoryStore
from armtrim.registry.promotion import Promotion
from armtrim.robot.robot import Robot


class OnlineLearning:
    """The estimator, the trainer and promotion, wired together as their three nodes are.

    Promotion is automatic, and keeps its versions in memory. The arguments are those of `Trainer`.
    """

    def __init__(
        self,
        robot: Robot,
        version: Version,
        arm: DataSource,
        source: Source,
        cycle_s: float | None = None,
        servos: bool | None = None,
    ) -> None:
        self.estimator = Estimator(robot, version, source, cycle_s, servos)
        self.trainer = Trainer(robot, version, arm, source, cycle_s, servos)
        self.promotion = Promotion(robot, MemoryStore(version))

    @property
    def version(self) -> Version:
        """The version that was last put into force."""
        return self.promotion.running.version

    @property
    def canary(self) -> CanaryMonitor:
        """The monitor that compares tracking before and after a promotion."""
        return self.promotion.canary

    def observe(self, sample: Sample) -> tuple[tuple[float, Physics] | None, TrainingResult | None]:
        """Give a sample to both learners, and return what each of them reports."""
        estimate = self.estimator.observe(sample)
        if estimate is not None:
            effective_s, physics = estimate
            self.trainer.estimates.put(effective_s, physics)
        return estimate, self.trainer.observe(sample)

    def supervise(
        self, sample: Sample, target: Array, target_velocity: Array, result: TrainingResult | None
    ) -> float | None:
        """Roll back if tracking has become worse, or else promote the trainer's candidate.

        Returns:
            The time from which `version` is in force if it has changed, and otherwise None.
        """
        time = sample.time
        swap = self.promotion.observe(time, target, target_velocity, sample.position)
        if swap is None and result and result.candidate and self.promotion.ready(time):
            self.promotion.offer(time, result.candidate, result.evidence)
            swap = self.promotion.promote(time, result.reason, effective_s=result.effective_s)
        if swap is None:
            return None
        self._announce(swap.effective_s)
        return swap.effective_s

    def activate(self, effective_s: float, version: Version) -> None:
        """Put a version into force without a trial, as on a log, where nothing tracks by it."""
        self.promotion.running.offer(version, {})
        self.promotion.running.promote("without a trial")
        self._announce(effective_s)

    def _announce(self, effective_s: float) -> None:
        self.estimator.versions.put(effective_s, self.version)
        self.trainer.versions.put(effective_s, self.version)


@dataclass(frozen=True, eq=False)
class Adaptation:
    """What online learning found in a log.

    Attributes:
        outcome: The final candidate, judged against the version that it started from.
        estimator: The estimator as it was at the end of the log.
        history: The estimates over time.
        external: Each joint's external torque and collision threshold over time.
    """

    outcome: TrainingResult
    estimator: Estimator
    history: History
    external: History


def adapt_to(
    robot: Robot,
    version: Version,
    log: Log,
    source: Source,
    servos: bool,
    report: Callable[[float], None] = lambda _: None,
) -> Adaptation:
    """Run the estimator and the trainer over a log, as they would have run on the arm.

    `log.command` is a torque if that is the `source`, and a position with `servos`. Otherwise it is
    not used. `report` is called with the fraction of the log that is done.
    """
    arm: DataSource = "simulated" if log.simulated else "recorded"
    learning = OnlineLearning(robot, version, arm, source, log.step_s, servos)
    learning.trainer.baseline = version
    estimator = learning.estimator
    history = History()
    external = History()
    recorded_external = None
    last_passed = None
    for row, sample in enumerate(_samples(log)):
        estimate, result = learning.observe(sample)
        if estimate is not None:
            history.add(sample.time, estimator.summary)
            report(row / len(log.time))
        if result and result.candidate:
            learning.activate(result.effective_s, result.candidate)
            last_passed = result
        if estimator.contact.external is not recorded_external:
            recorded_external = estimator.contact.external
            external.add(sample.time, estimator.contact.summary)

    learning.trainer.estimates.at(np.inf)  # This puts the estimates that still wait into force.
    outcome = learning.trainer.train(per_joint=True)
    # A bump at the very end leaves nothing to judge by, but does not undo the motion before it.
    if not outcome.evidence and not estimator.lost and last_passed is not None:
        outcome = last_passed
    return Adaptation(outcome, estimator, history, external)


def _samples(log: Log) -> Iterator[Sample]:
    no_effort = np.full(len(log.joints), np.nan)
    for row, time in enumerate(log.time.tolist()):
        followed = log.followed is None or log.followed[row]
        yield Sample(
            time=time,
            position=log.position[row],
            effort=no_effort if log.effort is None else log.effort[row],
            command=log.command[row] if log.command is not None and followed else None,
            velocity=None if log.velocity is None else log.velocity[row],
        )
