"""Online learning without ROS: the estimator, the trainer and promotion in one process."""

from armtrim.arrays import Array
from armtrim.distillation.trainer import Trainer, TrainingResult
from armtrim.estimation.blocks import Sample, Source
from armtrim.estimation.estimator import Estimator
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
