"""Runs online learning over a recorded log of any length."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from armtrim.distillation.in_process import OnlineLearning
from armtrim.distillation.trainer import TrainingResult
from armtrim.estimation.blocks import Sample, Source
from armtrim.estimation.estimator import Estimator
from armtrim.estimation.wear import History
from armtrim.logs.log import Log
from armtrim.model.version import DataSource, Version
from armtrim.robot.robot import Robot

# On a long log the trainer's rounds thin out, until this fraction of the time so far lies between
# two of them. Only the last version is kept, and a round costs far more than the estimator does.
ROUND_SPACING = 0.05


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
    robot: Robot, version: Version, pieces: Iterable[Log], source: Source, servos: bool
) -> Adaptation:
    """Run the estimator and the trainer over a log, as they would have run on the arm.

    The log comes in consecutive pieces, of which only one is held at a time. Its command is a
    torque if that is the `source`, and a position with `servos`. Otherwise it is not used.
    """
    pieces = iter(pieces)
    first = next(pieces)
    arm: DataSource = "simulated" if first.simulated else "recorded"
    learning = OnlineLearning(robot, version, arm, source, first.step_s, servos)
    start_s = float(first.time[0])
    samples = itertools.chain.from_iterable(map(_samples, itertools.chain(iter([first]), pieces)))
    del first
    trainer = learning.trainer
    trainer.baseline = version
    estimator = learning.estimator
    history = History()
    external = History()
    recorded_external = None
    last_passed = None
    for sample in samples:
        estimate, result = learning.observe(sample)
        if estimate is not None:
            history.add(sample.time, estimator.summary)
            trainer.every_s = max(trainer.every_s, ROUND_SPACING * (sample.time - start_s))
        if result and result.candidate:
            learning.activate(result.effective_s, result.candidate)
            last_passed = result
        if estimator.contact.external is not recorded_external:
            recorded_external = estimator.contact.external
            external.add(sample.time, estimator.contact.summary)

    trainer.estimates.at(np.inf)  # This puts the estimates that still wait into force.
    outcome = trainer.train(per_joint=True)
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
