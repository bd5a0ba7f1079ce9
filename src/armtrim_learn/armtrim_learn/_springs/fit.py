"""Fits one joint's stiffness and damping, by Newton's method.

The encoder reads the link, so the link's torque L is known from the rigid model. The motor is at
q + compliance (L - damping_s L'), and what it needs beyond L is its own inertia, friction and
ripple along that motion. Stiffness shows where the link rings, and in the ripple's phase.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from armtrim._arrays import Array
from armtrim._model import actuator as term
from armtrim._model.actuator import Actuators
from armtrim_dynamics import hessian, newton
from armtrim_learn._springs.rows import ROW_S, SMOOTHING_S, Rows

BLOCK_S = 1.0  # errors in different blocks count as independent
TWIST_RAD, DAMPING_S = 0.02, 0.003  # the sizes to expect, at the torque limit
LAG_S = 0.002  # by which the logged torque may trail the logged position
EVIDENCE_S = 0.1  # how long one row's worth of independent evidence takes


class Linearised(NamedTuple):
    """In units of the noise."""

    errors: Array  # (T,)
    by_unknowns: Array  # (T, unknowns)
    by_load: Array  # (4, T): by the link's torque at the same time, and by its derivatives


class JointFit:
    """The unknowns count from the rigid fit's values, each in units of its prior's deviation."""

    def __init__(self, rows: Rows, actuators: Actuators, joint: int, limit: float) -> None:
        used, known = rows.usable[:, joint], actuators.coefficients[joint]
        time, link, load = rows.time[used], rows.link[:, used, joint], rows.load[:, used, joint]
        self._blocks = np.unique(time // BLOCK_S, return_inverse=True)[1]
        self._link, self._load = torch.from_numpy(link), torch.from_numpy(load)
        self._torque = torch.from_numpy(rows.torque[0, used, joint])
        self._ripple_per_rad = rate = float(actuators.ripple_per_rad[joint])
        self._swing = self._link[0] - self._link[0].mean()
        # What the filter makes of a ripple whose frequency sweeps.
        chirp = 1 - 1j * rate * link[2] * SMOOTHING_S**2
        passed = np.exp(-np.square(rate * link[1] * SMOOTHING_S) / (2 * chirp)) / np.sqrt(chirp)
        self._passed = torch.from_numpy(np.array([np.abs(passed), np.angle(passed)]))
        age, direction = (time - time.mean()) / np.ptp(time), np.sign(link[1])
        plain = [direction, direction * np.abs(load[0]), np.ones_like(age)]
        plain += [link[1] * age, link[1] * age**2]  # viscous friction falls as the joint warms
        self._plain = torch.from_numpy(np.array([*plain, -rows.torque[1, used, joint]]))
        inertia = known[term.ROTOR] + 1e-3 * limit
        table = [
            (0.0, TWIST_RAD / limit), (0.0, DAMPING_S), (0.0, inertia),
            (known[term.ROTOR], inertia), (known[term.VISCOUS], 0.1 * limit),
            (known[term.RIPPLE_SIN], 0.02 * limit), (known[term.RIPPLE_COS], 0.02 * limit),
            (0.0, 0.01 * rate), (known[term.BACKLASH], 5e-4), (1.0, 0.1),
            (known[term.COULOMB], 0.1 * limit), (known[term.LOAD], 0.1),
            (known[term.OFFSET], 0.1 * limit), (0.0, 0.1 * limit), (0.0, 0.1 * limit), (0.0, LAG_S),
        ]  # fmt: skip
        self._start, self._spread = torch.tensor(table, dtype=torch.float64).T
        self.x, self._weight = torch.zeros_like(self._start), 1.0

    def errors(self, x: Tensor, load: Tensor | None = None) -> Tensor:
        values = self._start + self._spread * x
        compliance, damping_s, misplaced, rotor, viscous, sine, cosine, rate, backlash = values[:9]
        # A rigid fit cannot tell a first link's inertia from its rotor's.
        load = values[9] * (self._load if load is None else load) - misplaced * self._link[2:]
        angle, speed, acceleration = self._link[:3] + compliance * (load[:3] - damping_s * load[1:])
        angle = angle + backlash * self._load[0].sign() / 2
        phase = self._ripple_per_rad * angle + rate * self._swing + self._passed[1]
        ripple = self._passed[0] * (sine * phase.sin() + cosine * phase.cos())
        motor = (rotor + misplaced) * acceleration + viscous * speed + ripple
        return motor + load[0] + values[10:] @ self._plain - self._torque

    def loss(self, x: Tensor) -> Tensor:
        return (self._weight * self.errors(x).square().sum() + x @ x) / 2

    def fit(self, start: Tensor | None = None) -> "JointFit":
        """The errors at the start tell the size of the noise."""
        x = self.x if start is None else start
        self._weight = ROW_S / EVIDENCE_S / (float(self.errors(x).square().mean()) + 1e-18)
        self.x = newton(self.loss, x, warm_start=0, iterations=25, tolerance=1e-5, max_step=1.0).x
        return self

    def linearised(self) -> Linearised:
        errors = self.errors(self.x, load := self._load.clone().requires_grad_())
        (by_load,) = torch.autograd.grad(errors.sum(), load)
        found = (errors.detach(), torch.func.jacfwd(self.errors)(self.x), by_load)
        return Linearised(*(self._weight**0.5 * x.numpy() for x in found))

    def result(self) -> tuple[Array, Array, Array]:
        """The spring, half its 95 % interval, and the ripple's sine, cosine and rate."""
        x, (errors, slopes, _) = self.x, self.linearised()
        inverse = np.linalg.pinv(hessian(self.loss, x).numpy())
        # Errors are correlated in time, so the scatter of the blocks' gradients sets the scale.
        blocks = np.zeros((self._blocks.max() + 1, len(x)))
        np.add.at(blocks, self._blocks, slopes * errors[:, None])
        covariance = inverse @ (blocks.T @ blocks + np.eye(len(x))) @ inverse
        values = (self._start + self._spread * x).numpy()
        margins = 1.96 * self._spread.numpy() * np.sqrt(covariance.diagonal())
        sine, cosine, faster = values[5:8]
        ripple = complex(sine, cosine) * np.exp(-1j * faster * float(self._link[0].mean()))
        return (
            values[:2],
            margins[:2],
            np.array([ripple.real, ripple.imag, self._ripple_per_rad + faster]),
        )
