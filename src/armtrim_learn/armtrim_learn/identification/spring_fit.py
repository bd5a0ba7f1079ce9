"""Fits one joint's stiffness and damping, by Newton's method.

The encoder reads the link, so the link's torque L is known from the rigid model. The motor is at
q + compliance (L - damping_s L'), and what it needs beyond L is its own inertia, friction and
ripple along that motion. Stiffness shows where the link rings, and in the ripple's phase.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from armtrim.arrays import Array
from armtrim.model.friction import (
    BACKLASH,
    COULOMB,
    LOAD,
    OFFSET,
    RIPPLE_COS,
    RIPPLE_SIN,
    ROTOR,
    VISCOUS,
    Actuators,
)
from armtrim.model.rigid_body import RigidBody
from armtrim.robot.robot import Robot
from armtrim_dynamics import hessian, newton
from armtrim_learn.identification.priors import inertia_spread
from armtrim_learn.identification.spring_signals import ROW_STEP_S, SMOOTHING_S, SpringSignals

BLOCK_S = 1.0  # Errors in different blocks count as independent.
CORRELATION_S = 0.1  # how long one row's worth of independent evidence takes
# The sizes to expect.
TWIST_RAD = 0.02  # at the torque limit
DAMPING_S = 0.003
TORQUE_LAG_S = 0.002  # by which the logged torque may trail the logged position
# The rows give a value and its first two rates, from its samples one step before, now and after.
_STENCIL_STEP_S = 0.001
_DIFFERENCES = np.array([[0, 1, 0], [-0.5, 0, 0.5], [1, -2, 1]])
_STENCILS = _DIFFERENCES / _STENCIL_STEP_S ** np.arange(3)[:, None]


class Linearisation(NamedTuple):
    """A joint's torque errors and their derivatives, in units of the noise."""

    errors: Array  # (T,)
    by_unknowns: Array  # (T, unknowns)
    by_load: Array  # (4, T): by the link's torque at the same time, and by its derivatives


class JointSpring(NamedTuple):
    """One joint's result."""

    values: Array  # the compliance and damping_s
    margins: Array  # half of the 95 % interval of each
    ripple: Array  # the ripple's sine, cosine and frequency, over the motor's angle


