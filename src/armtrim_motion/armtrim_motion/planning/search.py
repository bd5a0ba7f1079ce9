"""A seed, optimisation and a dense check, over again until one passes."""

import functools
import itertools
import math
import time as wall
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from armtrim.arrays import Array, resample
from armtrim.errors import InputError
from armtrim.model.dynamics import motor_torque, torque_scale
from armtrim.model.friction import Actuators
from armtrim.signals import Motion
from armtrim_motion.kernels import tables, trajopt
from armtrim_motion.kernels.rrt_connect import Search, find_path
from armtrim_motion.kernels.tables import LANES, Table, new_table
from armtrim_motion.kernels.trajopt import SUPPORT, Problem, Weights
from armtrim_motion.planning.collision_model import CollisionModel
from armtrim_motion.planning.ik import LIMIT_SLACK, MAX_STANDING_USAGE
from armtrim_motion.planning.spline import (
    OUT_OF_TIME,
    TOO_HEAVY,
    Plan,
    PlanningError,
    Spline,
    basis,
    ghosts,
)

# MERGED: Times a spline as tightly as the limits allow, and checks every sample of it.

STEP_S = 0.005
MAX_DURATION_S = 600.0
_MAX_SPANS = 160
_END_TOLERANCE = 1e-6
_ROUNDING = 1 + 1e-6
_ROOTS = np.array([[1], [1 / 2], [1 / 3]])


def finished(
    arm: CollisionModel, spline: Spline, start: Array, goal: Array, min_duration_s: float
) -> Plan | None:
    """None if it misses an end, breaks a limit or touches anything. From rest, it is retimed."""
    max_rates, actuators, from_rest = arm.joints["max_rates"].T, arm.actuators, not start[1:].any()
    stretch = float(((spline.hull_rates() / max_rates) ** _ROOTS).max())
    for _ in range(8 if from_rest else 1):
        wanted_s = max(spline.duration_s * stretch, min_duration_s)
        steps = math.ceil((wanted_s if from_rest else spline.duration_s) / STEP_S)
        if steps * STEP_S > MAX_DURATION_S:
            return None
        if from_rest:
            spline = Spline(spline.points, steps * STEP_S / spline.spans)
        time = np.arange(steps + 1) * STEP_S
        states = spline.states(np.append(time, spline.knot_times))
        rigid, usage = arm.torques(states)
        motion, torque = Motion(time, *states[:, : len(time)]), rigid[: len(time)]
        if actuators is not None:
            torque = _with_actuators(arm, actuators, motion, torque)
            whole = np.abs(torque) / arm.joints["max_torque"]
            usage[: len(time)] = np.maximum(usage[: len(time)], whole)
        if usage.max() <= 1:
            break
        # Whatever is beyond the standing load falls with the square of the pace, or nearly so.
        standing, over = arm.torques(states[:1])[1], usage > 1
        if standing.max() >= 1:
            return None
        stretch = 1.001 * math.sqrt(((usage - standing)[over] / (1 - standing[over])).max())
    else:
        return None
    peaks = np.vstack([np.abs(states[1:]).max(axis=1), spline.hull_rates()[2]])
    lower, upper = arm.joints["lower"] - LIMIT_SLACK, arm.joints["upper"] + LIMIT_SLACK
    ends = (states[:, 0] - start, states[0, steps] - goal, states[1:, steps])
    sound = (
        (peaks <= _ROUNDING * max_rates).all()
        and ((lower <= states[0]) & (states[0] <= upper)).all()
        and all(np.abs(miss).max() < _END_TOLERANCE for miss in ends)
    )
    if not sound or arm.first_contact(motion.position):
        return None
    return Plan(time, motion.position, motion.velocity, motion.acceleration, torque, spline=spline)


def with_short_ramps(arm: CollisionModel, spline: Spline) -> Spline | None:
    """The same path on closer knots, if the arm can speed up in much less than a knot interval.

    A spline from rest to rest loses two intervals, which is a tenth of a slow arm's motion.
    """
    speed, _, _ = spline.hull_rates()
    _, acceleration, jerk = arm.joints["max_rates"].T
    ramp_s = 1.5 * max((speed / acceleration).max(), np.sqrt(2 * speed / jerk).max(), STEP_S)
    spans = min(int(spline.duration_s / ramp_s), _MAX_SPANS)
    if spans < 2 * spline.spans:
        return None
    even = np.concatenate([[0, 0], np.arange(spans - 1) / (spans - 2), [1, 1]])
    points = spline.states(spline.interval_s * np.interp(even, *_cruising(spline.spans)))[0]
    points[:3], points[-3:] = spline.points[0], spline.points[-1]
    return Spline(points, spline.duration_s / spans)


