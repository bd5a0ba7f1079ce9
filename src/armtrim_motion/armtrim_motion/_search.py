"""A seed, optimisation and a dense check, over again until one passes."""

import itertools
import time as wall

import numpy as np

from armtrim._arrays import Array
from armtrim._errors import InputError
from armtrim_motion import _optimise as optimise
from armtrim_motion import _seeds as seeds
from armtrim_motion._arm import Arm
from armtrim_motion._finish import MAX_DURATION_S, finished, with_short_ramps
from armtrim_motion._results import OUT_OF_TIME, TOO_HEAVY, Plan, PlanningError
from armtrim_motion._spline import Spline

_PATIENT_ATTEMPTS = 2  # before a motion that stops at every corner is good enough


def search(
    sampler: seeds.Sampler,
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
    stop = seeds.resting_place(arm, start)
    origin = start[0] if from_rest or arm.contact(stop) else stop
    for attempt in itertools.count():
        path = sampler.path(origin, goals, attempt, seed)
        if path is not None:
            spans = optimise.SPANS + 8 * min(attempt, 3)
            guess = seeds.along(arm, start, path, spans, min_duration_s)
            plan, paths = refined(arm, start, guess, min_duration_s), paths + 1
            if not plan and from_rest and paths > _PATIENT_ATTEMPTS:
                plan = finished(
                    arm, seeds.stopping_at_corners(path), start, path[-1], min_duration_s
                )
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


def refined(arm: Arm, start: Array, guess: Spline, min_duration_s: float) -> Plan | None:
    spline = optimise.optimised(arm, start, guess, optimise.ROUGH, min_duration_s)
    for stage in optimise.FINE:
        spline = optimise.optimised(arm, start, spline, stage, min_duration_s)
        quicker = None if start[1:].any() else with_short_ramps(arm, spline)
        if plan := finished(arm, quicker or spline, start, guess.points[-1], min_duration_s):
            return plan
    return None


def _too_heavy(arm: Arm, path: Array) -> bool:
    share = np.linspace(0, 1, 8)[:, None, None]
    poses = (path[:-1] + share * np.diff(path, axis=0)).reshape(1, -1, path.shape[1])
    return bool(arm.torques(poses)[1].max() > 1)
