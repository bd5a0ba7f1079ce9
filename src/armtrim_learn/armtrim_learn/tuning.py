"""Descends on the feedback gains through rollouts, and never leaves the required delay margin.

Gains are (3, n) here, and their rows are kp, kd and ki.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from armtrim.errors import ArmtrimError
from armtrim.model.dynamics import Physics
from armtrim.robot.profile import Gains
from armtrim.robot.robot import Robot
from armtrim_dynamics.diagnostics import conditioning_problem
from armtrim_learn.feedback.linear_loop import LinearLoop
from armtrim_learn.feedback.trials import Trials

POSES = 2000
LEARNING_RATE = 0.1  # on the gains' logarithms
RINGING_COST_PER_S = 12.0  # against the logarithm of the error
GAIN_RESERVE = 1.1  # The margin also holds on an arm this much lighter or stronger than its model.
SIGNIFICANT_DIGITS = 4
_MAX_HALVINGS = 8
_MAX_SLOWDOWNS = 40


@dataclass(frozen=True)
class Outcome:
    """A set of gains, with its RMS error on trials that tuning never saw, and its delay margin."""

    gains: Gains
    rms_rad: float
    delay_margin_s: float


def tune(
    robot: Robot,
    physics: Physics,
    margin_s: float,
    iterations: int,
    seed: int,
    report: Callable[[float], None],
) -> tuple[Outcome, Outcome]:
    """Return the profile's gains, and tuned ones that stay stable with `margin_s` more delay."""
    torch.set_num_threads(1)  # Tensors this small gain nothing from more, and runs repeat exactly.
    random = np.random.default_rng([seed, 1])
    trials = Trials(robot, physics, random)
    masses = _extreme_masses(robot, trials)
    loop = LinearLoop(masses, trials.delay_s, trials.period_s)
    worst_case = LinearLoop(masses / GAIN_RESERVE, trials.delay_s, trials.period_s)
    stated = robot.drive.gains
    given = torch.tensor([stated.kp, stated.kd, stated.ki], dtype=torch.float64)
    start = _stable_start(given, worst_case, margin_s)

    def gains_at(log_factors: Tensor) -> Tensor:
        return _with_slow_integral(start * log_factors.exp())

    def stable_step(before: Tensor, after: Tensor) -> Tensor:
        """Halve the step until it keeps the margin, or else give it up."""
        for halvings in range(_MAX_HALVINGS):
            candidate = before.lerp(after, 0.5**halvings)
            if worst_case.is_stable(_rounded(gains_at(candidate)), margin_s):
                return candidate
        return before

    log_factors = torch.zeros_like(start, requires_grad=True)
    optimiser = torch.optim.Adam([log_factors], LEARNING_RATE, betas=(0.7, 0.95))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, iterations)
    for iteration in range(iterations):
        before = log_factors.detach().clone()
        gains = gains_at(log_factors)
        ringing_s = worst_case.ringing_s(gains, margin_s).mean()
        loss = trials.errors(gains, random).log().mean() + RINGING_COST_PER_S * ringing_s
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        with torch.no_grad():
            log_factors.copy_(stable_step(before, log_factors))
        report((iteration + 1) / iterations)

    held_out = Trials(robot, physics, np.random.default_rng([seed, 2]))

    def outcome(gains: Tensor) -> Outcome:
        errors = held_out.errors(gains, np.random.default_rng([seed, 3]))
        rms_rad = float(errors.square().mean().sqrt())
        kp, kd, ki = gains.tolist()
        return Outcome(Gains(kp=kp, kd=kd, ki=ki), rms_rad, loop.delay_margin_s(gains))

    return outcome(given), outcome(_rounded(gains_at(log_factors.detach())))


def _with_slow_integral(gains: Tensor) -> Tensor:
    """Keep the integral's corner, ki / kp, an octave below kp / kd.

    A faster one hunts against static friction, which the trials' smooth friction cannot show.
    """
    kp, kd, ki = gains
    return torch.stack([kp, kd, ki.minimum(kp * kp / kd / 2)])


def _extreme_masses(robot: Robot, trials: Trials) -> Tensor:
    """Return the mass matrices at home, and wherever a joint is lightest or heaviest.

    The lightest has the least delay margin, and the heaviest has the least damping.
    """
    home = robot.home
    lower = np.maximum(robot.limits.lower, home - np.pi)
    upper = np.minimum(robot.limits.upper, home + np.pi)
    poses = np.vstack([home, np.random.default_rng(0).uniform(lower, upper, (POSES, len(home)))])
    masses = trials.dynamics.mass_matrix(torch.tensor(poses), trials.model)
    problem = conditioning_problem(trials.dynamics.tree, masses)
    if problem:
        raise ArmtrimError(f"this model cannot be simulated: {problem}")
    lightest = torch.linalg.inv(masses).diagonal(dim1=1, dim2=2).argmax(0)
    heaviest = masses.diagonal(dim1=1, dim2=2).argmax(0)
    return masses[sorted({0, *lightest.tolist(), *heaviest.tolist()})]


def _stable_start(gains: Tensor, loop: LinearLoop, margin_s: float) -> Tensor:
    """Return the given gains, slowed down until they have the margin."""
    if loop.is_stable(_with_slow_integral(gains), margin_s):
        return _slowed(gains, loop, margin_s)
    heaviest = loop.mass.diagonal(dim1=1, dim2=2).amax(0)
    lightest = 1 / torch.linalg.inv(loop.mass).diagonal(dim1=1, dim2=2).amax(0)
    # Slowing down leaves the damping ratio as it is, so bring that between 0.5 and 1 first.
    kp, kd, ki = gains
    critical_kd = 2 * (kp * heaviest).sqrt()
    damped = torch.stack([kp, kd.clamp(critical_kd / 2, critical_kd), ki])
    # Slow each joint alone first, or one fast wrist would soften the whole arm.
    columns = []
    for joint, inertia in enumerate(lightest):
        own = slice(joint, joint + 1)
        one_joint = LinearLoop(inertia.view(1, 1, 1), loop.delay_s[own], loop.period_s)
        columns.append(_slowed(damped[:, own], one_joint, margin_s))
    return _slowed(torch.cat(columns, dim=1), loop, margin_s)


def _slowed(gains: Tensor, loop: LinearLoop, margin_s: float) -> Tensor:
    """Lower the loop's bandwidth in steps, at the same damping ratio, until it has the margin."""
    kp, kd, ki = gains
    for slowdowns in range(_MAX_SLOWDOWNS):
        factor = 0.8**slowdowns
        slower = _with_slow_integral(torch.stack([kp * factor**2, kd * factor, ki * factor**3]))
        if loop.is_stable(_rounded(slower), margin_s):
            return slower
    raise ArmtrimError(f"found no gains that are stable with {1e3 * margin_s:g} ms more delay")


def _rounded(gains: Tensor) -> Tensor:
    """Return the gains as the profile will hold them."""
    return gains.new_tensor([[float(f"{x:.{SIGNIFICANT_DIGITS}g}") for x in row] for row in gains])
