"""The torque in a block that a model leaves unexplained. Both learners start from it.

It uses the measured motion alone: with tracking error as an input, a learner would copy the
feedback law and raise its gain at every round.
"""

from dataclasses import dataclass

import numpy as np

from armtrim._arrays import Array, resample
from armtrim._model.actuator import BACKLASH, RIPPLE_SIN, TERMS, Actuators
from armtrim._model.compensation import commanded, commanded_share
from armtrim._model.observation import observe
from armtrim._model.payload import PAYLOAD_TERMS, carrier
from armtrim._model.physics import Physics, added_gravity, motor_torque, torque_scale
from armtrim._model.policy import Policy
from armtrim._model.rigid import RigidBody
from armtrim._motion import Motion, low_pass
from armtrim._online.blocks import MOTION_SMOOTHING_S, Block, Source
from armtrim._robot.robot import Robot

_NUDGE = 1e-3  # of the torque limit, to find how friction grows with load


@dataclass(frozen=True, eq=False)
class Explanation:
    """Arrays are (T, n, ...), and at the motors unless they say otherwise."""

    block: Block
    actuators: Actuators  # as the source of the torque sees them
    load: Array  # the rigid body's torque
    modelled: Array  # the whole physical model's
    basis: Array  # its change with each stored actuator term
    observation: Array  # (T, inputs)
    shortfall: Array  # at the joints: the applied torque less the physical model's

    def left_by(self, policy: Policy) -> Array:
        """At the joints: what neither the physical model nor the policy gives."""
        return self.shortfall - policy.torque(self.observation)


class Explainer:
    def __init__(self, robot: Robot, source: Source) -> None:
        self._robot, self._source = robot, source
        self._added, self._scale = added_gravity(robot), torque_scale(robot)
        whole = np.ones((len(robot.joints), len(TERMS)))
        self.share = commanded_share(robot) if source == "command" else whole
        self._urdf, first = RigidBody(robot), 10 * carrier(robot)
        self._payload = slice(first, first + len(PAYLOAD_TERMS))

    def seen(self, physics: Physics) -> Physics:
        """Stored physics, as the source of the torque shows it."""
        return commanded(physics, self._robot) if self._source == "command" else physics

    def explain(self, block: Block, physics: Physics) -> Explanation | None:
        """None if the block lacks the torque."""
        motion, actuators = block.motion, self.seen(physics).actuators
        applied = block.effort
        if self._source == "command":
            age = actuators.delay_s + block.cycle_s / 2
            applied = resample(motion.time[:, None] - age, motion.time, block.command)
        if not np.isfinite(applied).all():
            return None
        rigid = RigidBody(self._robot, physics.loaded(self._robot)).torque(*_state(motion))
        load = actuators.to_motors(rigid)
        extra, basis = motor_torque(
            actuators, actuators.motors(motion), load, self._scale, block.slip
        )
        torque = rigid + actuators.to_joints(extra) - self._added.at(motion.position)
        # Speeds and torques come smoothed, but angles do not, and ripple is fast enough to show it.
        ripple = (basis * actuators.coefficients)[..., RIPPLE_SIN:].sum(axis=-1)
        hidden = actuators.to_joints(ripple - low_pass(ripple, motion.step_s, MOTION_SMOOTHING_S))
        observation = observe(motion, torque, physics.payload[0])
        parts = (load, load + extra, basis * self.share, observation, applied - torque + hidden)
        return Explanation(block, actuators, *parts)

    def payload_slopes(self, motion: Motion) -> Array:
        """(T, n, 4): the change of the rigid body's torque with the payload, at the joints."""
        return self._urdf.regressor(*_state(motion))[..., self._payload]

    def payload_basis(self, explanation: Explanation) -> Array:
        """(T, n, 4): the change of the motors' torque with the payload, load friction included."""
        block, actuators, nudge = explanation.block, explanation.actuators, _NUDGE * self._scale
        slopes = actuators.to_motors(self.payload_slopes(block.motion).swapaxes(1, 2))
        motors = actuators.motors(block.motion)

        def friction(load: Array) -> Array:
            extra, basis = motor_torque(actuators, motors, load, self._scale, block.slip)
            return extra - basis[..., BACKLASH] * actuators.coefficients[:, BACKLASH]

        growth = (friction(explanation.load + nudge) - friction(explanation.load)) / nudge
        return slopes.swapaxes(1, 2) * (1 + growth[..., None])


def _state(motion: Motion) -> tuple[Array, Array, Array]:
    return motion.position, motion.velocity, motion.acceleration
