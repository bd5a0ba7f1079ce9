"""The estimator and the trainer wired together in one process, with promotion in memory."""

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
from armtrim.robot.robot import Robot
from armtrim.timing import ESTIMATES


class OnlineLearning:
    def __init__(
        self,
        robot: Robot,
        version: Version,
        arm: DataSource,
        source: Source,
        cycle_s: float | None = None,
        servos: bool | None = None,
    ) -> None:
        self.version, self._earlier = version, version
        self.estimator = Estimator(robot, version, source, cycle_s, servos)
        self.trainer = Trainer(robot, version, arm, source, cycle_s, servos)
        self.canary = CanaryMonitor(robot)

    def observe(self, sample: Sample) -> tuple[tuple[float, Physics] | None, TrainingResult | None]:
        if estimate := self.estimator.observe(sample):
            self.trainer.estimates.put(*estimate)
        return estimate, self.trainer.observe(sample)

    def activate(self, effective_s: float, version: Version) -> None:
        self._earlier, self.version = self.version, version
        self.estimator.versions.put(effective_s, version)
        self.trainer.versions.put(effective_s, version)

    def supervise(
        self, sample: Sample, target: Array, target_velocity: Array, result: TrainingResult | None
    ) -> float | None:
        """On a live arm: promote or roll back. Returns from when `version` counts, if it is new."""
        time, probation = sample.time, self.canary
        if probation.observe(time, target, target_velocity, sample.position):
            effective_s, version = ESTIMATES.effective(time + ESTIMATES.period_s), self._earlier
            probation.rolled_back(effective_s)
        elif result and result.candidate and probation.ready(time):
            effective_s, version = result.effective_s, result.candidate
            probation.swapped(effective_s)
        else:
            return None
        self.activate(effective_s, version)
        return effective_s


# MERGED: Runs the estimator and the trainer over a recording, as they would have run on the arm.


@dataclass(frozen=True, eq=False)
class Adaptation:
    outcome: TrainingResult  # judged against the version that it started from
    estimator: Estimator
    history: History
    external: History  # each joint's external torque and threshold


def adapt_to(
    robot: Robot,
    version: Version,
    log: Log,
    source: Source,
    servos: bool,
    report: Callable[[float], None] = lambda _: None,
) -> Adaptation:
    """`log.command` is a torque if that is the `source`, positions with `servos`, else unused."""
    arm: DataSource = "simulated" if log.simulated else "recorded"
    learning = OnlineLearning(robot, version, arm, source, log.step_s, servos)
    estimator, history, external = learning.estimator, History(), History()
    learning.trainer.rival, shown, passed = version, None, None
    for row, sample in enumerate(_samples(log)):
        estimate, result = learning.observe(sample)
        if estimate:
            history.add(sample.time, estimator.summary)
            report(row / len(log.time))
        if result and result.candidate:
            learning.activate(result.effective_s, result.candidate)
            passed = result
        if estimator.contact.external is not shown:
            shown = estimator.contact.external
            external.add(sample.time, estimator.contact.summary)
    learning.trainer.estimates.at(np.inf)  # nothing is left to wait for
    last = learning.trainer.train(sparing=True)
    # A bump at the very end leaves no verdict, and does not undo the clean motion before it.
    outcome = last if last.evidence or estimator.lost or passed is None else passed
    return Adaptation(outcome, estimator, history, external)


def _samples(log: Log) -> Iterator[Sample]:
    absent = np.full(len(log.joints), np.nan)
    for row, time in enumerate(log.time.tolist()):
        followed = log.command is not None and (log.followed is None or log.followed[row])
        yield Sample(
            time,
            log.position[row],
            absent if log.effort is None else log.effort[row],
            log.command[row] if log.command is not None and followed else None,
            None if log.velocity is None else log.velocity[row],
        )
