"""Descends on the feedback gains through rollouts, and never leaves the required delay margin."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from armtrim._errors import ArmtrimError
from armtrim._model.physics import Physics
from armtrim._robot.profile import Gains
from armtrim._robot.robot import Robot, drive_of
from armtrim_dynamics._diagnostics import conditioning_problem
from armtrim_learn._tuning.margin import LinearLoop
from armtrim_learn._tuning.trials import Trials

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
    limits, home = robot._limits, robot._home
    low, high = np.maximum(limits.lower, home - np.pi), np.minimum(limits.upper, home + np.pi)
    poses = np.vstack([home, np.random.default_rng(0).uniform(low, high, (POSES, len(home)))])
    masses = trials.dynamics.mass_matrix(torch.tensor(poses), trials.model)
    if problem := conditioning_problem(trials.dynamics._tree, masses):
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
