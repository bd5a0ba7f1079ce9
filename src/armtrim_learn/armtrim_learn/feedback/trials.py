"""Short motions of an identified arm under the feedback law, differentiable in the gains."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from armtrim.control.pid import INTEGRAL_FRACTION
from armtrim.model.dynamics import Physics, torque_scale
from armtrim.reference.random_motions import random_trajectory
from armtrim.robot.robot import Robot
from armtrim_dynamics import Dynamics, rollout
from armtrim_dynamics.sources import identified
from armtrim_learn.feedback.linear_loop import tap_weights

STEPS = 250
ARMS = 64
# How far each trial's arm is from its model, which is what feedback is there for.
MASS_ERROR = 0.1
FRICTION_ERROR = 0.5
DISTURBANCE_FRACTION = 0.005  # of the torque limit
_MOTION_S = 120.0


class Trials:
    """Batches of trials, each of STEPS cycles from somewhere in one long random trajectory.

    Attributes:
        dynamics: The arm's differentiable dynamics.
        model: Its identified parameters.
        period_s: The control period.
        delay_s: From each joint's command to its torque, (n,).
    """

    def __init__(self, robot: Robot, physics: Physics, random: np.random.Generator) -> None:
        self.dynamics = Dynamics(robot)
        self.period_s = robot.drive.period_s
        self.delay_s = torch.tensor(physics.actuators.delay_s)
        self._limit = torch.tensor(torque_scale(robot))
        duration_s = max(_MOTION_S, 4 * STEPS * self.period_s)
        self._trajectory = random_trajectory(robot, random, duration_s)

        # Friction that could reverse a joint within one step would make the integrator chatter.
        model = identified(robot, self.dynamics.tree, physics)
        assert isinstance(model.smoothing_rad_s, Tensor)
        assert model.coulomb is not None
        mass = self.dynamics.mass_matrix(torch.tensor(robot.home)[None], model)[0]
        min_smoothing = 2 * model.coulomb * self.period_s * torch.linalg.pinv(mass).diagonal()
        self.model = replace(model, smoothing_rad_s=model.smoothing_rad_s.maximum(min_smoothing))

    def errors(self, gains: Tensor, random: np.random.Generator) -> Tensor:
        """Return each joint's RMS error, (n,), over new trials. `gains` are kp, kd and ki."""
        h = self.period_s
        kp, kd, ki = gains
        target, target_velocity, feedforward = self._references(random)
        arms = replace(
            self.model,
            inertias=_varied(self.model.inertias, MASS_ERROR, random),
            coulomb=_varied(self.model.coulomb, FRICTION_ERROR, random),
            viscous=_varied(self.model.viscous, FRICTION_ERROR, random),
        )
        fractions = random.uniform(-DISTURBANCE_FRACTION, DISTURBANCE_FRACTION, target[0].shape)
        disturbance = self._limit * torch.tensor(fractions)
        weights = tap_weights(self.delay_s, h)[:, None]
        max_integral = INTEGRAL_FRACTION * self._limit

        def control(step: int, q: Tensor, v: Tensor, memory: tuple) -> tuple[Tensor, tuple]:
            integral, sent = memory
            error = target[step] - q
            feedback = kp * error + kd * (target_velocity[step] - v) + integral
            sent = torch.cat([feedback[None], sent[:-1]])
            # The feedforward is read one delay ahead, so only the feedback arrives late.
            torque = (feedforward[step] + (weights * sent).sum(0)).clamp(-self._limit, self._limit)
            integral = (integral + h * ki * error).clamp(-max_integral, max_integral)
            return torque + disturbance, (integral, sent)

        no_integral = torch.zeros_like(disturbance)
        nothing_sent = disturbance.new_zeros(len(weights), *disturbance.shape)
        positions, _ = rollout(
            self.dynamics,
            target[0],
            target_velocity[0],
            control,
            h,
            steps=STEPS,
            memory=(no_integral, nothing_sent),
            parameters=arms,
        )
        return (positions - target.transpose(0, 1)).square().mean((0, 1)).sqrt()

    def _references(self, random: np.random.Generator) -> Tensor:
        """Return the trials' position, velocity and model torque, (3, STEPS + 1, ARMS, n)."""
        starts_s = random.uniform(0, self._trajectory.end_s - STEPS * self.period_s, ARMS)
        times = starts_s + self.period_s * np.arange(STEPS + 1)[:, None]
        motion = self._trajectory.sample(times.ravel())
        q = torch.tensor(motion.position)
        v = torch.tensor(motion.velocity)
        torque = self.dynamics.inverse(q, v, torch.tensor(motion.acceleration), self.model)
        return torch.stack([q, v, torque]).unflatten(1, (-1, ARMS))


def _varied(values: Tensor | None, error: float, random: np.random.Generator) -> Tensor:
    """Return `values` for each arm, with each body or joint scaled by a factor of its own."""
    assert values is not None
    factors = torch.tensor(random.uniform(1 - error, 1 + error, (ARMS, len(values))))
    return values * (factors if values.ndim == 1 else factors[..., None])
