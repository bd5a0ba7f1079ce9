"""Runs trajectory optimisation on a spline, in stages of rising strictness."""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np

from armtrim.arrays import Array
from armtrim_motion.kernels.lbfgs import SCRATCH_ROWS, StepControl, minimise
from armtrim_motion.kernels.tables import CELL, LANES, Table, Tables, new_table
from armtrim_motion.kernels.trajopt import SUPPORT, Problem, Weights
from armtrim_motion.kernels.verification import sample_motion
from armtrim_motion.planning.collision_model import CollisionModel
from armtrim_motion.planning.plan import Plan
from armtrim_motion.planning.retiming import checked_plan, is_at_rest, with_short_ramps
from armtrim_motion.planning.spline import Spline, basis, ghost_points

SPANS = 20
COARSE_SPANS = 10
# The quick stages leave out the pairs of links that the guess keeps this far apart, and the torque
# if the guess uses less than this fraction of its limits.
_FAR_APART_M = 0.04
_LIGHT_USAGE = 0.6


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
        length, bending: The weights of those terms, relative to the size of the motion.
        activation: How near a limit must be to count in the Hessian, as a fraction of it.
        control: The damping of the steps, and how many may stall.
    """

    evaluations: int
    tolerance: float
    limits: float
    torque: float
    collision: float
    margin_m: float
    passes: int
    allowed_if_moving: float = 1.0
    length: float = 0.03
    bending: float = 1e-4
    activation: float = 0.1
    control: StepControl = StepControl()  # noqa: RUF009 (it is immutable)


# The first attempt from rest. These were tuned for the least planning time and duration together,
# on the first 10 problems of each family in `armtrim bench plan`.
_COARSE_STAGE = Stage(
    evaluations=60,
    tolerance=0.015,
    limits=2.3,
    torque=20.0,
    collision=180.0,
    margin_m=0.03,
    passes=1,
    length=0.045,
    bending=2e-5,
    activation=0.5,
    control=StepControl(damping=0.016, time_damping=0.2, patience=2),
)
_QUICK_STAGE = Stage(
    evaluations=45,
    tolerance=3.5e-3,
    limits=12.0,
    torque=850.0,
    collision=3e3,
    margin_m=0.016,
    passes=1,
    bending=1e-3,
    activation=0.2,
    control=StepControl(damping=0.14, time_damping=1.6, patience=2),
)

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


def refine_quickly(
    arm: CollisionModel, start: Array, guess: Spline, min_duration_s: float
) -> Plan | None:
    """Like `refine`, for a start at rest and a guess of COARSE_SPANS, which are later doubled.

    It leaves out the terms that are unlikely to matter. If the check fails, they all come back.
    """
    tables = _without_far_pairs(arm, guess)
    coarse_stage = _COARSE_STAGE
    quick_stage = _QUICK_STAGE
    if _peak_usage(arm, guess) < _LIGHT_USAGE:
        coarse_stage = replace(coarse_stage, torque=0.0)
        quick_stage = replace(quick_stage, torque=0.0)
    spline = optimise(arm, start, guess, coarse_stage, min_duration_s, tables).subdivided()
    spline = optimise(arm, start, spline, quick_stage, min_duration_s, tables)
    goal = guess.points[-1]
    plan = checked_plan(arm, with_short_ramps(arm, spline), start, goal, min_duration_s)
    return plan or _refine_strictly(arm, start, spline, goal, min_duration_s)


def refine(arm: CollisionModel, start: Array, guess: Spline, min_duration_s: float) -> Plan | None:
    """Optimise a guess ever more strictly until it passes the check, or else return None."""
    spline = optimise(arm, start, guess, ROUGH_STAGE, min_duration_s)
    return _refine_strictly(arm, start, spline, guess.points[-1], min_duration_s)


def _refine_strictly(
    arm: CollisionModel, start: Array, spline: Spline, goal: Array, min_duration_s: float
) -> Plan | None:
    for stage in FINE_STAGES:
        spline = optimise(arm, start, spline, stage, min_duration_s)
        candidate = with_short_ramps(arm, spline) if is_at_rest(start) else spline
        plan = checked_plan(arm, candidate, start, goal, min_duration_s)
        if plan is not None:
            return plan
    return None


def _without_far_pairs(arm: CollisionModel, guess: Spline) -> Tables:
    gaps_m = arm.item_gaps(guess.points[2:-2], _FAR_APART_M).min(axis=0)
    pairs = arm.tables.pairs
    return arm.tables._replace(pairs=pairs[gaps_m[pairs[:, 0], pairs[:, 1]] < _FAR_APART_M])


def _peak_usage(arm: CollisionModel, spline: Spline) -> float:
    """Return the largest fraction of a torque limit that a spline uses at its knots."""
    times = spline.knot_times
    results = np.empty((5, len(times), len(arm.joints)))
    return sample_motion(arm.tables, spline.points, spline.interval_s, times, results)[0]


def optimise(
    arm: CollisionModel,
    start: Array,
    guess: Spline,
    stage: Stage,
    min_duration_s: float,
    tables: Tables | None = None,
) -> Spline:
    """Return the spline that one stage makes of a guess, by default with the arm's own tables."""
    problem = build_problem(arm, start, guess, stage, min_duration_s)
    x = np.append(guess.points, math.log(guess.interval_s))
    scratch = np.zeros((SCRATCH_ROWS, len(x)))
    minimise(
        tables or arm.tables, problem, x, scratch, stage.evaluations, stage.tolerance, stage.control
    )
    interval_s = math.exp(x[-1])
    points = np.clip(x[:-1].reshape(guess.points.shape), arm.joints["lower"], arm.joints["upper"])
    points[:3] = ghost_points(start, interval_s)
    return Spline(points, interval_s)


def build_problem(
    arm: CollisionModel, start: Array, guess: Spline, stage: Stage, min_duration_s: float
) -> Problem:
    """Return the kernel's description of one stage, with its scratch space."""
    # Length and bending are measured relative to the size of the motion.
    extent = guess.points.max(axis=0) - guess.points.min(axis=0)
    squared_extent = max(extent @ extent, 1e-4)
    weights = Weights(
        length=stage.length / squared_extent,
        bending=stage.bending / squared_extent,
        limits=stage.limits,
        torque=stage.torque,
        collision=stage.collision,
        allowed=1.0 if is_at_rest(start) else stage.allowed_if_moving,
        margin_m=stage.margin_m,
        self_margin_m=stage.margin_m / 2,
        min_interval_s=min_duration_s / guess.spans,
        activation=stage.activation,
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
        gradients_by_unknown=np.empty(LANES * width),
    )


@functools.cache
def _basis_table(passes: int) -> Table:
    """Return the basis at a span's samples. The first is on the knot, where torque peaks."""
    samples = passes * LANES
    weights = basis(np.arange(samples) / samples).reshape(3, passes, LANES, SUPPORT)
    cells = new_table(CELL, passes * 3 * SUPPORT).reshape(passes, 3, SUPPORT)
    cells["value"][..., 0, :] = weights.transpose(1, 0, 3, 2)
    return cells