@functools.cache
def _cruising(spans: int) -> tuple[Array, Array]:
    """The share of the way that a spline has gone, at top speed wherever it can; and when."""
    phase = np.linspace(0, spans, 16 * spans)
    points = np.clip((np.arange(spans + 3) - 2) / (spans - 2), 0, 1)
    return Spline(points[:, None], 1.0).states(phase)[0, :, 0], phase


def _with_actuators(
    arm: CollisionModel, actuators: Actuators, motion: Motion, rigid: Array
) -> Array:
    motors, load = actuators.motors(motion), actuators.to_motors(rigid)
    extra, _ = motor_torque(actuators, motors, load, torque_scale(arm.robot), None)
    return rigid + actuators.to_joints(extra)


_PATIENT_ATTEMPTS = 2  # before a motion that stops at every corner is good enough


def search(
    sampler: "Sampler",
    start: Array,
    goals: Array,
    deadline: float,
    seed: int,
    min_duration_s: float,
) -> Plan:
    """From the state `start`, (3, n), to one of `goals`. It makes at least one attempt."""
    arm, from_rest, paths, heavy = sampler.arm, not start[1:].any(), 0, 0
    if (np.abs(goals[0] - start[0]) > MAX_DURATION_S * arm.joints["max_rates"][:, 0]).any():
        raise InputError(f"at these speed limits the motion would pass {MAX_DURATION_S:g} s")
    stop = resting_place(arm, start)
    origin = start[0] if from_rest or arm.contact(stop) else stop
    for attempt in itertools.count():
        path = sampler.path(origin, goals, attempt, seed)
        if path is not None:
            spans = SPANS + 8 * min(attempt, 3)
            guess = along(arm, start, path, spans, min_duration_s)
            plan, paths = refined(arm, start, guess, min_duration_s), paths + 1
            if not plan and from_rest and paths > _PATIENT_ATTEMPTS:
                plan = finished(arm, stopping_at_corners(path), start, path[-1], min_duration_s)
            if plan:
                return plan
            heavy += _too_heavy(arm, path)
        if wall.monotonic() > deadline:
            break
    if paths and heavy == paths:
        raise PlanningError(TOO_HEAVY, "a free path exists, but on none found can it be held")
    found = "no motion along the free paths kept to the limits" if paths else "no free path"
    if held := np.array(arm.robot.joints)[arm.joints["lower"] == arm.joints["upper"]].tolist():
        found += f" without moving {', '.join(held):.300}, which the goal leaves out"
    raise PlanningError(OUT_OF_TIME, f"{found} (attempts: {attempt + 1})")


def refined(arm: CollisionModel, start: Array, guess: Spline, min_duration_s: float) -> Plan | None:
    spline = optimised(arm, start, guess, ROUGH, min_duration_s)
    for stage in FINE:
        spline = optimised(arm, start, spline, stage, min_duration_s)
        quicker = None if start[1:].any() else with_short_ramps(arm, spline)
        if plan := finished(arm, quicker or spline, start, guess.points[-1], min_duration_s):
            return plan
    return None


def _too_heavy(arm: CollisionModel, path: Array) -> bool:
    share = np.linspace(0, 1, 8)[:, None, None]
    poses = (path[:-1] + share * np.diff(path, axis=0)).reshape(1, -1, path.shape[1])
    return bool(arm.torques(poses)[1].max() > 1)


# MERGED: First guesses for the optimiser: a free path by sampling, and splines along it.

_CAPACITY = 8192
STRIDE_M, REACH_RAD, SHORTCUTS, DRAWS = 0.08, 1.0, 30, 20_000


class Sampler:
    def __init__(self, arm: CollisionModel) -> None:
        self.arm, count = arm, len(arm.joints)
        self._nodes, self._path = np.empty((2, _CAPACITY, count)), np.empty((2 * _CAPACITY, count))
        self._marks = np.empty((3, 2, _CAPACITY), np.int64)

    def path(self, start: Array, goals: Array, attempt: int, seed: int) -> Array | None:
        """Corners, (M, n). Later attempts look closer, and keep to where the arm can stand."""
        ends, max_usage = np.vstack([start, goals]), math.inf
        if attempt:  # with some torque to spare, if the ends have any
            at_ends = self.arm.torques(ends[None])[1].max() + 1e-9
            max_usage = max(MAX_STANDING_USAGE - 0.02 / attempt, at_ends)
        search = Search(
            STRIDE_M / 2 ** min(attempt, 4),
            max_usage,
            REACH_RAD / (1 + attempt % 3),
            DRAWS * min(1 + attempt, 5),
            SHORTCUTS,
            (seed + 7919 * attempt) % 2**32,
        )
        scratch = (self._nodes, self._marks, self._path)
        count = find_path(self.arm.tables, search, ends, self.arm.box(ends), *scratch)
        return self._path[:count].copy() if count else None


