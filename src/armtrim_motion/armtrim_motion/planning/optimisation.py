"""Runs trajectory optimisation on a spline, in stages of rising strictness."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from armtrim.arrays import Array
from armtrim_motion.kernels.lbfgs import SCRATCH_ROWS, minimise
from armtrim_motion.kernels.tables import CELL, LANES, Table, new_table
from armtrim_motion.kernels.trajopt import SUPPORT, Problem, Weights
from armtrim_motion.planning.collision_model import CollisionModel
from armtrim_motion.planning.plan import Plan
from armtrim_motion.planning.retiming import checked_plan, is_at_rest, with_short_ramps
from armtrim_motion.planning.spline import Spline, basis, ghost_points

SPANS = 20
_LENGTH_WEIGHT = 0.03
_BENDING_WEIGHT = 1e-4


@dataclass(frozen=True)
class Stage:
    """The settings of one run of the optimiser.

    Attributes:
        evaluations: The most evaluations of the objective.
        tolerance: The gain in cost below which a step counts as stalled.
        limits, torque, collision: The weights of those penalties.
        margin_m: The distance to an obstacle within which the collision penalty starts.
        passes: Each pass takes LANES samples in every span.
        allowed_if_moving: The fraction of each limit at which its penalty starts, for a moving
            start. From rest that is 1, since the motion is retimed afterwards.
    """

    evaluations: int
    tolerance: float
    limits: float
    torque: float
    collision: float
    margin_m: float
    passes: int
    allowed_if_moving: float


ROUGH_STAGE = Stage(
    evaluations=20,
    tolerance=1e-2,
    limits=6.0,
    torque=30.0,
    collision=1.5e3,
    margin_m=0.015,
    passes=1,
    allowed_if_moving=0.95,
)
FINE_STAGES = (
    Stage(
        evaluations=20,
        tolerance=4e-3,
        limits=60.0,
        torque=400.0,
        collision=2e4,
        margin_m=0.01,
        passes=1,
        allowed_if_moving=0.97,
    ),
    Stage(
        evaluations=25,
        tolerance=2e-3,
        limits=600.0,
        torque=5e3,
        collision=2e5,
        margin_m=0.006,
        passes=2,
        allowed_if_moving=0.95,
    ),
    Stage(
        evaluations=50,
        tolerance=1e-3,
        limits=3e3,
        torque=3e4,
        collision=3e6,
        margin_m=0.003,
        passes=4,
        allowed_if_moving=0.92,
    ),
)


def refine(arm: CollisionModel, start: Array, guess: Spline, min_duration_s: float) -> Plan | None:
    """Optimise a guess ever more strictly until it passes the check, or else return None."""
    goal = guess.points[-1]
    spline = optimise(arm, start, guess, ROUGH_STAGE, min_duration_s)
    for stage in FINE_STAGES:
        spline = optimise(arm, start, spline, stage, min_duration_s)
        candidate = with_short_ramps(arm, spline) if is_at_rest(start) else spline
        plan = checked_plan(arm, candidate, start, goal, min_duration_s)
        if plan is not None:
            return plan
    return None


def optimise(
    arm: CollisionModel, start: Array, guess: Spline, stage: Stage, min_duration_s: float
) -> Spline:
    """Return the spline that one stage of the optimiser makes of a guess."""
    problem = build_problem(arm, start, guess, stage, min_duration_s)
    x = np.append(guess.points, math.log(guess.interval_s))
    scratch = np.zeros((SCRATCH_ROWS, len(x)))
    minimise(arm.tables, problem, x, scratch, stage.evaluations, stage.tolerance)
    interval_s = math.exp(x[-1])
    points = np.clip(x[:-1].reshape(guess.points.shape), arm.joints["lower"], arm.joints["upper"])
    points[:3] = ghost_points(start, interval_s)
    return Spline(points, interval_s)


def build_problem(
    arm: CollisionModel, start: Array, guess: Spline, stage: Stage, min_duration_s: float
) -> Problem:
    """Return the kernel's description of one stage, with its scratch space."""
    # Length and bending are measured relative to the size of the motion.
    squared_extent = max(np.sum(np.square(np.ptp(guess.points, axis=0))), 1e-4)
    weights = Weights(
        length=_LENGTH_WEIGHT / squared_extent,
        bending=_BENDING_WEIGHT / squared_extent,
        limits=stage.limits,
        torque=stage.torque,
        collision=stage.collision,
        allowed=1.0 if is_at_rest(start) else stage.allowed_if_moving,
        margin_m=stage.margin_m,
        self_margin_m=stage.margin_m / 2,
        min_interval_s=min_duration_s / guess.spans,
    )
    unknowns = guess.points.size + 1
    width = SUPPORT * len(arm.joints) + 2 * LANES
    return Problem(
        weights=weights,
        start=start,
        basis=_basis_table(stage.passes),
        points=np.empty(unknowns),
        hessian=np.empty((unknowns, width)),
        sample_gradients=np.zeros((LANES, width)),
    )


@functools.cache
def _basis_table(passes: int) -> Table:
    """Return the basis at a span's samples. The first is on the knot, where torque peaks."""
    samples = passes * LANES
    weights = basis(np.arange(samples) / samples).reshape(3, passes, LANES, SUPPORT)
    cells = new_table(CELL, passes * 3 * SUPPORT).reshape(passes, 3, SUPPORT)
    cells["value"][..., 0, :] = weights.transpose(1, 0, 3, 2)
    return cells
