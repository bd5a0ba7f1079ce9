"""The feedback loop, linearised about several poses: how it rings, and how much delay it bears.

Friction and the torque limits are left out. Friction only adds damping, and a warm or unloaded
joint may have little of it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from armtrim.control.pid import INTEGRAL_SHARE
from armtrim.errors import ArmtrimError
from armtrim.model.dynamics import Physics, torque_scale
from armtrim.reference.random_motions import random_trajectory
from armtrim.robot.profile import Gains
from armtrim.robot.robot import Robot, drive_of
from armtrim_dynamics import Dynamics, rollout
from armtrim_dynamics.diagnostics import conditioning_problem
from armtrim_dynamics.sources import identified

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


# MERGED: Short motions of an identified arm under the feedback law, differentiable in the gains.

STEPS, ARMS = 250, 64
# How far each trial's arm is from its model: that is what feedback is there for.
MASS_ERROR, FRICTION_ERROR, PUSH_SHARE = 0.1, 0.5, 0.005
_MOTION_S = 120.0


class Trials:
    def __init__(self, robot: Robot, physics: Physics, random: np.random.Generator) -> None:
        self.dynamics, self.period_s = Dynamics(robot), drive_of(robot).period_s
        self.delay_s = torch.tensor(physics.actuators.delay_s)
        model = identified(robot, self.dynamics.tree, physics)
        self.motion = random_trajectory(robot, random, max(_MOTION_S, 4 * STEPS * self.period_s))
        self._limit = torch.tensor(torque_scale(robot))
        mass = self.dynamics.mass_matrix(torch.tensor(robot.home)[None], model)[0]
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


# MERGED: Descends on the feedback gains through rollouts, and never leaves the required delay margin.

POSES = 2000
LEARNING_RATE = 0.1  # on the gains' logarithms
RINGING_PRICE_PER_S = 12.0  # against the logarithm of the error
GAIN_RESERVE = 1.1  # the margin also holds on an arm this much lighter, or stronger, than its model
SIGNIFICANT_DIGITS = 4
_MAX_RETREATS = 40


@dataclass(frozen=True)
class Outcome:
    gains: Gains
    rms_rad: float  # on trials that tuning never saw
    delay_margin_s: float


def tune(
    robot: Robot, physics: Physics, margin_s: float, iterations: int, seed: int,
    report: Callable[[float], None],
) -> tuple[Outcome, Outcome]:  # fmt: skip
    """The profile's gains and the tuned ones."""
    torch.set_num_threads(1)  # tensors this small gain nothing from more, and runs repeat exactly
    random = np.random.default_rng([seed, 1])
    trials = Trials(robot, physics, random)
    masses = _extreme_masses(robot, trials)
    loop = LinearLoop(masses, trials.delay_s, trials.period_s)
    guarded = LinearLoop(masses / GAIN_RESERVE, trials.delay_s, trials.period_s)
    stated = drive_of(robot).gains
    given = torch.tensor([stated.kp, stated.kd, stated.ki], dtype=torch.float64)
    start = _stable_start(given, guarded, margin_s)
    exponent = torch.zeros_like(start, requires_grad=True)
    optimiser = torch.optim.Adam([exponent], LEARNING_RATE, betas=(0.7, 0.95))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, iterations)
    for iteration in range(iterations):
        gains, before = _gains(start, exponent), exponent.detach().clone()
        ringing_s = guarded.ringing_s(gains, margin_s).mean()
        optimiser.zero_grad()
        (trials.errors(gains, random).log().mean() + RINGING_PRICE_PER_S * ringing_s).backward()
        optimiser.step()
        schedule.step()
        with torch.no_grad():
            steps = (before.lerp(exponent, 0.5**k) for k in range(8))
            stable = (x for x in steps if guarded.is_stable(_rounded(_gains(start, x)), margin_s))
            exponent.copy_(next(stable, before))
        report((iteration + 1) / iterations)
    unseen = Trials(robot, physics, np.random.default_rng([seed, 2]))

    def outcome(gains: Tensor) -> Outcome:
        errors = unseen.errors(gains, np.random.default_rng([seed, 3]))
        kp, kd, ki = gains.tolist()
        rms_rad = float(errors.square().mean().sqrt())
        return Outcome(Gains(kp=kp, kd=kd, ki=ki), rms_rad, loop.delay_margin_s(gains))

    return outcome(given), outcome(_rounded(_gains(start, exponent.detach())))


def _gains(start: Tensor, exponent: Tensor | float = 0.0) -> Tensor:
    """The integral's corner, ki / kp, stays an octave below kp / kd. A faster one hunts against
    static friction, which the smooth friction of the trials cannot show."""
    kp, kd, ki = start * torch.as_tensor(exponent).exp()
    return torch.stack([kp, kd, ki.minimum(kp * kp / kd / 2)])


def _extreme_masses(robot: Robot, trials: Trials) -> Tensor:
    """Mass matrices at home and, over the whole range of the joints, where each joint is lightest
    (least delay margin) and heaviest (least damping)."""
    limits, home = robot.limits, robot.home
    low, high = np.maximum(limits.lower, home - np.pi), np.minimum(limits.upper, home + np.pi)
    poses = np.vstack([home, np.random.default_rng(0).uniform(low, high, (POSES, len(home)))])
    masses = trials.dynamics.mass_matrix(torch.tensor(poses), trials.model)
    if problem := conditioning_problem(trials.dynamics.tree, masses):
        raise ArmtrimError(f"this model cannot be simulated: {problem}")
    lightest = torch.linalg.inv(masses).diagonal(dim1=1, dim2=2).argmax(0)
    heaviest = masses.diagonal(dim1=1, dim2=2).argmax(0)
    return masses[sorted({0, *lightest.tolist(), *heaviest.tolist()})]


def _stable_start(gains: Tensor, loop: LinearLoop, margin_s: float) -> Tensor:
    """The given gains, slowed down until they have the margin."""
    if loop.is_stable(_gains(gains), margin_s):
        return _slowed(gains, loop, margin_s)
    kp, kd, ki = gains
    heaviest = loop.mass.diagonal(dim1=1, dim2=2).amax(0)
    lightest = 1 / torch.linalg.inv(loop.mass).diagonal(dim1=1, dim2=2).amax(0)
    critical = 2 * (kp * heaviest).sqrt()  # slowing down leaves the damping ratio as it is
    damped = torch.stack([kp, kd.clamp(critical / 2, critical), ki])
    # Each joint alone first, or one fast wrist would soften the whole arm.
    alone = [
        _slowed(joint, LinearLoop(inertia.view(1, 1, 1), delay_s, loop.period_s), margin_s)
        for joint, inertia, delay_s in zip(
            damped.split(1, dim=1), lightest, loop.delay_s.split(1), strict=True
        )
    ]
    return _slowed(torch.cat(alone, dim=1), loop, margin_s)


def _slowed(gains: Tensor, loop: LinearLoop, margin_s: float) -> Tensor:
    kp, kd, ki = gains
    for retreat in range(_MAX_RETREATS):
        pace = 0.8**retreat
        slower = _gains(torch.stack([kp * pace**2, kd * pace, ki * pace**3]))
        if loop.is_stable(_rounded(slower), margin_s):
            return slower
    raise ArmtrimError(f"found no gains that are stable with {1e3 * margin_s:g} ms more delay")


def _rounded(gains: Tensor) -> Tensor:
    """As the profile will hold them."""
    return gains.new_tensor([[float(f"{x:.{SIGNIFICANT_DIGITS}g}") for x in row] for row in gains])