def resting_place(arm: CollisionModel, start: Array) -> Array:
    """Roughly where the arm would stop, if it braked from the state `start`."""
    place = start[0] + start[1] * _braking_s(arm, start) / 2
    return np.clip(place, arm.joints["lower"], arm.joints["upper"])


def _braking_s(arm: CollisionModel, start: Array) -> float:
    _, acceleration, jerk = arm.joints["max_rates"].T
    return float((1.3 * np.abs(start[1]) / acceleration + 2 * np.abs(start[2]) / jerk).max())


def along(
    arm: CollisionModel, start: Array, path: Array, spans: int, min_duration_s: float
) -> Spline:
    """Speeds up, runs along the path at the limit, and slows down. It cuts the corners."""
    speed, acceleration, jerk = arm.joints["max_rates"].T
    steps = np.abs(np.diff(path, axis=0))
    marks = np.append(0, np.cumsum((steps / speed).max(axis=1) + 1e-12))  # at full speed, in s
    travel = steps.sum(axis=0)
    spurt_s = math.sqrt((travel / acceleration).max())
    ramp_s = min(spurt_s**2 / marks[-1], spurt_s)
    duration_s = max(marks[-1] + ramp_s, 2 * ramp_s, np.cbrt(32 * travel / jerk).max())
    duration_s += (braking_s := _braking_s(arm, start))
    middles = (np.arange(spans - 2) + 0.5) / (spans - 2)
    pace = np.minimum(np.minimum(middles, 1 - middles), ramp_s / (duration_s + 1e-9) + 1e-9)
    progress = np.concatenate([[0, 0, 0], np.cumsum(pace) / pace.sum(), [1, 1]])
    points = resample(progress * marks[-1], marks, path)
    interval_s = max(duration_s / (spans - 2), min_duration_s / spans)
    if braking_s:  # on top, a cubic from the start's state to the path's first corner
        u = np.minimum((np.arange(spans + 3) - 1)[:, None] * interval_s / braking_s, 1)
        points += (1 - u) ** 2 * ((1 + 2 * u) * (start[0] - path[0]) + u * braking_s * start[1])
    points[:3], points[-3:] = ghosts(start, interval_s), path[-1]
    return Spline(points, interval_s)


def stopping_at_corners(path: Array, points_each: int = 12) -> Spline:
    """Follows the path exactly, so it is free if the path is. Its timing is still to be set."""
    share = (1 - np.cos(np.linspace(0, np.pi, points_each)))[1:-1, None] / 2
    parts = [np.vstack([a, a, a, a + share * (b - a)]) for a, b in pairwise(path)]
    return Spline(np.vstack([*parts, path[[-1, -1, -1]]]), 1.0)


def continuing(
    previous: Spline, since_s: float, goal: Array, spans: int, min_duration_s: float
) -> Spline:
    """What is left of a motion after `since_s`, bent toward a new goal."""
    interval_s = max(previous.duration_s - since_s, min_duration_s) / spans
    position, _, acceleration = previous.states(since_s + interval_s * np.arange(-1, spans + 2))
    points = position - acceleration * interval_s**2 / 6
    share = np.clip((np.arange(spans + 3) - 2) / (spans - 2), 0, 1)[:, None]
    points += share**2 * (3 - 2 * share) * (goal - previous.points[-1])
    points[-3:] = goal
    return Spline(points, interval_s)


# MERGED: Runs the optimiser on a spline, in stages of rising strictness.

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
    arm: CollisionModel, start: Array, seed: Spline, stage: Stage, min_duration_s: float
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


def optimised(
    arm: CollisionModel, start: Array, seed: Spline, stage: Stage, min_duration_s: float
) -> Spline:
    problem = problem_for(arm, start, seed, stage, min_duration_s)
    x = np.append(seed.points, math.log(seed.interval_s))
    scratch = np.zeros((trajopt.ROWS, len(x)))
    trajopt.minimise(arm.tables, problem, x, scratch, stage.evaluations, stage.tolerance)
    points, interval_s = x[:-1].reshape(seed.points.shape), math.exp(x[-1])
    points = np.clip(points, arm.joints["lower"], arm.joints["upper"])
    points[:3] = ghosts(start, interval_s)
    return Spline(points, interval_s)
