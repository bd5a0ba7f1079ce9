"""Many randomised twins under the real feedback law and model torque, for a policy to trim."""

import numpy as np

from armtrim.arrays import Array, Mask
from armtrim.control.feedforward import residual_scales
from armtrim.control.output import PositionOutput
from armtrim.control.pid import Pid
from armtrim.control.setpoints import Setpoint, error_rate
from armtrim.model.policy import (
    KINDS,
    PAYLOAD,
    PER_JOINT,
    columns,
    observe,
    residual_bound,
    residual_limit,
)
from armtrim.model.version import Version, as_commanded
from armtrim.robot.robot import Robot, drive_of
from armtrim.signals import Motion
from armtrim_learn.twin import reference_buffer
from armtrim_learn.twin.arms import Twins
from armtrim_learn.twin.plant import is_identified, plant_of
from armtrim_learn.twin.randomization import DomainRandomization
from armtrim_learn.twin.termination import Termination

HOLD_S = 0.01  # an action that lasts a single cycle moves the arm less than the noise does
EPISODE_S = 4.0
MOTIONS = 36


class Environment:
    """Arrays are (arms, ...). An arm whose episode ends starts another at once, as a new twin.

    Attributes:
        bound: (n,): of an action, in N m, or in radians on an arm that takes positions.
        views: (n, d): the columns of an observation that bear on each joint.
        error: (arms, n): the tracking error after the last step.
        stiffness: (n,): the feedback's, in units of action for each radian; `damping` likewise.
    """

    def __init__(
        self,
        robot: Robot,
        version: Version,
        count: int,
        seed: int | tuple[int, ...],
        kind: str = "feedforward",
        motions: int = MOTIONS,
    ) -> None:
        version, drive = as_commanded(version, robot), drive_of(robot)
        physics, random = version.physics, np.random.default_rng(seed)
        self.count, self.kind, self.identified = count, kind, is_identified(robot, physics)
        self._robot, self._physics, self._period_s = robot, physics, drive.period_s
        self._hold = max(round(HOLD_S / self._period_s), 1)
        self.step_s = self._hold * self._period_s
        self.plant = plant = plant_of(robot, version)
        self._variation, self._hazards = (
            DomainRandomization(robot, plant, self.identified),
            Termination(robot),
        )
        self._changes = self._variation.draw_changes(random, motions)
        estimates = [self._variation.estimate(physics, *change) for change in self._changes]
        self._payload_kg = np.array([estimate.payload[0] for estimate in estimates])
        self._tape = reference_buffer.record_tape(robot, version, estimates, random)
        self.twins = Twins(robot, plant, count)
        self._servos = drive.interface == "position"
        # A stock controller sends the position, or the feedforward, that is due a period later.
        self._lead = int(drive.streams)
        self.bound = residual_limit(robot)
        if self.identified:
            self.bound = self.bound / 2 if self._servos else residual_bound(robot)
        self.actor_columns = _views(kind, len(robot.joints), whole_pose=not self.identified)
        self.residual_scales = residual_scales(robot, physics)
        joints = plant.joints
        self._unit = 1 / joints.servo_kp if self._servos else np.ones(len(robot.joints))
        self.stiffness = self._unit * (joints.servo_kp if self._servos else drive.gains.kp)
        damping = joints.servo_kd + joints.viscous if self._servos else np.array(drive.gains.kd)
        self.damping = self._unit * damping
        self.reset(random)

    def reset(self, random: np.random.Generator) -> None:
        """Start every arm again. What follows depends on `random` and the actions alone."""
        self._random = random
        shape = (self.count, len(self._robot.joints))
        self._feedback = Pid(self._robot, self._physics.actuators)
        self._output = PositionOutput(self._robot, self._physics) if self._servos else None
        zeros: list[Array] = [np.zeros(shape) for _ in range(5)]
        self.error, self._error_rate, self._lacking, self._seen, self._seen_rate = zeros
        (self._motion, self._place), self._steps = np.zeros((2, self.count), int), 0
        self._restart(np.ones(self.count, bool))

    def observe(self) -> Array:
        """The actor's input. A held action stands in for those around the middle of its hold."""
        rows = self._rows(self._hold // 2 + self._lead)
        ahead = Motion(self._place, *np.moveaxis(rows[:, reference_buffer.AHEAD], 1, 0))
        planned = observe(ahead, rows[:, reference_buffer.TORQUE], self._payload_kg[self._motion])
        measured = {"error": self._seen, "error_rate": self._seen_rate}
        return np.hstack(
            [planned, *(measured[name] for name in KINDS[self.kind])], dtype=np.float32
        )

    def privileged_state(self) -> Array:
        """For the critic alone, (arms, n, 3), in units of action."""
        pulls = (self.stiffness * self.error, self.damping * self._error_rate)
        return np.stack([self._lacking, *pulls], axis=-1)

    def step(self, action: Array) -> tuple[Array, Mask, Mask]:
        """Hold `action`. Returns the cost, which episodes ended, and which of those failed.

        The cost is the size of what the feedforward lacked: M e'' + feedback. Unlike the error e,
        that answers to an action at once.
        """
        twins, action = self.twins, np.clip(action, -self.bound, self.bound)
        rows, error, rate = self._rows(0), self.error, self._error_rate
        for _ in range(self._hold):
            command = self._command(rows, self._rows(1) if self._lead else rows, action)
            twins.advance(command)
            self._place += 1
            rows = self._rows(0)
            if KINDS[self.kind]:
                before, self._seen = self._seen, rows[:, 0] - twins.position
                self._seen_rate = error_rate(self._seen_rate, self._seen - before, self._period_s)
        position, velocity = twins.true_position, twins.true_velocity
        self.error, self._error_rate = rows[:, 0] - position, rows[:, 1] - velocity
        acceleration = (self._error_rate - rate) / self.step_s
        self._lacking = (
            self._unit * np.einsum("aij,aj->ai", twins.mass, acceleration)
            + self.damping * (self.error - error) / self.step_s
            + self.stiffness * (self.error + error) / 2
            + self._feedback.integral
        )
        failed = self._hazards.failed(position, velocity, rows[:, 0])
        cost = np.where(failed[:, None], self.bound, np.abs(self._lacking))
        self._steps += 1
        ended = failed | (self._steps % round(EPISODE_S / self.step_s) == 0)
        self.last_error = np.nan_to_num(self.error)
        if ended.any():
            self.last_observation = np.nan_to_num(self.observe())
            self._restart(ended)
        return cost, ended, failed

    def _command(self, now: Array, due: Array, action: Array) -> Array:
        torque, twins = due[:, reference_buffer.TORQUE], self.twins
        if self._output is not None:
            setpoint = Setpoint(due[:, 0], due[:, 1], due[:, 2], torque, action)
            feedforward = self._output.trimmed_feedforward(setpoint)
            return self._output.preview_command(setpoint, feedforward)
        error = now[:, 0] - twins.position
        command = self._feedback.torque(
            error, now[:, 1], twins.velocity, torque + action, self._period_s
        )
        self._feedback.integrate()
        return command

    def _rows(self, ahead: int) -> Array:
        return self._tape[self._motion, (self._place + ahead) % self._tape.shape[1]].astype(float)

    def _restart(self, which: Mask) -> None:
        size, feedback = (int(which.sum()), 2), self._feedback
        self._motion[which], self._place[which] = self._random.integers(
            self._tape.shape[:2], size=size
        ).T
        plant = self._variation.draw_plants(self._random, self._changes[self._motion[which]])
        rows = self._rows(0)
        self.twins.restart(which, plant, rows[which, 0], rows[which, 1])
        for values in (self.error, self._error_rate, self._lacking, self._seen, self._seen_rate):
            values[which] = 0.0
        feedback.reset(which)
        last = 0.0 if feedback.last_command is None else feedback.last_command
        feedback.last_command = np.where(which[:, None], rows[:, reference_buffer.TORQUE], last)


def _views(kind: str, joints: int, whole_pose: bool) -> np.ndarray:
    """What an identified model leaves is local to a joint, and the same in any pose. A bare URDF
    also misses weight, which takes the whole pose and the other joints' torques.
    """
    place = columns(kind, joints)
    own = np.column_stack([place[name] for name in (*PER_JOINT[2:], *KINDS[kind])])
    shared = (PAYLOAD, *PER_JOINT[:2], "model_torque") if whole_pose else (PAYLOAD,)
    return np.hstack([own, np.tile(np.concatenate([place[name] for name in shared]), (joints, 1))])
