"""The estimator and the trainer wired together in one process, with promotion in memory."""

from armtrim._arrays import Array
from armtrim._control.timing import ESTIMATES
from armtrim._model.physics import Physics
from armtrim._model.version import Arm, Version
from armtrim._online.blocks import Sample, Source
from armtrim._online.estimator import Estimator
from armtrim._online.probation import Probation
from armtrim._online.trainer import Round, Trainer
from armtrim._robot.robot import Robot


class Learning:
    def __init__(
        self,
        robot: Robot,
        version: Version,
        arm: Arm,
        source: Source,
        cycle_s: float | None = None,
        servos: bool | None = None,
    ) -> None:
        self.version, self._earlier = version, version
        self.estimator = Estimator(robot, version, source, cycle_s, servos)
        self.trainer = Trainer(robot, version, arm, source, cycle_s, servos)
        self._probation = Probation(robot)

    def observe(self, sample: Sample) -> tuple[tuple[float, Physics] | None, Round | None]:
        if estimate := self.estimator.observe(sample):
            self.trainer.estimates.put(*estimate)
        return estimate, self.trainer.observe(sample)

    def activate(self, effective_s: float, version: Version) -> None:
        self._earlier, self.version = self.version, version
        self.estimator.versions.put(effective_s, version)
        self.trainer.versions.put(effective_s, version)

    def supervise(
        self, sample: Sample, target: Array, target_velocity: Array, result: Round | None
    ) -> float | None:
        """On a live arm: promote or roll back. Returns from when `version` counts, if it is new."""
        time, probation = sample.time, self._probation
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
