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
from armtrim.robot.robot import Robot
from armtrim.signals import Motion
from armtrim_learn.twin.arms import Twins
from armtrim_learn.twin.plant import is_identified, plant_of
from armtrim_learn.twin.randomization import DomainRandomization
from armtrim_learn.twin.reference_buffer import (
    ACCELERATION,
    AHEAD_ACCELERATION,
    AHEAD_POSITION,
    AHEAD_VELOCITY,
    POSITION,
    TORQUE,
    VELOCITY,
    fill_reference_buffer,
)
from armtrim_learn.twin.termination import Termination

HOLD_S = 0.01  # An action that lasts a single cycle moves the arm less than the noise does.
EPISODE_S = 4.0
MOTIONS = 36


class Environment:
    """A batch of episodes, in each of which one twin follows a reference.

    An arm whose episode ends starts another at once, as a new twin. An action is in N m, or in
    radians on an arm that takes positions.

    Attributes:
        count: The number of arms.
        kind: The kind of policy for which it observes.
        identified: Whether the twins are of an identified model, and not of the simulated arm.
        twins: The arms.
        step_s: For how long an action is held.
        bound: The largest action, (n,).
        actor_columns: The columns of an observation that bear on each joint, (n, d).
        residual_scales: What takes a policy's output to an action, by the policy's unit.
        stiffness: The feedback's, in units of action for each radian, (n,).
        damping: The same for each rad/s.
        error: The true tracking error now, (arms, n), which is zero in a new episode.
        last_error: The same at the end of the last step, before any episode restarted.
        last_observation: The observation before the last restart of any episode.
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
        version = as_commanded(version, robot)
        physics = version.physics
        drive = robot.drive
        random = np.random.default_rng(seed)
        self.count = count
        self.kind = kind
        self.identified = is_identified(robot, physics)
        self._robot = robot
        self._physics = physics
        self._takes_positions = drive.interface == "position"
        self._period_s = drive.period_s
        self._hold_cycles = max(round(HOLD_S / drive.period_s), 1)
        self.step_s = self._hold_cycles * drive.period_s
        # A stock controller sends the position, or the feedforward, that is due a period later.
        self._lead_cycles = 1 if drive.streams else 0

        plant = plant_of(robot, version)
        self.twins = Twins(robot, plant, count)
        self._termination = Termination(robot)
        self._randomization = DomainRandomization(robot, plant, self.identified)
        # Each motion has a payload and a wear of its own, which its feedforward knows of.
        self._changes = self._randomization.draw_changes(random, motions)
        estimates = [
            self._randomization.estimate(physics, payload, wear) for payload, wear in self._changes
        ]
        self._payload_kg = np.array([estimate.payload[0] for estimate in estimates])
        self._references = fill_reference_buffer(robot, version, estimates, random)

        self.bound = _action_bound(robot, self.identified)
        self.actor_columns = _actor_columns(kind, len(robot.joints), whole_pose=not self.identified)
        self.residual_scales = residual_scales(robot, physics)
        if self._takes_positions:
            self._action_per_nm = 1 / plant.joints.servo_kp
            self.stiffness = self._action_per_nm * plant.joints.servo_kp
            self.damping = self._action_per_nm * (plant.joints.servo_kd + plant.joints.viscous)
        else:
            self._action_per_nm = np.ones(len(robot.joints))
            self.stiffness = np.array(drive.gains.kp, float)
            self.damping = np.array(drive.gains.kd, float)
        self.reset(random)

    def reset(self, random: np.random.Generator) -> None:
        """Start every arm again. What follows depends on `random` and the actions alone."""
        self._random = random
        self._pid = Pid(self._robot, self._physics.actuators)
        self._output = PositionOutput(self._robot, self._physics) if self._takes_positions else None
        shape = (self.count, len(self._robot.joints))
        self.error: Array = np.zeros(shape)
        self._error_rate: Array = np.zeros(shape)
        self._measured_error: Array = np.zeros(shape)
        self._measured_error_rate: Array = np.zeros(shape)
        self._feedforward_error: Array = np.zeros(shape)
        # Where each arm is in the reference buffer.
        self._motion = np.zeros(self.count, int)
        self._cycle = np.zeros(self.count, int)
        self._steps = 0
        self._restart(np.ones(self.count, bool))

    def observe(self) -> Array:
        """Return the policy's input, (arms, columns).

        A held action stands in for those of several cycles, so it observes the middle one.
        """
        rows = self._reference(self._hold_cycles // 2 + self._lead_cycles)
        ahead = Motion(
            self._cycle,
            rows[:, AHEAD_POSITION],
            rows[:, AHEAD_VELOCITY],
            rows[:, AHEAD_ACCELERATION],
        )
        parts = [observe(ahead, rows[:, TORQUE], self._payload_kg[self._motion])]
        measured = {"error": self._measured_error, "error_rate": self._measured_error_rate}
        parts += [measured[name] for name in KINDS[self.kind]]
        return np.hstack(parts, dtype=np.float32)

    def privileged_state(self) -> Array:
        """Return the last signed cost, and the true proportional and derivative feedback.

        Only the critics see this. It is (arms, n, 3), in units of action.
        """
        proportional = self.stiffness * self.error
        derivative = self.damping * self._error_rate
        return np.stack([self._feedforward_error, proportional, derivative], axis=-1)

    def step(self, action: Array) -> tuple[Array, Mask, Mask]:
        """Hold `action`, and return the cost, which episodes ended, and which of those failed.

        The cost is the size of what the feedforward lacked, M e'' + feedback. Unlike the error e,
        that answers to an action at once.
        """
        reference = self._hold(np.clip(action, -self.bound, self.bound))
        position = self.twins.true_position
        velocity = self.twins.true_velocity
        self._update_errors(reference[:, POSITION] - position, reference[:, VELOCITY] - velocity)
        failed = self._termination.failed(position, velocity, reference[:, POSITION])
        cost = np.where(failed[:, None], self.bound, np.abs(self._feedforward_error))
        self._steps += 1
        timed_out = self._steps % round(EPISODE_S / self.step_s) == 0
        ended = failed | timed_out
        self.last_error = np.nan_to_num(self.error)
        if ended.any():
            self.last_observation = np.nan_to_num(self.observe())
            self._restart(ended)
        return cost, ended, failed

    def _hold(self, action: Array) -> Array:
        """Run the control cycles of one step, and return the reference at its end."""
        reference = self._reference(0)
        for _ in range(self._hold_cycles):
            due = self._reference(self._lead_cycles) if self._lead_cycles else reference
            self.twins.advance(self._command(reference, due, action))
            self._cycle += 1
            reference = self._reference(0)
            if KINDS[self.kind]:
                measured = reference[:, POSITION] - self.twins.position
                self._measured_error_rate = error_rate(
                    self._measured_error_rate, measured - self._measured_error, self._period_s
                )
                self._measured_error = measured
        return reference

    def _update_errors(self, error: Array, rate: Array) -> None:
        """Take the new true error and its rate, and find what the feedforward lacked meanwhile."""
        acceleration = (rate - self._error_rate) / self.step_s
        self._feedforward_error = (
            self._action_per_nm * np.einsum("aij,aj->ai", self.twins.mass, acceleration)
            + self.damping * (error - self.error) / self.step_s
            + self.stiffness * (error + self.error) / 2
            + self._pid.integral
        )
        self.error = error
        self._error_rate = rate

    def _command(self, now: Array, due: Array, action: Array) -> Array:
        """Return one cycle's command, with feedback on `now` and feedforward from `due`."""
        if self._output is not None:
            setpoint = Setpoint(
                due[:, POSITION], due[:, VELOCITY], due[:, ACCELERATION], due[:, TORQUE], action
            )
            feedforward = self._output.trimmed_feedforward(setpoint)
            return self._output.preview_command(setpoint, feedforward)
        error = now[:, POSITION] - self.twins.position
        command = self._pid.torque(
            error, now[:, VELOCITY], self.twins.velocity, due[:, TORQUE] + action, self._period_s
        )
        self._pid.integrate()
        return command

    def _reference(self, cycles_ahead: int) -> Array:
        """Return each arm's row of the reference buffer, (arms, channels, n). Motions repeat."""
        cycle = (self._cycle + cycles_ahead) % self._references.shape[1]
        return self._references[self._motion, cycle].astype(float)

    def _restart(self, which: Mask) -> None:
        """Put new twins on their references, each at a random place of a random motion."""
        starts = self._random.integers(self._references.shape[:2], size=(int(which.sum()), 2))
        self._motion[which] = starts[:, 0]
        self._cycle[which] = starts[:, 1]
        plants = self._randomization.draw_plants(self._random, self._changes[self._motion[which]])
        reference = self._reference(0)
        self.twins.restart(which, plants, reference[which, POSITION], reference[which, VELOCITY])
        self.error[which] = 0.0
        self._error_rate[which] = 0.0
        self._measured_error[which] = 0.0
        self._measured_error_rate[which] = 0.0
        self._feedforward_error[which] = 0.0
        # The limit on the torque's rate starts from the model's torque, as if it had been sent.
        self._pid.reset(which)
        last_command = 0.0 if self._pid.last_command is None else self._pid.last_command
        self._pid.last_command = np.where(which[:, None], reference[:, TORQUE], last_command)


def _action_bound(robot: Robot, identified: bool) -> Array:
    """Return the largest action. An identified model leaves less for a policy to do."""
    if not identified:
        return residual_limit(robot)
    if robot.drive.interface == "position":
        return residual_limit(robot) / 2
    return residual_bound(robot)


def _actor_columns(kind: str, joints: int, whole_pose: bool) -> np.ndarray:
    """Return the columns of an observation that each joint's actor sees, (n, d).

    What an identified model leaves is local to a joint, and the same in any pose. A bare URDF also
    misses weight, which takes the whole pose and the other joints' torques.
    """
    layout = columns(kind, joints)
    pose_signals = PER_JOINT[:2]
    own_signals = [*PER_JOINT[2:], *KINDS[kind]]
    shared_signals = [PAYLOAD, *pose_signals, "model_torque"] if whole_pose else [PAYLOAD]
    own = np.column_stack([layout[name] for name in own_signals])
    shared = np.concatenate([layout[name] for name in shared_signals])
    return np.hstack([own, np.tile(shared, (joints, 1))])
