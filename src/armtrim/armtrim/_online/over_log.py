"""Runs the estimator and the trainer over a recording, as they would have run on the arm."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from armtrim._logs.log import Log
from armtrim._model.version import Arm, Version
from armtrim._online.blocks import Sample, Source
from armtrim._online.estimator import Estimator
from armtrim._online.history import History
from armtrim._online.learning import Learning
from armtrim._online.trainer import Round
from armtrim._robot.robot import Robot


@dataclass(frozen=True, eq=False)
class Adaptation:
    outcome: Round  # judged against the version that it started from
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
    arm: Arm = "simulated" if log.simulated else "recorded"
    learning = Learning(robot, version, arm, source, log.step_s, servos)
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
