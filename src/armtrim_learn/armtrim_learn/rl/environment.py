"""Many randomised twins under the real feedback law and model torque, for a policy to trim."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from armtrim.arrays import Array, Mask, resample
from armtrim.control.feedforward import residual_scales
from armtrim.control.output import PositionOutput
from armtrim.control.pid import Pid
from armtrim.control.setpoints import Setpoint, error_rate
from armtrim.distillation.stretches import ERROR_SMOOTHING_S, REFERENCE_SMOOTHING_S, Tracking
from armtrim.logs.log import Log
from armtrim.model.policy import (
    CONTEXT,
    KINDS,
    PAYLOAD,
    PER_JOINT,
    columns,
    learned_bound,
    residual_limit,
)
from armtrim.model.rigid_body import RigidBody
from armtrim.model.version import Version, as_commanded
from armtrim.robot.robot import Robot
from armtrim.signals import differentiate
from armtrim_learn.rl.ddpg import Experience
from armtrim_learn.rl.references import (
    ACCELERATION,
    POSITION,
    TORQUE,
    VELOCITY,
    ReferenceBuffer,
    random_motions,
)
from armtrim_learn.twin.arms import Twins
from armtrim_learn.twin.plant import is_identified, plant_of
from armtrim_learn.twin.randomization import DomainRandomization
from armtrim_learn.twin.termination import Termination

EPISODE_S = 4.0
MOTIONS = 36
SETTLING_S = 0.5  # A twin starts in mid-motion, so a record leaves out the start of each episode.


class Environment:
    """A batch of episodes, in each of which one twin follows a reference.

    An arm whose episode ends starts another at once, as a new twin. An action is in N m, or in
    radians on an arm that takes positions.

    Args:
        robot: The arm.
        version: The model whose feedforward drives the twins, and of which they are twins.
        count: The number of arms.
        seed: Of the motions and the twins.
        kind: The kind of policy for which it observes.
        motions: How many random motions to draw, or runs of the arm whose references to follow.
        context: Whether an observation holds the reference's past and future.
        whole_pose: Whether the actors see the pose on an identified model too.

    Attributes:
        count: The number of arms.
        kind: The kind of policy for which it observes.
        identified: Whether the twins are of an identified model, and not of the simulated arm.
        twins: The arms.
        references: What they follow.
        residual: A feedforward that actions add to, for each cycle of `references`, (cycles, n).
        extra_delay_s: A delay that twins get on top of their own, from the next `reset` on.
        step_s: For how long an action is held.
        bound: The largest action, (n,).
        columns: The columns of each part of an observation.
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
        motions: int | Sequence[Tracking] = MOTIONS,
        context: bool = False,
        whole_pose: bool = False,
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

        plant = plant_of(robot, version)
        self.twins = Twins(robot, plant, count)
        self._members = plant.network.members if plant.network else 0
        self._termination = Termination(robot)
        self._randomization = DomainRandomization(
            robot, plant, self.identified, fitted=version.twin is not None
        )
        if isinstance(motions, int):
            # Each motion has a payload and a wear of its own, which its feedforward knows of.
            self._changes = self._randomization.draw_changes(random, motions)
            self._runs: Sequence[Tracking] = ()
            followed = random_motions(robot, random, motions)
        else:
            self._changes = np.zeros((len(motions), 2))
            self._runs = motions
            followed = [
                differentiate(run.time, run.target, REFERENCE_SMOOTHING_S, None) for run in motions
            ]
        estimates = [
            self._randomization.estimate(physics, payload, wear) for payload, wear in self._changes
        ]
        self.references = ReferenceBuffer(
            robot, version, followed, estimates, context, repeating=not self._runs
        )
        self.residual: Array = np.zeros((len(self.references.rows), len(robot.joints)))
        self.extra_delay_s = 0.0
        self.step_s = self.references.hold_cycles * drive.period_s

        self.bound = learned_bound(robot) if self.identified else residual_limit(robot)
        self.columns = columns(kind, len(robot.joints), context)
        self.actor_columns = _actor_columns(self.columns, whole_pose or not self.identified)
        self.residual_scales = residual_scales(robot, physics)
        if self._takes_positions:
            self._action_per_nm = 1 / plant.joints.servo_kp
            self.stiffness = self._action_per_nm * plant.joints.servo_kp
            self.damping = self._action_per_nm * (plant.joints.servo_kd + plant.joints.viscous)
        else:
            self._action_per_nm = np.ones(len(robot.joints))
            self.stiffness = np.array(drive.gains.kp, float)
            self.damping = np.array(drive.gains.kd, float)
        self._episode_steps = round(EPISODE_S / self.step_s)
        self._record: list[Array] | None = None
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
        self._place = np.zeros(self.count, int)  # each arm's step in the reference buffer
        self._steps = 0
        self._restart(np.ones(self.count, bool))

    def observe(self) -> Array:
        """Return the policy's input, (arms, columns)."""
        observations = self.references.observations[self._place]
        return self._with_errors(observations, self._measured_error, self._measured_error_rate)

    def privileged_state(self) -> Array:
        """Return the last signed cost, and the true proportional and derivative feedback.

        Only the critics see this. It is (arms, n, 3), in units of action.
        """
        return self._privileged(self._feedforward_error, self.error, self._error_rate)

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
        next_step = self.references.next_step
        self._place = next_step[self._place]
        timed_out = self._steps % self._episode_steps == 0
        ended = failed | timed_out | (next_step[self._place] < 0)
        self.last_error = np.nan_to_num(self.error)
        if ended.any():
            self.last_observation = np.nan_to_num(self.observe())
            self._restart(ended)
        return cost, ended, failed

    def record(
        self, duration_s: float, seed: int, act: Callable[[Array], Array] | None = None
    ) -> tuple[list[Log], int]:
        """Run new twins, and return a log of each episode and how many episodes failed.

        The same seed gives the same twins and motions. `act` takes observations to actions.
        """
        usual_steps = self._episode_steps
        self._episode_steps = round(duration_s / self.step_s)
        self.reset(np.random.default_rng(seed))
        cycles = self._record = []
        endings = []
        failures = 0
        for _ in range(self._episode_steps):
            _, ended, failed = self.step(act(self.observe()) if act else np.zeros_like(self.error))
            endings.append(ended)
            failures += int(failed.sum())
        self._record = None
        self._episode_steps = usual_steps

        settling = round(SETTLING_S / self._period_s)
        logs = []
        for arm, signals in enumerate(np.transpose(cycles, (2, 0, 1, 3))):
            ends = self.references.hold_cycles * (1 + np.flatnonzero(np.array(endings)[:, arm]))
            episodes = [part[settling:] for part in np.split(signals, ends)]
            logs += [self._as_log(episode) for episode in episodes if len(episode) > settling]
        return logs, failures

    def logged_experience(self, residual: Array) -> Experience:
        """Return the transitions that the arm itself made on the runs that the twins follow.

        An action is all that the arm was sent beyond the model, the proportional and derivative
        feedback and `residual`, which is (cycles, n). So it does not matter which policy ran.
        """
        references = self.references
        hold = references.hold_cycles
        parts = []
        for run, span in zip(self._runs, references.spans, strict=True):
            error = differentiate(run.time, run.target - run.position, ERROR_SMOOTHING_S / 2, None)
            parts.append(np.stack([error.position, error.velocity, run.command])[:, span])
        error, rate, command = np.concatenate(parts, axis=1)
        rows = references.rows
        if self._output is None:
            known = rows[:, TORQUE] + self.stiffness * error + self.damping * rate
        else:
            known = rows[:, POSITION] + self._output.trimmed_feedforward(
                _setpoint(rows, residual=0)
            )
        action = (command - known - residual).reshape(-1, hold, len(self.bound)).mean(axis=1)

        pose = rows[::hold, POSITION]
        error = error[::hold]
        rate = rate[::hold]
        next_error = np.roll(error, -1, axis=0)
        acceleration = (np.roll(rate, -1, axis=0) - rate) / self.step_s
        links = RigidBody(self._robot, self._physics.loaded(self._robot))
        inertial = links.torque(pose, np.zeros_like(pose), acceleration) - links.gravity(pose)
        inertial += self.twins.joints.rotor[0] * acceleration
        lacked = self._lacked(inertial, error, next_error)
        ends = references.next_step < 0
        lacked[ends] = 0.0
        return Experience(
            observation=self._with_errors(references.observations, error, rate),
            privileged=self._privileged(np.roll(lacked, 1, axis=0), error, rate),
            action=np.clip(action, -self.bound, self.bound),
            cost=np.abs(lacked),
            ended=ends,
        )

    def _with_errors(self, observations: Array, error: Array, rate: Array) -> Array:
        measured = {"error": error, "error_rate": rate}
        parts = [observations, *(measured[name] for name in KINDS[self.kind])]
        return np.hstack(parts, dtype=np.float32)

    def _privileged(self, lacked: Array, error: Array, rate: Array) -> Array:
        return np.stack([lacked, self.stiffness * error, self.damping * rate], axis=-1)

    def _lacked(self, inertial_nm: Array, error: Array, next_error: Array) -> Array:
        """Return what the feedforward lacked in a step, apart from what an integral supplied."""
        return (
            self._action_per_nm * inertial_nm
            + self.damping * (next_error - error) / self.step_s
            + self.stiffness * (next_error + error) / 2
        )

    def _hold(self, action: Array) -> Array:
        """Run the control cycles of one step, and return the reference at its end."""
        references = self.references
        cycle = self._place * references.hold_cycles
        reference = references.rows[cycle]
        for _ in range(references.hold_cycles):
            due = cycle + references.lead_cycles
            command = self._command(reference, references.rows[due], self.residual[due] + action)
            if self._record is not None:
                self._record.append(
                    np.array([reference[:, POSITION], self.twins.position, command])
                )
            self.twins.advance(command)
            cycle = cycle + 1
            reference = references.rows[cycle]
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
        inertial = np.einsum("aij,aj->ai", self.twins.mass, acceleration)
        self._feedforward_error = self._lacked(inertial, self.error, error) + self._pid.integral
        self.error = error
        self._error_rate = rate

    def _command(self, now: Array, due: Array, residual: Array) -> Array:
        """Return one cycle's command, with feedback on `now` and feedforward from `due`."""
        if self._output is not None:
            setpoint = _setpoint(due, residual)
            feedforward = self._output.trimmed_feedforward(setpoint)
            return self._output.preview_command(setpoint, feedforward)
        error = now[:, POSITION] - self.twins.position
        command = self._pid.torque(
            error, now[:, VELOCITY], self.twins.velocity, due[:, TORQUE] + residual, self._period_s
        )
        self._pid.integrate()
        return command

    def _as_log(self, signals: Array) -> Log:
        """Return an episode's signals, (cycles, 3, n), as the control loop would log them."""
        target, position, command = signals.swapaxes(0, 1)
        time = self._period_s * np.arange(len(signals))
        command = resample(time - self.references.lead_cycles * self._period_s, time, command)
        joints = self._robot.joints
        return Log(Path("twin"), joints, time, position, target=target, command=command)

    def _restart(self, which: Mask) -> None:
        """Put new twins on their references, each at a random place of a random motion."""
        references = self.references
        count = int(which.sum())
        self._place[which] = self._random.choice(references.starts, count)
        changes = self._changes[references.motion_of_step[self._place[which]]]
        plants = self._randomization.draw_plants(self._random, changes)
        delay_s = plants.joints.delay_s + self.extra_delay_s
        plants = replace(plants, joints=plants.joints._replace(delay_s=delay_s))
        if self._members:
            self.twins.member[which] = self._random.integers(self._members, size=count)
        cycle = self._place * references.hold_cycles
        reference = references.rows[cycle]
        self.twins.restart(which, plants, reference[which, POSITION], reference[which, VELOCITY])
        self.error[which] = 0.0
        self._error_rate[which] = 0.0
        self._measured_error[which] = 0.0
        self._measured_error_rate[which] = 0.0
        self._feedforward_error[which] = 0.0
        # The limit on the torque's rate starts from the feedforward, as if it had been sent.
        self._pid.reset(which)
        last_command = 0.0 if self._pid.last_command is None else self._pid.last_command
        feedforward = reference[:, TORQUE] + self.residual[cycle]
        self._pid.last_command = np.where(which[:, None], feedforward, last_command)


