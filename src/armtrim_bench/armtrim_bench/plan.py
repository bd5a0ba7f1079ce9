"""armtrim bench plan"""

import functools
import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import InputError
from armtrim.logs.read import write_log
from armtrim_bench.support.needs import missing
from armtrim_bench.support.problems import PAYLOADS, Problem, Suite
from armtrim_cli.console import note
from armtrim_motion import Planner, PlanningError, read_scene
from armtrim_motion.planning.moveit import read_request
from armtrim_motion.planning.search import STEP_S

TIME_LIMIT_S = 10.0
TUNED_ON = 10  # the first of each family; the others were first planned once the settings stood
OURS, RIVAL, CARELESS = "armtrim", "ompl_toppra", "armtrim_without_torque_limits"
Method = Callable[[Array, Array], Array | None]
METHOD = f"""\
MotionBenchMaker's problems in simulation: a Panda with 3 kg at panda_grasptarget, and a UR5, at \
15 rad/s² and the URDFs' other limits. Every motion is written to CSV and judged by \
check_plan.py, which also says which problems are well posed. `success` is the share of those \
with a valid motion within {TIME_LIMIT_S:g} s, and `held_out` leaves out the first {TUNED_ON} of \
each family, on which both sides were tuned. `planning_time` and `motion_time` are the rival's \
median over armtrim's, on problems that both solve; planning time is warm CPU time on one \
thread, dense check included. The rival is OMPL's RRT-Connect and simplifier, calling armtrim's \
compiled edge check through Python, then a cubic spline timed by TOPP-RA with Pinocchio's \
torques. It starts again when its motion fails armtrim's dense check. Only armtrim is also held \
to 500 rad/s³. `over_torque` is the share of armtrim's motions that break a torque limit when it \
plans without them."""


@dataclass(frozen=True)
class Trial:
    problem: Problem
    planning_s: float
    motion_s: float  # NaN: none was returned
    faults: list[str]
    parts_s: dict[str, float] = field(default_factory=dict)

    @property
    def valid(self) -> bool:
        return self.motion_s >= 0 and not self.faults


def measure() -> dict:
    each = os.environ.get("ARMTRIM_BENCH_PROBLEMS", "50")
    if not each.isdecimal() or not int(each):
        raise InputError("ARMTRIM_BENCH_PROBLEMS should be how many to take of each family")
    install = missing({"ompl": "ompl", "toppra": "toppra"})
    ratios, details = dict[str, float](), {}
    for name in PAYLOADS:
        with tempfile.TemporaryDirectory() as scratch:
            trials = _trials(Suite(name), Path(scratch), int(each), with_rival=not install)
        details[name] = {method: _figures(found) for method, found in trials.items()}
        ratios |= {f"{name}_{key}": value for key, value in _ratios(trials).items()}
    omission = f" The rival was not measured: {install}." if install else ""
    return {"ratios": ratios, "method": METHOD + omission, **details}


def _trials(suite: Suite, scratch: Path, each: int, with_rival: bool) -> dict[str, list[Trial]]:
    planners = {OURS: suite.planner()}
    if suite.payload_kg:
        planners[CARELESS] = suite.planner()
        planners[CARELESS].collision_model.joints["max_torque"] = np.inf
    methods: dict[str, Method] = {k: functools.partial(_ours, p) for k, p in planners.items()}
    if with_rival:
        from armtrim_bench.support.ompl_toppra import PADDING_M, Pipeline

        planners[RIVAL] = suite.planner(clearance_m=PADDING_M)
        exact = planners.setdefault("exact", suite.planner()).collision_model
        rival = Pipeline(exact, planners[RIVAL].collision_model, suite.checked_arm.model)
        methods[RIVAL] = functools.partial(rival.plan, limit_s=TIME_LIMIT_S)
    trials: dict[str, list[Trial]] = {name: [] for name in methods}
    for problem in suite.problems(scratch, each):
        if problem.number == 1:
            note(f"Planning {problem.family} ...")
        if not suite.checker.is_posed_well(suite.checked_arm, problem.scene, problem.request):
            continue
        scene = read_scene(problem.scene, suite.robot)
        for planner in planners.values():
            planner.scene = scene
        request = read_request(problem.request, suite.robot)
        ends = request.position, np.array([request.goal[joint] for joint in suite.robot.joints])
        for name, method in methods.items():
            if not trials[name]:
                method(*ends)  # to warm up
            trials[name].append(_trial(suite, problem, functools.partial(method, *ends)))
        if with_rival:
            trials[RIVAL][-1].parts_s.update(rival.spent_s)
            rival.spent_s = dict.fromkeys(rival.spent_s, 0.0)
    return trials


def _ours(planner: Planner, start: Array, goal: Array) -> Array | None:
    try:
        return planner.plan(start, goal, time_limit_s=TIME_LIMIT_S).position
    except PlanningError:
        return None


def _trial(suite: Suite, problem: Problem, plan: Callable[[], Array | None]) -> Trial:
    started = time.process_time()
    position = plan()
    planning_s = time.process_time() - started
    if position is None:
        return Trial(problem, planning_s, np.nan, [])
    stamps, csv = STEP_S * np.arange(len(position)), problem.scene.with_name("motion.csv")
    write_log(csv, suite.robot.joints, stamps, {"position": position}, simulated=False)
    faults = suite.checker.motion_faults(suite.checked_arm, problem.scene, problem.request, csv)
    return Trial(problem, planning_s, stamps[-1], faults)


def _figures(trials: list[Trial]) -> dict:
    planning_ms = [1e3 * trial.planning_s for trial in trials]
    return {
        "well_posed": len(trials),
        "valid": sum(trial.valid for trial in trials),
        "returned_invalid": sum(bool(trial.faults) for trial in trials),
        "median_planning_ms": np.median(planning_ms),
        "p95_planning_ms": np.percentile(planning_ms, 95),
        "max_planning_ms": max(planning_ms),
        **{
            f"median_{part}_ms": 1e3 * np.median([trial.parts_s[part] for trial in trials])
            for part in trials[0].parts_s
        },
        "median_motion_s": np.nanmedian([trial.motion_s for trial in trials]),
    }


def _ratios(trials: dict[str, list[Trial]]) -> dict[str, float]:
    ratios = {"success": np.mean([trial.valid for trial in trials[OURS]])}
    if unseen := [trial.valid for trial in trials[OURS] if trial.problem.number > TUNED_ON]:
        ratios["success_held_out"] = np.mean(unseen)
    if RIVAL in trials:
        ratios["rival_success"] = np.mean([trial.valid for trial in trials[RIVAL]])
        pairs = zip(trials[OURS], trials[RIVAL], strict=True)
        both = [
            [(t.planning_s, t.motion_s) for t in pair]
            for pair in pairs
            if all(t.valid for t in pair)
        ]
        ours, theirs = np.median(both, axis=0)
        ratios["planning_time"], ratios["motion_time"] = theirs / ours
    if CARELESS in trials:
        ratios["over_torque"] = np.mean(["torque limit" in t.faults for t in trials[CARELESS]])
    return {name: float(value) for name, value in ratios.items()}
