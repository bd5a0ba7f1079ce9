"""The joint setpoints that carry the tool along a Cartesian motion."""

import numpy as np

from armtrim.arrays import Array
from armtrim.control.setpoints import Setpoint
from armtrim.force.tool import Pose, Tool, damped_inverse, length
from armtrim.model.dynamics import Physics, TorqueModel
from armtrim.model.friction import Presliding
from armtrim.robot.robot import Robot
from armtrim.signals import Motion

CATCH_UP_PER_S = 10.0
MAX_LAG_M = 0.005
JOINT_SPEED_FRACTION = 0.3  # of each joint's velocity limit
LIMIT_MARGIN_RAD = 0.02


class JointReference:
    """Integrates differential inverse kinematics, and adds the model's torque.

        joint velocity = J^+ (twist + CATCH_UP_PER_S * pose error)

    The attributes exist from `begin` on.

    Attributes:
        setpoint: The present setpoint.
        pose: The TCP's pose at that setpoint.
        jacobian: The TCP's Jacobian there, (6, n).
        inverse_jacobian: J^+ as the last `advance` used it, (n, 6).
        torque_bias: What the first setpoint's torque had beyond the model's, (n,). It stays on.
        problem: Why the joints cannot follow, or an empty string.
    """

    def __init__(self, robot: Robot, physics: Physics, tool: Tool) -> None:
        self._robot = robot
        self._tool = tool
        self._actuators = physics.actuators
        self._model = TorqueModel(robot, physics.loaded(robot))
        self._presliding = Presliding()
        self._ahead_s = physics.actuators.delay_s + robot.drive.period_s / 2
        # The model needs two samples, for the rate of the load.
        self._sample_offsets_s = np.array([0.0, robot.drive.period_s])
        self._time = 0.0

    def begin(self, setpoint: Setpoint) -> None:
        """Go on from a setpoint at rest, without a step in its torque."""
        self.problem = ""
        self.setpoint = setpoint
        modelled = self._model_torque(setpoint.position, setpoint.velocity, setpoint.acceleration)
        self.torque_bias = setpoint.torque - modelled
        self.pose, self.jacobian = self._tool.at(setpoint.position)

    def advance(
        self, wanted: Pose, twist: Array, planned_acceleration: Array, elapsed_s: float
    ) -> None:
        """Move the setpoint on by one cycle.

        Args:
            wanted: Where the TCP should have been before this cycle.
            twist: How it should move in this cycle, (6,).
            planned_acceleration: The acceleration toward the target pose, (6,). That of yielding
                is not fed forward: it would turn the wrench straight into torque, which a stiff
                surface and the drives' delay make unstable.
            elapsed_s: The time since the last cycle.
        """
        pose_error = self.pose.step_to(wanted)
        self.inverse_jacobian = damped_inverse(self.jacobian, self._tool.metric)
        velocity = self.inverse_jacobian @ (twist + CATCH_UP_PER_S * pose_error)
        speed_fraction = (np.abs(velocity) / self._robot.limits.velocity).max()
        velocity /= max(speed_fraction / JOINT_SPEED_FRACTION, 1.0)
        acceleration = self.inverse_jacobian @ planned_acceleration
        position = self.setpoint.position + velocity * elapsed_s
        self._time += elapsed_s
        self._set(position, velocity, acceleration)
        self.pose, self.jacobian = self._tool.at(position)
        self._check(pose_error)

    def rest_at(self, position: Array) -> None:
        """Make the setpoint stand still at `position`."""
        still = np.zeros_like(position)
        self._set(position, still, still)

    def _set(self, position: Array, velocity: Array, acceleration: Array) -> None:
        torque = self._model_torque(position, velocity, acceleration) + self.torque_bias
        self.setpoint = Setpoint(position, velocity, acceleration, torque)

    def _check(self, pose_error: Array) -> None:
        """Set `problem` if a joint is running into its limit, or the TCP has fallen behind."""
        limits = self._robot.limits
        position = self.setpoint.position
        velocity = self.setpoint.velocity
        room = np.where(velocity > 0, limits.upper - position, position - limits.lower)
        at_limit = (room < LIMIT_MARGIN_RAD) & (np.abs(velocity) > 1e-3)
        if at_limit.any():
            self.problem = f"{self._robot.joints[at_limit.argmax()]} has reached its limit"
        elif length(self._tool.metric * pose_error) > MAX_LAG_M:
            self.problem = "the tool cannot go that way: it is out of reach, or near a singularity"

    def _model_torque(self, position: Array, velocity: Array, acceleration: Array) -> Array:
        """Return the model's torque for where this state will be one delay from now."""
        ahead_s = self._ahead_s + self._sample_offsets_s[:, None]
        motion = Motion(
            self._time + self._sample_offsets_s,
            position + velocity * ahead_s,
            velocity + acceleration * ahead_s,
            np.array([acceleration, acceleration]),
        )
        slip = None
        if self._actuators.refinements is not None:
            slip = self._presliding.along(self._actuators.motors(motion))
        return self._model.torque(motion, self._actuators, slip)[0]
