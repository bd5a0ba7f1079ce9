"""The feedback loop, linearised about several poses: how it rings, and how much delay it bears.

Friction and the torque limits are left out. Friction only adds damping, and a warm or unloaded
joint may have little of it.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

MAX_MARGIN_S = 0.1
_HORIZON_S = 4.0
_RESOLUTION_S = 1e-4


def tap_weights(delay_s: Tensor, period_s: float) -> Tensor:
    """Return the weight, (taps, n), of the command from 0, 1, ... cycles ago in the torque now."""
    cycles = delay_s / period_s
    ages = torch.arange(math.ceil(cycles.max()) + 1, dtype=delay_s.dtype)
    return (1 - (ages[:, None] - cycles).abs()).clamp(min=0)


@dataclass(frozen=True, eq=False)
class LinearLoop:
    """A sampled PID loop around delayed, frictionless masses.

    Its methods take `gains`, (3, n), whose rows are kp, kd and ki.

    Attributes:
        mass: The mass matrix at each pose, (poses, n, n).
        delay_s: From each joint's command to its torque, (n,).
        period_s: The control period.
    """

    mass: Tensor
    delay_s: Tensor
    period_s: float

    def is_stable(self, gains: Tensor, extra_s: float) -> bool:
        """Return whether the loop is stable at every pose, with `extra_s` more delay."""
        radius = torch.linalg.eigvals(self._transition(gains.detach(), extra_s)).abs().max()
        return bool(radius < 1 + 1e-9)  # Without integral gain, an idle state sits at exactly 1.

    def delay_margin_s(self, gains: Tensor) -> float:
        """Return the most delay that can be added at every pose, up to MAX_MARGIN_S."""
        stable_s = 0.0
        unstable_s = 4 * self.period_s
        while stable_s < MAX_MARGIN_S and self.is_stable(gains, unstable_s):
            stable_s = unstable_s
            unstable_s = min(2 * unstable_s, MAX_MARGIN_S)
        while unstable_s - stable_s > _RESOLUTION_S:
            middle_s = (stable_s + unstable_s) / 2
            if self.is_stable(gains, middle_s):
                stable_s = middle_s
            else:
                unstable_s = middle_s
        return stable_s

    def ringing_s(self, gains: Tensor, extra_s: float) -> Tensor:
        """Return the integral of kinetic energy after a kick on each joint, over its first value.

        The result is (poses, n). It is smooth in the gains and grows without bound toward
        instability, so it serves as a barrier.
        """
        count = gains.shape[1]
        velocities = slice(count, 2 * count)
        transition = self._transition(gains, extra_s)
        energy = torch.zeros_like(transition)
        energy[:, velocities, velocities] = self.mass
        # Each pass doubles the time over which the energy is summed.
        for _ in range(math.ceil(math.log2(_HORIZON_S / self.period_s))):
            energy = energy + transition.mT @ energy @ transition
            transition = transition @ transition
        after_kick = energy[:, velocities, velocities].diagonal(dim1=1, dim2=2)
        return self.period_s * after_kick / self.mass.diagonal(dim1=1, dim2=2)

    def _transition(self, gains: Tensor, extra_s: float) -> Tensor:
        """Return the matrix that advances the state by one cycle, at each pose."""
        h = self.period_s
        kp, kd, ki = gains[..., None]
        count = gains.shape[1]
        weights = tap_weights(self.delay_s + extra_s, h)
        # Each name below is the matrix that picks its quantity from the state.
        blocks = torch.eye((3 + len(weights)) * count, dtype=gains.dtype).split(count)
        position, velocity, measured_velocity, integral, *past_commands = blocks
        commands = torch.stack([integral - kp * position - kd * measured_velocity, *past_commands])
        torque = (weights[..., None] * commands).sum(0)
        acceleration = torch.linalg.solve(self.mass, torque[None])
        mean_velocity = velocity + h / 2 * acceleration  # what differencing an encoder gives
        next_state = [
            position + h * mean_velocity,
            velocity + h * acceleration,
            mean_velocity,
            integral - h * ki * position,
            *commands[:-1],
        ]
        return torch.cat(torch.broadcast_tensors(*next_state), 1)
