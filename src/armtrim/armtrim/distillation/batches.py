"""The trainer's unit of data: one block of motion, with the error that a model leaves in it."""

from collections.abc import Iterable
from dataclasses import dataclass

from armtrim.arrays import Array
from armtrim.estimation.blocks import Block
from armtrim.estimation.kalman import MAX_MISFIT, Measurement
from armtrim.estimation.model_error import ErrorModel, Prediction
from armtrim.model.dynamics import Physics
from armtrim.model.policy import Policy


@dataclass(frozen=True, eq=False)
class TrainingBatch:
    """What the physical model predicts for a block, and the error that it and a policy leave."""

    prediction: Prediction
    measurement: Measurement

    @property
    def block(self) -> Block:
        """The measured signals."""
        return self.prediction.block

    def is_clean(self, usual_error: Array, misfit: float = MAX_MISFIT) -> bool:
        """Return False if a sensor is stuck, or the error is over `misfit` times the usual."""
        explained = self.measurement.rms_error <= misfit * usual_error
        return bool(explained.all() and not self.block.sensor_stuck.any())


def make_batches(
    model: ErrorModel, blocks: Iterable[Block], physics: Physics, policy: Policy
) -> list[TrainingBatch]:
    """Return a batch for each block that has a torque."""
    batches = []
    for block in blocks:
        prediction = model.predict(block, physics)
        if prediction is not None:
            batches.append(TrainingBatch(prediction, model.measure(prediction, policy)))
    return batches


def pooled(batches: list[TrainingBatch]) -> Measurement:
    """Return the rows of all the batches as one measurement."""
    return Measurement.joined([batch.measurement for batch in batches])
