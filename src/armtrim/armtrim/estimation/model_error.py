"""The torque in a block that a model does not explain. Both learners start from it.

The model is evaluated on the measured motion alone. With tracking error as an input, a learner
would copy the feedback law, and so raise its gain in every round.
"""

from dataclasses import dataclass

import numpy as np

from armtrim.arrays import Array, resample
from armtrim.estimation.blocks import MOTION_SMOOTHING_S, Block, Source
from armtrim.estimation.kalman import Measurement
from armtrim.estimation.priors import TRACKED
from armtrim.model.dynamics import Physics, added_gravity, motor_torque, torque_scale
from armtrim.model.friction import BACKLASH, RIPPLE_SIN, TERMS, Actuators
from armtrim.model.policy import Policy, observe
from armtrim.model.rigid_body import PAYLOAD_TERMS, RigidBody, payload_body
from armtrim.model.version import commanded, commanded_fraction
from armtrim.robot.robot import Robot
from armtrim.signals import Motion, low_pass

_LOAD_STEP = 1e-3  # the finite difference of friction over load, as a fraction of the torque limit


@dataclass(frozen=True, eq=False)
class Prediction:
    """What the physical model predicts for one block, and by how much it misses.

    Attributes:
        block: The measured signals.
        actuators: The actuators as the source of the torque shows them.
        load: (T, n), the rigid-body torque at the motors.
        torque: (T, n), the whole physical model's torque at the motors.
        basis: (T, n, TERMS), the derivative of `torque` by each stored actuator term.
        observation: (T, inputs), what a policy sees.
        error: (T, n), the applied torque less the physical model's, at the joints.
    """

    block: Block
    actuators: Actuators
    load: Array
    torque: Array
    basis: Array
    observation: Array
    error: Array

    def error_with(self, policy: Policy) -> Array:
        """Return the joint torque that neither the physical model nor the policy gives, (T, n)."""
        return self.error - policy.torque(self.observation)


class ErrorModel:
    """Compares blocks with a physical model, and linearises the model error in its parameters.

    Attributes:
        visible_fraction: (n, TERMS), how much of each actuator term shows in the source of the
            torque. A command lacks the friction that the robot compensates itself.
    """

    def __init__(self, robot: Robot, source: Source) -> None:
        self._robot = robot
        self._source = source
        self._added_gravity = added_gravity(robot)
        self._scale = torque_scale(robot)
        self._urdf = RigidBody(robot)
        first = 10 * payload_body(robot)
        self._payload_columns = slice(first, first + len(PAYLOAD_TERMS))
        if source == "command":
            self.visible_fraction = commanded_fraction(robot)
        else:
            self.visible_fraction = np.ones((len(robot.joints), len(TERMS)))

    def visible(self, physics: Physics) -> Physics:
        """Return stored physics as the source of the torque shows it."""
        return commanded(physics, self._robot) if self._source == "command" else physics

    def predict(self, block: Block, physics: Physics) -> Prediction | None:
        """Evaluate the model on a block. Return None if the block has no torque to compare with."""
        motion = block.motion
        actuators = self.visible(physics).actuators
        applied = self._applied_torque(block, actuators)
        if not np.isfinite(applied).all():
            return None
        rigid_body = RigidBody(self._robot, physics.loaded(self._robot))
        rigid = rigid_body.torque(motion.position, motion.velocity, motion.acceleration)
        load = actuators.to_motors(rigid)
        motors = actuators.motors(motion)
        extra, basis = motor_torque(actuators, motors, load, self._scale, block.presliding)
        command = rigid + actuators.to_joints(extra) - self._added_gravity.at(motion.position)
        # Speeds and torques come smoothed, but angles do not, and ripple is fast enough to show it.
        ripple = (basis * actuators.coefficients)[..., RIPPLE_SIN:].sum(axis=-1)
        smoothed_away = ripple - low_pass(ripple, motion.step_s, MOTION_SMOOTHING_S)
        return Prediction(
            block=block,
            actuators=actuators,
            load=load,
            torque=load + extra,
            basis=basis * self.visible_fraction,
            observation=observe(motion, command, physics.payload[0]),
            error=applied - command + actuators.to_joints(smoothed_away),
        )

    def measure(self, prediction: Prediction, policy: Policy) -> Measurement:
        """Return the model error at the motors as a measurement of friction and payload."""
        block = prediction.block
        error = prediction.actuators.to_motors(prediction.error_with(policy))
        return Measurement.from_joints(
            start_s=block.start_s,
            joint_jacobian=block.smooth(prediction.basis[..., TRACKED]),
            payload_jacobian=block.smooth(self._motor_payload_jacobian(prediction)),
            error=block.smooth(error),
            weight_s=block.weight_s,
            predicted=block.smooth(prediction.torque),
        )

    def payload_jacobian(self, motion: Motion) -> Array:
        """Return the derivative of the joints' rigid-body torque by the payload, (T, n, 4)."""
        regressor = self._urdf.regressor(motion.position, motion.velocity, motion.acceleration)
        return regressor[..., self._payload_columns]

    def _applied_torque(self, block: Block, actuators: Actuators) -> Array:
        if self._source == "effort":
            return block.effort
        # A command stays on for a cycle, so on average it is half a cycle older than the delay.
        age_s = actuators.delay_s + block.cycle_s / 2
        return resample(block.motion.time[:, None] - age_s, block.motion.time, block.command)

    def _motor_payload_jacobian(self, prediction: Prediction) -> Array:
        """Return the derivative of the motors' torque by the payload, with load friction."""
        block = prediction.block
        actuators = prediction.actuators
        motors = actuators.motors(block.motion)

        def friction(load: Array) -> Array:
            extra, basis = motor_torque(actuators, motors, load, self._scale, block.presliding)
            return extra - basis[..., BACKLASH] * actuators.coefficients[:, BACKLASH]

        step = _LOAD_STEP * self._scale
        friction_per_load = (friction(prediction.load + step) - friction(prediction.load)) / step
        at_joints = self.payload_jacobian(block.motion)
        at_motors = actuators.to_motors(at_joints.swapaxes(1, 2)).swapaxes(1, 2)
        return at_motors * (1 + friction_per_load[..., None])
