"""The estimator's physics, for the torques that the controller computes by itself."""

import numpy as np

from armtrim._arrays import Array, frozen
from armtrim._control.feedforward import Schedule
from armtrim._control.paths import Path, PositionPath, path_for
from armtrim._model.physics import Physics, TorqueModel
from armtrim._robot.robot import Robot


class Estimated:
    """Once the feedforward carries a payload the integral no longer does, so a stop must too."""

    def __init__(self, robot: Robot, physics: Physics) -> None:
        self.estimates = Schedule(physics)  # as commanded
        self.physics, self.model = physics, TorqueModel(robot, physics.loaded(robot))
        self.surplus: Array = frozen(0.0)  # what holds the arm, beyond the first physics
        self._robot, self._first = robot, (self.model, path_for(robot, physics))

    def renew(self, time: float, path: Path, position: Array) -> None:
        """Once in each window."""
        if (physics := self.estimates.at(time)) is not self.physics:
            self.physics = physics
            self.model = TorqueModel(self._robot, physics.loaded(self._robot))
            if isinstance(path, PositionPath) and physics.servos:
                path.fade_to(physics.servos)
        if self.model is not self._first[0]:
            still = np.array([position, 0 * position])
            now, first = (
                way.baseline(still, model.holding(position))
                for model, way in ((self.model, path), self._first)
            )
            self.surplus = now - first
