"""Fits one joint's stiffness and damping, by Newton's method.

The encoder reads the link, so the link's torque L is known from the rigid model. The motor is at
q + compliance (L - damping_s L'), and what it needs beyond L is its own inertia, friction and
ripple along that motion. Stiffness shows where the link rings, and in the ripple's phase.
"""

import numpy as np
import torch
from torch import Tensor

from armtrim._arrays import Array
from armtrim._model import actuator as term
from armtrim._model.actuator import Actuators
from armtrim_dynamics import hessian, newton
from armtrim_learn._spring_rows import ROW_S, SMOOTHING_S, Rows

BLOCK_S = 1.0  # errors in different blocks count as independent
TWIST_RAD, DAMPING_S = 0.02, 0.003  # the sizes to expect, at the torque limit
EVIDENCE_S = 0.1  # how long one row's worth of independent evidence takes


class JointFit:
    """The unknowns count from the rigid fit's values, each in units of its prior's deviation."""

    def __init__(self, rows: Rows, actuators: Actuators, joint: int, limit: float) -> None:
        used, known = rows.usable[:, joint], actuators.coefficients[joint]
        time, link, load = rows.time[used], rows.link[:, used, joint], rows.load[:, used, joint]
        self._blocks = torch.from_numpy(np.unique(time // BLOCK_S, return_inverse=True)[1])
        self._link, self._load = torch.from_numpy(link), torch.from_numpy(load)
        self._torque = torch.from_numpy(rows.torque[used, joint])
        self._ripple_per_rad = rate = float(actuators.ripple_per_rad[joint])
        self._swing = self._link[0] - self._link[0].mean()
        # What the filter makes of a ripple whose frequency sweeps.
        chirp = 1 - 1j * rate * link[2] * SMOOTHING_S**2
        passed = np.exp(-np.square(rate * link[1] * SMOOTHING_S) / (2 * chirp)) / np.sqrt(chirp)
        self._passed = torch.from_numpy(np.array([np.abs(passed), np.angle(passed)]))
        age, direction = (time - time.mean()) / np.ptp(time), np.sign(link[1])
        plain = [direction, direction * np.abs(load[0]), load[0], np.ones_like(age)]
        plain += [link[1] * age, link[1] * age**2]  # viscous friction falls as the joint warms
        self._plain = torch.from_numpy(np.array(plain))
        inertia = known[term.ROTOR] + 1e-3 * limit
        table = [
            (0.0, TWIST_RAD / limit), (0.0, DAMPING_S), (0.0, inertia),
            (known[term.ROTOR], inertia), (known[term.VISCOUS], 0.1 * limit),
            (known[term.RIPPLE_SIN], 0.02 * limit), (known[term.RIPPLE_COS], 0.02 * limit),
            (0.0, 0.01 * rate), (known[term.BACKLASH], 5e-4),
            (known[term.COULOMB], 0.1 * limit), (known[term.LOAD], 0.1), (1.0, 0.1),
            (known[term.OFFSET], 0.1 * limit), (0.0, 0.1 * limit), (0.0, 0.1 * limit),
        ]  # fmt: skip
        self._start, self._spread = torch.tensor(table, dtype=torch.float64).T

    def errors(self, x: Tensor) -> Tensor:
        values = self._start + self._spread * x
        compliance, damping_s, misplaced, rotor, viscous, sine, cosine, rate, backlash = values[:9]
        # A rigid fit cannot tell a first link's inertia from its rotor's.
        load = self._load - misplaced * self._link[2:]
        angle, speed, acceleration = self._link[:3] + compliance * (load[:3] - damping_s * load[1:])
        angle = angle + backlash * self._load[0].sign() / 2
        phase = self._ripple_per_rad * angle + rate * self._swing + self._passed[1]
        ripple = self._passed[0] * (sine * phase.sin() + cosine * phase.cos())
        motor = (rotor + misplaced) * acceleration + viscous * speed + ripple
        return motor - misplaced * self._link[2] + values[9:] @ self._plain - self._torque

    def fit(self) -> tuple[Array, Array, Array]:
        """The spring, half its 95 % interval, and the ripple's sine, cosine and rate."""
        x, weight = torch.zeros_like(self._start), 1.0

        def loss(x: Tensor) -> Tensor:
            return (weight * self.errors(x).square().sum() + x @ x) / 2

        for _ in range(2):
            weight = ROW_S / EVIDENCE_S / (float(self.errors(x).square().mean()) + 1e-18)
            x = newton(loss, x, warm_start=0, iterations=25, tolerance=1e-7, max_step=1.0).x
        inverse = torch.linalg.pinv(hessian(loss, x))
        # Errors are correlated in time, so the scatter of the blocks' gradients sets the scale.
        slopes = torch.func.jacfwd(self.errors)(x) * (weight * self.errors(x))[:, None]
        blocks = slopes.new_zeros(int(self._blocks.max()) + 1, len(x)).index_add(
            0, self._blocks, slopes
        )
        covariance = inverse @ (blocks.T @ blocks + torch.eye(len(x))) @ inverse
        values = (self._start + self._spread * x).numpy()
        margins = (1.96 * self._spread * covariance.diagonal().sqrt()).numpy()
        sine, cosine, faster = values[5:8]
        ripple = complex(sine, cosine) * np.exp(-1j * faster * float(self._link[0].mean()))
        return (
            values[:2],
            margins[:2],
            np.array([ripple.real, ripple.imag, self._ripple_per_rad + faster]),
        )
