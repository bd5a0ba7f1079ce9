"""Many simulated arms under the real feedback law and model torque, for a policy to trim."""

import numpy as np

from armtrim._arrays import Array
from armtrim._control.exercises import exercise
from armtrim._control.feedback import Feedback
from armtrim._control.feedforward import DynamicsStage
from armtrim._model.actuator import MAX_DELAY_S, ROTOR
from armtrim._model.compensation import as_commanded
from armtrim._model.labels import Purpose
from armtrim._model.policy import observe
from armtrim._model.rigid import RigidBody
from armtrim._model.version import Version
from armtrim._robot.robot import Robot, drive_of
from armtrim_sim._arm import SimulatedArms

HOLD_S = 0.01  # an action that lasts a single cycle moves the arm less than the noise does
EPISODE_S = 12.0


class Environment:
    """Arrays are (arms, ...). Every episode takes new arms through new motions."""

    def __init__(self, robot: Robot, version: Version, count: int, seed: int) -> None:
        self.count, self.purpose = count, Purpose.trained(robot, "feedforward")
        version = as_commanded(version, robot)
        self._robot, self._version = robot, version
        self._random = np.random.default_rng([seed, 1])
        self._period_s = drive_of(robot).period_s
        self._hold = max(round(HOLD_S / self._period_s), 1)
        self.episode_steps = round(EPISODE_S / (self._hold * self._period_s))
        # The integral carries over between episodes, as it does on an arm that stays enabled.
        self._feedback = Feedback(robot, version.physics.actuators)
        physics = version.physics
        links = RigidBody(robot, physics.inertias).joint_inertia(robot._home)
        self._inertia = links + physics.actuators.coefficients[:, ROTOR]

    def reset(self) -> Array:
        """Start an episode, and return all its observations, (steps, arms, 7 n).

        They are known in advance because they depend on the reference alone.
        """
        cycles = self.episode_steps * self._hold
        time = self._period_s * np.arange(cycles + 2 + round(2 * MAX_DELAY_S / self._period_s))
        plans, observations = [], []
        for _ in range(self.count):
            reference = exercise(self._robot, self._random, EPISODE_S).sample(time)
            model = DynamicsStage(self._robot, self._version).process(reference, time[cycles])
            signals = (reference.position, reference.velocity, model.torque)
            plans.append([signal[: cycles + 1] for signal in signals])
            # A held action stands in for those around the middle of its hold.
            middles = slice(self._hold // 2, cycles, self._hold)
            observations.append(observe(model.motion, model.torque)[middles])
        self._target, self._target_velocity, self._model_torque = np.transpose(plans, (1, 2, 0, 3))
        seed = int(self._random.integers(1 << 32))
        self._arms = SimulatedArms(self._robot, count=self.count, seed=seed)
        self._cycle = 0
        return np.stack(observations, axis=1)

    def step(self, residual: Array) -> Array:
        """Hold `residual`, and return the torque that the feedforward lacked meanwhile.

        That is J e'' + feedback. Unlike the error e, it answers to an action at once.
        """
        error_rate = self._error_rate()
        feedback = np.zeros_like(residual)
        for _ in range(self._hold):
            reading, now = self._arms.read(), self._cycle
            forward = self._model_torque[now] + residual
            error = self._target[now] - reading.position
            velocities = (self._target_velocity[now], reading.velocity)
            command = self._feedback.torque(error, *velocities, forward, self._period_s)
            self._feedback.integrate()
            self._arms.advance(command)
            feedback += (command - forward) / self._hold
            self._cycle += 1
        error_acceleration = (self._error_rate() - error_rate) / (self._hold * self._period_s)
        return self._inertia * error_acceleration + feedback

    def _error_rate(self) -> Array:
        return self._target_velocity[self._cycle] - self._arms.true_velocity