def _setpoint(rows: Array, residual: Array | float) -> Setpoint:
    return Setpoint(
        rows[:, POSITION], rows[:, VELOCITY], rows[:, ACCELERATION], rows[:, TORQUE], residual
    )


def _actor_columns(layout: dict[str, np.ndarray], whole_pose: bool) -> np.ndarray:
    """Return the columns of an observation that each joint's actor sees, (n, d).

    What an identified model leaves is local to a joint, and the same in any pose: whatever does
    depend on the pose is for the basis layer. With the context, an actor also sees how the other
    joints move. A bare URDF misses weight too, which takes the pose and the others' torques.
    """
    pose_signals = (*PER_JOINT[:2], "q")
    own_signals = [name for name in layout if name not in (*pose_signals, PAYLOAD)]
    shared_signals = [PAYLOAD]
    if CONTEXT[0] in layout:
        shared_signals += ["a", "tanh(v / 0.04)"]
        if whole_pose:
            own_signals.append("q")
            shared_signals.append("q")
    elif whole_pose:
        shared_signals += [*PER_JOINT[:2], "model_torque"]
    own = np.column_stack([layout[name] for name in own_signals])
    shared = np.concatenate([layout[name] for name in shared_signals])
    return np.hstack([own, np.tile(shared, (len(own), 1))])
