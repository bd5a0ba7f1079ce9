"""Runs the optimiser on a spline, in stages of rising strictness."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from armtrim._arrays import Array
from armtrim_motion._arm import Arm
from armtrim_motion._kernels import lbfgs, tables
from armtrim_motion._kernels.objective import SUPPORT, Problem, Weights
from armtrim_motion._kernels.tables import LANES, Table, new_table
from armtrim_motion._spline import Spline, basis, ghosts

SPANS = 20
LENGTH, BENDING = 0.03, 1e-4


@dataclass(frozen=True)
class Stage:
    evaluations: int
    tolerance: float
    limits: float
    torque: float
    collision: float
    margin_m: float
    passes: int  # LANES samples each, in every span
    moving_share: float  # of the limits. From rest it is 1, since the timing is mended afterwards


ROUGH = Stage(20, 1e-2, 6.0, 30.0, 1.5e3, 0.015, 1, 0.95)
FINE = (
    Stage(20, 4e-3, 60.0, 400.0, 2e4, 0.01, 1, 0.97),
    Stage(25, 2e-3, 600.0, 5e3, 2e5, 0.006, 2, 0.95),
    Stage(50, 1e-3, 3e3, 3e4, 3e6, 0.003, 4, 0.92),
)


@functools.cache
def _basis_cells(passes: int) -> Table:
    """Samples start on the knots, where acceleration and so torque peak."""
    weights = basis(np.arange(passes * LANES) / (passes * LANES))
    cells = new_table(tables.CELL, passes * 3 * SUPPORT).reshape(passes, 3, SUPPORT)
    cells["value"][..., 0, :] = weights.reshape(3, passes, LANES, SUPPORT).transpose(1, 0, 3, 2)
    return cells


def problem_for(
    arm: Arm, start: Array, seed: Spline, stage: Stage, min_duration_s: float
) -> Problem:
    size = max(np.sum(np.square(np.ptp(seed.points, axis=0))), 1e-4)
    weights = Weights(
        LENGTH / size,
        BENDING / size,
        stage.limits,
        stage.torque,
        stage.collision,
        stage.moving_share if start[1:].any() else 1.0,
        stage.margin_m,
        stage.margin_m / 2,
        min_duration_s / seed.spans,
    )
    count, width = seed.points.size + 1, SUPPORT * len(arm.joints) + 2 * LANES
    scratch = np.empty(count), np.empty((count, width)), np.zeros((LANES, width))
    return Problem(weights, start, _basis_cells(stage.passes), *scratch)


def optimised(arm: Arm, start: Array, seed: Spline, stage: Stage, min_duration_s: float) -> Spline:
    problem = problem_for(arm, start, seed, stage, min_duration_s)
    x = np.append(seed.points, math.log(seed.interval_s))
    scratch = np.zeros((lbfgs.ROWS, len(x)))
    lbfgs.minimise(arm.tables, problem, x, scratch, stage.evaluations, stage.tolerance)
    points, interval_s = x[:-1].reshape(seed.points.shape), math.exp(x[-1])
    points = np.clip(points, arm.joints["lower"], arm.joints["upper"])
    points[:3] = ghosts(start, interval_s)
    return Spline(points, interval_s)
