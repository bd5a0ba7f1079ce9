"""The joint reference that carries the tool along a Cartesian motion, and the torque for it."""

import numpy as np

from armtrim._arrays import Array
from armtrim._control.braking import POSITION, TORQUE
from armtrim._force.tool import Pose, Tool, damped_inverse, length
from armtrim._model.physics import Physics, TorqueModel
from armtrim._model.presliding import Presliding
from armtrim._motion import Motion
from armtrim._robot.robot import Robot, drive_of

CATCH_UP_PER_S = 10.0
MAX_LAG_M = 0.005
JOINT_SPEED_SHARE = 0.3
LIMIT_MARGIN_RAD = 0.02


class Follower:
    def __init__(self, robot: Robot, physics: Physics, tool: Tool) -> None:
        self._robot, self._tool, self._actuators = robot, tool, physics.actuators
        self._model, self._presliding = TorqueModel(robot, physics.loaded(robot)), Presliding()
        self._ahead_s = physics.actuators.delay_s + drive_of(robot).period_s / 2
        self._steps = np.array([0.0, drive_of(robot).period_s])
        self._time = 0.0

    def begin(self, setpoint: Array) -> None:
        """Go on from a resting setpoint, keeping whatever its torque has beyond our model."""
        self.problem, self.setpoint = "", setpoint.copy()
        self.bias = setpoint[TORQUE] - self._torque(*setpoint[:TORQUE])
        self.pose, self.jacobian = self._tool.at(setpoint[POSITION])

    def advance(self, wanted: Pose, twist: Array, planned: Array, elapsed_s: float) -> None:
        """Only the `planned` acceleration is fed forward. That of yielding would turn the wrench
        straight into torque, which a stiff surface and the drives' delay make unstable."""
        limits, before = self._robot._limits, self.setpoint
        metric = self._tool.metric
        gap, inverse = self.pose.step_to(wanted), damped_inverse(self.jacobian, metric)
        self.inverse = inverse
        velocity, acceleration = inverse @ (twist + CATCH_UP_PER_S * gap), inverse @ planned
        velocity /= max((np.abs(velocity) / limits.velocity).max() / JOINT_SPEED_SHARE, 1.0)
        position = before[POSITION] + velocity * elapsed_s
        self._time += elapsed_s
        torque = self._torque(position, velocity, acceleration) + self.bias
        self.setpoint = np.array([position, velocity, acceleration, torque])
        self.pose, self.jacobian = self._tool.at(position)
        room = np.where(velocity > 0, limits.upper - position, position - limits.lower)
        if (cornered := (room < LIMIT_MARGIN_RAD) & (np.abs(velocity) > 1e-3)).any():
            self.problem = f"{self._robot.joints[cornered.argmax()]} has reached its limit"
        elif length(metric * gap) > MAX_LAG_M:
            self.problem = "the tool cannot go that way: it is out of reach, or near a singularity"

    def rest(self, position: Array) -> None:
        still = np.zeros_like(position)
        torque = self._torque(position, still, still) + self.bias
        self.setpoint = np.array([position, still, still, torque])

    def _torque(self, position: Array, velocity: Array, acceleration: Array) -> Array:
        """One delay ahead. The model wants two samples, for the rate of the load."""
        ahead = self._ahead_s + self._steps[:, None]
        rows = (position + velocity * ahead, velocity + acceleration * ahead)
        motion = Motion(self._time + self._steps, *rows, np.array([acceleration, acceleration]))
        refined = self._actuators.refinements is not None
        slip = self._presliding.along(self._actuators.motors(motion)) if refined else None
        return self._model.torque(motion, self._actuators, slip)[0]
