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
    """(taps, n): the share of the command from 0, 1, ... cycles ago in the torque that acts now."""
    cycles = delay_s / period_s
    ages = torch.arange(math.ceil(cycles.max()) + 1, dtype=delay_s.dtype)
    return (1 - (ages[:, None] - cycles).abs()).clamp(min=0)


@dataclass(frozen=True, eq=False)
class LinearLoop:
    """`gains` are (3, n): kp, kd and ki."""

    mass: Tensor  # (poses, n, n)
    delay_s: Tensor  # (n,)
    period_s: float

    def is_stable(self, gains: Tensor, extra_s: float) -> bool:
        radius = torch.linalg.eigvals(self._transition(gains.detach(), extra_s)).abs().max()
        return bool(radius < 1 + 1e-9)  # without integral gain, an idle state sits at exactly 1

    def delay_margin_s(self, gains: Tensor) -> float:
        """The most delay that can be added at every pose, up to MAX_MARGIN_S."""
        stable, unstable = 0.0, 4 * self.period_s
        while stable < MAX_MARGIN_S and self.is_stable(gains, unstable):
            stable, unstable = unstable, min(2 * unstable, MAX_MARGIN_S)
        while unstable - stable > _RESOLUTION_S:
            middle = (stable + unstable) / 2
            stable, unstable = (
                (middle, unstable) if self.is_stable(gains, middle) else (stable, middle)
            )
        return stable

    def ringing_s(self, gains: Tensor, extra_s: float) -> Tensor:
        """(poses, n): the integral of kinetic energy after a kick on each joint, over its start.

        It is smooth in the gains and grows without bound toward instability: a barrier.
        """
        count, step = gains.shape[1], self._transition(gains, extra_s)
        speeds = slice(count, 2 * count)
        energy = torch.zeros_like(step)
        energy[:, speeds, speeds] = self.mass
        for _ in range(math.ceil(math.log2(_HORIZON_S / self.period_s))):  # doubles the time summed
            energy, step = energy + step.mT @ energy @ step, step @ step
        kicked = energy[:, speeds, speeds].diagonal(dim1=1, dim2=2)
        return self.period_s * kicked / self.mass.diagonal(dim1=1, dim2=2)

    def _transition(self, gains: Tensor, extra_s: float) -> Tensor:
        """One cycle. Each name below is the matrix that picks its quantity from the state."""
        h, (kp, kd, ki) = self.period_s, gains[..., None]
        weights = tap_weights(self.delay_s + extra_s, h)
        count = gains.shape[1]
        parts = torch.eye((3 + len(weights)) * count, dtype=gains.dtype).split(count)
        position, velocity, measured_velocity, integral, *sent = parts
        commands = torch.stack([integral - kp * position - kd * measured_velocity, *sent])
        acceleration = torch.linalg.solve(self.mass, (weights[..., None] * commands).sum(0)[None])
        mean_velocity = velocity + h / 2 * acceleration  # what differencing an encoder gives
        following = [position + h * mean_velocity, velocity + h * acceleration, mean_velocity]
        following += [integral - h * ki * position, *commands[:-1]]
        return torch.cat(torch.broadcast_tensors(*following), 1)