class SpringFit:
    """The least-squares problem of one flexible joint.

    Attributes:
        x: The unknowns, in the order of `_priors`. Each counts from the rigid fit's value, in
            units of its prior's deviation.
    """

    def __init__(
        self, signals: SpringSignals, actuators: Actuators, joint: int, torque_limit: float
    ) -> None:
        usable = signals.usable[:, joint]
        time = signals.time[usable]
        link = signals.link[:, usable, joint]
        load = signals.load[:, usable, joint]
        self._blocks = np.unique(time // BLOCK_S, return_inverse=True)[1]
        self._link = torch.from_numpy(link)
        self._load = torch.from_numpy(load)
        self._torque = torch.from_numpy(signals.torque[0, usable, joint])
        self._angle_from_mean = self._link[0] - self._link[0].mean()

        # The filter's response to a ripple whose frequency sweeps.
        frequency = float(actuators.ripple_per_rad[joint])
        chirp = 1 - 1j * frequency * link[2] * SMOOTHING_S**2
        exponent = -np.square(frequency * link[1] * SMOOTHING_S) / (2 * chirp)
        response = np.exp(exponent) / np.sqrt(chirp)
        self._ripple_per_rad = frequency
        self._filter_gain = torch.from_numpy(np.abs(response))
        self._filter_phase = torch.from_numpy(np.angle(response))

        elapsed = (time - time.mean()) / np.ptp(time)
        direction = np.sign(link[1])
        linear_terms = [
            direction,
            direction * np.abs(load[0]),
            np.ones_like(elapsed),
            link[1] * elapsed,  # Viscous friction falls as the joint warms.
            link[1] * elapsed**2,
            -signals.torque[1, usable, joint],
        ]
        self._linear_terms = torch.from_numpy(np.array(linear_terms))

        priors = _priors(actuators.coefficients[joint], frequency, torque_limit)
        self._mean, self._spread = torch.tensor(priors, dtype=torch.float64).T
        self.x = torch.zeros_like(self._mean)
        self._weight = 1.0

    def errors(self, x: Tensor, load: Tensor | None = None) -> Tensor:
        """Return the modelled torque less the measured, (T,), optionally under another load."""
        if load is None:
            load = self._load
        values = self._mean + self._spread * x
        compliance, damping_s, moved_inertia, rotor, viscous = values[:5]
        sine, cosine, frequency_change, backlash, load_gain = values[5:10]
        # A rigid fit cannot tell a first link's inertia from its rotor's, so some may move over.
        load = load_gain * load - moved_inertia * self._link[2:]
        angle, speed, acceleration = self._link[:3] + compliance * (load[:3] - damping_s * load[1:])
        angle = angle + backlash * self._load[0].sign() / 2
        phase = self._ripple_per_rad * angle + frequency_change * self._angle_from_mean
        phase = phase + self._filter_phase
        ripple = self._filter_gain * (sine * phase.sin() + cosine * phase.cos())
        motor = (rotor + moved_inertia) * acceleration + viscous * speed + ripple
        return motor + load[0] + values[10:] @ self._linear_terms - self._torque

    def loss(self, x: Tensor) -> Tensor:
        """Return the negative log posterior."""
        return (self._weight * self.errors(x).square().sum() + x @ x) / 2

    def solve(self, start: Tensor | None = None) -> None:
        """Move `x` to the optimum. The errors at the start give the size of the noise."""
        x = self.x if start is None else start
        variance = float(self.errors(x).square().mean()) + 1e-18
        self._weight = ROW_STEP_S / CORRELATION_S / variance
        self.x = newton(self.loss, x, warm_start=0, iterations=25, tolerance=1e-5, max_step=1.0).x

    def linearise(self) -> Linearisation:
        """Return the errors and their derivatives at `x`."""
        load = self._load.clone().requires_grad_()
        errors = self.errors(self.x, load)
        (by_load,) = torch.autograd.grad(errors.sum(), load)
        by_unknowns = torch.func.jacfwd(self.errors)(self.x)
        scale = self._weight**0.5
        return Linearisation(
            scale * errors.detach().numpy(), scale * by_unknowns.numpy(), scale * by_load.numpy()
        )

    def result(self) -> JointSpring:
        """Return the spring at `x`, with its intervals and the ripple."""
        errors, by_unknowns, _ = self.linearise()
        inverse = np.linalg.pinv(hessian(self.loss, self.x).numpy())
        # Errors are correlated in time, so the scatter of the blocks' gradients sets the scale.
        gradients = np.zeros((self._blocks.max() + 1, len(self.x)))
        np.add.at(gradients, self._blocks, by_unknowns * errors[:, None])
        covariance = inverse @ (gradients.T @ gradients + np.eye(len(self.x))) @ inverse
        values = (self._mean + self._spread * self.x).numpy()
        margins = 1.96 * self._spread.numpy() * np.sqrt(covariance.diagonal())

        sine, cosine, frequency_change = values[5:8]
        mean_angle = float(self._link[0].mean())
        phasor = complex(sine, cosine) * np.exp(-1j * frequency_change * mean_angle)
        ripple = np.array([phasor.real, phasor.imag, self._ripple_per_rad + frequency_change])
        return JointSpring(values[:2], margins[:2], ripple)


def _priors(rigid: Array, ripple_per_rad: float, limit: float) -> list[tuple[float, float]]:
    """Return the mean and the deviation of each unknown, from the rigid fit's terms."""
    inertia = rigid[ROTOR] + 1e-3 * limit
    return [
        (0.0, TWIST_RAD / limit),  # compliance
        (0.0, DAMPING_S),
        (0.0, inertia),  # the inertia that moves from the link to the rotor
        (rigid[ROTOR], inertia),
        (rigid[VISCOUS], 0.1 * limit),
        (rigid[RIPPLE_SIN], 0.02 * limit),
        (rigid[RIPPLE_COS], 0.02 * limit),
        (0.0, 0.01 * ripple_per_rad),  # the change in the ripple's frequency
        (rigid[BACKLASH], 5e-4),
        (1.0, 0.1),  # the gain on the link's torque
        (rigid[COULOMB], 0.1 * limit),
        (rigid[LOAD], 0.1),
        (rigid[OFFSET], 0.1 * limit),
        (0.0, 0.1 * limit),  # the linear drift of viscous friction
        (0.0, 0.1 * limit),  # its quadratic drift
        (0.0, TORQUE_LAG_S),
    ]


def inertia_change(robot: Robot, signals: SpringSignals, fits: dict[int, SpringFit]) -> Array:
    """Return one Gauss-Newton step on the links' inertias, (bodies, 10), with the springs in place.

    A rigid fit takes part of the ringing for inertia, which would bias stiffness by a tenth. Each
    joint's own unknowns follow the step, through their Schur complement.
    """
    spread = inertia_spread(robot)
    rigid_body = RigidBody(robot)
    linear = {joint: fit.linearise() for joint, fit in fits.items()}
    by_inertias = {joint: np.zeros((len(linear[joint].errors), spread.size)) for joint in fits}
    shifts_s = (-_STENCIL_STEP_S, 0, _STENCIL_STEP_S)
    for shift_s, stencil in zip(shifts_s, _STENCILS.T, strict=True):
        taylor = [shift_s**order / math.factorial(order) for order in range(4)]
        q, v, a = (np.tensordot(taylor, signals.link[k : k + 4], 1) for k in range(3))
        regressor = rigid_body.regressor(q, v, a)
        for joint in fits:
            columns = regressor[signals.usable[:, joint], joint] * spread.ravel()
            by_inertias[joint] += (stencil @ linear[joint].by_load[:3])[:, None] * columns

    curvature = np.eye(spread.size)
    gradient = np.zeros(spread.size)
    for joint, (errors, own, _) in linear.items():
        shared = by_inertias[joint]
        cross = own.T @ shared
        own_curvature = own.T @ own + np.eye(len(cross))
        curvature += shared.T @ shared - cross.T @ np.linalg.solve(own_curvature, cross)
        gradient += shared.T @ errors
    return -spread * np.linalg.solve(curvature, gradient).reshape(spread.shape)
