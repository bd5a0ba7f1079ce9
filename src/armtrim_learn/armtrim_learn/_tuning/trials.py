"""Short motions of an identified arm under the feedback law, differentiable in the gains."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from armtrim._control.exercises import exercise
from armtrim._control.feedback import INTEGRAL_SHARE
from armtrim._model.physics import Physics, torque_scale
from armtrim._robot.robot import Robot, drive_of
from armtrim_dynamics import Dynamics, rollout
from armtrim_dynamics._sources import identified
from armtrim_learn._tuning.margin import tap_weights

STEPS, ARMS = 250, 64
# How far each trial's arm is from its model: that is what feedback is there for.
MASS_ERROR, FRICTION_ERROR, PUSH_SHARE = 0.1, 0.5, 0.005
_MOTION_S = 120.0


class Trials:
    def __init__(self, robot: Robot, physics: Physics, random: np.random.Generator) -> None:
        self.dynamics, self.period_s = Dynamics(robot), drive_of(robot).period_s
        self.delay_s = torch.tensor(physics.actuators.delay_s)
        model = identified(robot, self.dynamics._tree, physics)
        self.motion = exercise(robot, random, max(_MOTION_S, 4 * STEPS * self.period_s))
        self._limit = torch.tensor(torque_scale(robot))
        mass = self.dynamics.mass_matrix(torch.tensor(robot._home)[None], model)[0]
        assert isinstance(model.smoothing_rad_s, Tensor)
        assert model.coulomb is not None
        # Friction that could reverse a joint within one step would make the integrator chatter.
        one_step = 2 * model.coulomb * self.period_s * torch.linalg.pinv(mass).diagonal()
        self.model = replace(model, smoothing_rad_s=model.smoothing_rad_s.maximum(one_step))

    def errors(self, gains: Tensor, random: np.random.Generator) -> Tensor:
        """Each joint's RMS error, (n,), over new trials. `gains` are (3, n): kp, kd and ki."""
        h, (kp, kd, ki), model = self.period_s, gains, self.model
        starts = random.uniform(0, self.motion.end_s - STEPS * h, ARMS)
        motion = self.motion.sample((starts + h * np.arange(STEPS + 1)[:, None]).ravel())
        q, v, a = map(torch.tensor, (motion.position, motion.velocity, motion.acceleration))
        signals = torch.stack([q, v, self.dynamics.inverse(q, v, a, model)])
        target, target_velocity, forward = signals.unflatten(1, (-1, ARMS))

        def varied(values: Tensor | None, error: float) -> Tensor:
            assert values is not None
            shape = (ARMS, len(values), *[1] * (values.ndim - 1))
            return values * torch.tensor(random.uniform(1 - error, 1 + error, shape))

        arms = replace(
            model,
            inertias=varied(model.inertias, MASS_ERROR),
            coulomb=varied(model.coulomb, FRICTION_ERROR),
            viscous=varied(model.viscous, FRICTION_ERROR),
        )
        push = self._limit * torch.tensor(random.uniform(-PUSH_SHARE, PUSH_SHARE, target[0].shape))
        weights, bound = tap_weights(self.delay_s, h)[:, None], INTEGRAL_SHARE * self._limit

        def control(step: int, q: Tensor, v: Tensor, memory: tuple) -> tuple[Tensor, tuple]:
            integral, sent = memory
            error = target[step] - q
            feedback = kp * error + kd * (target_velocity[step] - v) + integral
            sent = torch.cat([feedback[None], sent[:-1]])
            # The feedforward is read one delay ahead, so only the feedback arrives late.
            torque = (forward[step] + (weights * sent).sum(0)).clamp(-self._limit, self._limit)
            return torque + push, ((integral + h * ki * error).clamp(-bound, bound), sent)

        memory = (torch.zeros_like(push), push.new_zeros(len(weights), *push.shape))
        start = (target[0], target_velocity[0])
        positions, _ = rollout(
            self.dynamics, *start, control, h, steps=STEPS, memory=memory, parameters=arms
        )
        return (positions - target.transpose(0, 1)).square().mean((0, 1)).sqrt()
