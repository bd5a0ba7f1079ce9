"""The part of a position command's lead over its joint that a model does not explain.

On an arm that takes positions, it plays the part that `model_error.py` plays for torque.
"""

from dataclasses import dataclass

import numpy as np

from armtrim.arrays import Array
from armtrim.control.flexible_joints import SpringLead
from armtrim.estimation.blocks import Block
from armtrim.model.dynamics import Physics, TorqueModel, torque_scale
from armtrim.model.policy import Policy, observe
from armtrim.model.servo import Servos, servo_basis
from armtrim.robot.robot import Robot
from armtrim.signals import Motion, differentiate, low_pass

SMOOTHING_S = 0.03  # Servo encoders are coarse.
MOVING_RAD_S = 0.05


@dataclass(frozen=True, eq=False)
class LeadPrediction:
    """What a model predicts for the lead in one block, and by how much it misses.

    Attributes:
        motion: The block's motion, smoothed further.
        basis: (T, n, SERVO_TERMS), the derivative of the lead by each servo term.
        error: (T, n), the measured lead less the model's, in radians.
        weight_s: (rows, n), the time of usable motion that each of the block's rows stands for.
    """

    motion: Motion
    basis: Array
    error: Array
    weight_s: Array


class LeadModel:
    """Predicts how far the command leads the joint, from one set of physics and one policy."""

    def __init__(self, robot: Robot, physics: Physics, policy: Policy) -> None:
        self._robot = robot
        self._physics = physics
        self._policy = policy
        self._torque_model = TorqueModel(robot, physics.loaded(robot))
        self._servos = physics.servos or Servos.nominal(robot)
        self._springs = SpringLead(robot, physics)

    def predict(self, block: Block) -> LeadPrediction:
        """Evaluate the model on a block whose commands are positions."""
        motion = differentiate(block.motion.time, block.motion.position, SMOOTHING_S, None)
        torque = self._torque_model.torque(motion, self._physics.actuators)
        scale = torque_scale(self._robot)
        basis = servo_basis(motion.velocity, motion.acceleration, torque, scale, self._servos.shape)
        lead = self._robot.limits.difference(block.command, block.motion.position)
        if self._policy.purpose.unit == "rad":
            lead = lead - self._policy.residual(observe(motion, torque, self._physics.payload[0]))
        lead = low_pass(lead, block.motion.step_s, SMOOTHING_S)
        # The estimator judges each block alone, so the trainer must too.
        self._springs.forget()
        # The springs' lead is taken off, or the servo terms would learn to add it a second time.
        modelled = (basis * self._servos.coefficients).sum(axis=-1)
        error = lead - modelled - self._springs.offset(motion, torque)
        moving = np.abs(motion.velocity[block.rows]) > MOVING_RAD_S
        return LeadPrediction(motion, basis, error, np.where(moving, block.weight_s, 0.0))

    def rms_errors(self, blocks: list[Block]) -> Array:
        """Return each block's RMS error, (blocks, 2, n): while a joint moves, and throughout."""
        mean_squares = []
        for block in blocks:
            lead = self.predict(block)
            squares = np.square(lead.error[block.rows])
            motion_s = np.maximum(lead.weight_s.sum(axis=0), 1e-9)
            while_moving = (lead.weight_s * squares).sum(axis=0) / motion_s
            mean_squares.append([while_moving, squares.mean(axis=0)])
        return np.sqrt(mean_squares)
