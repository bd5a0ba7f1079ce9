"""Measures the planner on MotionBenchMaker's problems, against OMPL and VAMP with TOPP-RA."""

import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import InputError
from armtrim.logs.read import write_log
from armtrim_bench.support.problems import PAYLOADS, Problem, Suite
from armtrim_bench.support.requirements import install_command
from armtrim_cli.console import note
from armtrim_motion import Planner, PlanningError, read_scene
from armtrim_motion.planning.collision_model import CollisionModel
from armtrim_motion.planning.moveit_request import read_request
from armtrim_motion.planning.retiming import STEP_S

if TYPE_CHECKING:
    from armtrim_bench.baselines.toppra_pipeline import PathSearch

TIME_LIMIT_S = 10.0
# The settings were tuned on the first problems of each family, before any other was planned.
TUNED_ON = 10
OURS = "armtrim"
# Each baseline's name, the module that it needs, and the prefix of its ratios.
BASELINES = {"ompl_toppra": ("ompl", ""), "vamp_toppra": ("vamp", "vamp_")}
NO_TORQUE_LIMITS = "armtrim_without_torque_limits"
METHOD = f"""\
MotionBenchMaker's problems in simulation: a Panda with 3 kg at panda_grasptarget, and a UR5, at \
15 rad/s² and the URDFs' other limits. Every motion is written to CSV and judged by \
check_plan.py, which also says which problems are well posed. `success` is the fraction of those \
with a valid motion within {TIME_LIMIT_S:g} s, where a goal beyond a soft limit, which armtrim \
refuses, counts as a failure. `held_out` leaves out the first {TUNED_ON} of each family, on which \
both sides were tuned. `planning_time` and `motion_time` are the baseline's median over \
armtrim's, on problems that both solve; planning time is warm CPU time on one thread, dense check \
included. The baseline is OMPL's RRT-Connect and simplifier, calling armtrim's compiled edge \
check through Python, then a cubic spline timed by TOPP-RA with Pinocchio's torques. It starts \
again when its motion fails armtrim's dense check. The ratios with `vamp_` are for the same \
pipeline with VAMP's RRT-Connect, simplifier and collision checks. Only armtrim is also held to \
500 rad/s³. `over_torque` is the fraction of armtrim's motions that break a torque limit when it \
plans without them."""

# It takes a start and a goal, and returns positions that are STEP_S apart, or None if it fails.
Plan = Callable[[Array, Array], Array | None]


@dataclass(frozen=True)
class _Trial:
    """What one planner made of one problem.

    Attributes:
        problem: The problem.
        planning_s: The CPU time that it took.
        motion_s: The motion's duration, or None if no motion was returned.
        faults: What the independent checker found wrong with the motion.
        refusal: The cause that armtrim gave for returning no motion.
        stages_s: The CPU time of each stage of the baseline.
    """

    problem: Problem
    planning_s: float
    motion_s: float | None = None
    faults: list[str] = field(default_factory=list)
    refusal: str | None = None
    stages_s: dict[str, float] = field(default_factory=dict)

    @property
    def valid(self) -> bool:
        """Whether a motion was returned, and passed the checker."""
        return self.motion_s is not None and not self.faults


def measure() -> dict:
    """Plan each robot's problems, or the first ARMTRIM_BENCH_PROBLEMS of each family."""
    each = os.environ.get("ARMTRIM_BENCH_PROBLEMS", "50")
    if not each.isdecimal() or int(each) == 0:
        raise InputError("ARMTRIM_BENCH_PROBLEMS should be how many to take of each family")
    install = install_command({"ompl": "ompl", "toppra": "toppra", "vamp": "vamp-planner"})
    baselines = [name for name, (module, _) in BASELINES.items() if find_spec(module)]
    if not find_spec("toppra"):
        baselines = []
    ratios = {}
    details = {}
    for robot in PAYLOADS:
        with tempfile.TemporaryDirectory() as scratch:
            trials = _run_suite(robot, Path(scratch), int(each), baselines)
        details[robot] = {name: _summarise(trials[name]) for name in trials}
        for name, ratio in _ratios(trials).items():
            ratios[f"{robot}_{name}"] = ratio
    method = METHOD
    if install:
        method += f" Not every baseline was measured: {install}."
    return {"ratios": ratios, "method": method, **details}


def _run_suite(
    robot: str, scratch: Path, each: int, baselines: list[str]
) -> dict[str, list[_Trial]]:
    """Give every well-posed problem to each planner in turn, and return the trials by planner."""
    suite = Suite(robot)
    ours = suite.planner()
    planners = [ours]  # All of these need each problem's scene.
    plans: dict[str, Plan] = {OURS: partial(_plan_with_armtrim, ours)}
    if suite.payload_kg:
        unlimited = suite.planner()
        unlimited.collision_model.joints["max_torque"] = np.inf
        planners.append(unlimited)
        plans[NO_TORQUE_LIMITS] = partial(_plan_with_armtrim, unlimited)
    pipelines = {}
    if baselines:
        from armtrim_bench.baselines.toppra_pipeline import PADDING_M, Pipeline

        planners += [suite.planner(), suite.planner(clearance_m=PADDING_M)]
        exact, padded = (planner.collision_model for planner in planners[-2:])
        for name in baselines:
            search = _search_of(name, robot, exact, padded)
            pipelines[name] = Pipeline(search, exact, padded, suite.checked_arm.model)
            plans[name] = partial(pipelines[name].plan, limit_s=TIME_LIMIT_S)

    trials: dict[str, list[_Trial]] = {name: [] for name in plans}
    for problem in suite.problems(scratch, each):
        if problem.number == 1:
            note(f"Planning {problem.family} ...")
        if not suite.checker.is_posed_well(suite.checked_arm, problem.scene, problem.request):
            continue
        scene = read_scene(problem.scene, suite.robot)
        for planner in planners:
            planner.scene = scene
        for pipeline in pipelines.values():
            pipeline.search.enter()
        request = read_request(problem.request, suite.robot)
        start = request.position
        goal = np.array([request.goal[joint] for joint in suite.robot.joints])
        for name, plan in plans.items():
            if not trials[name]:
                _run_trial(suite, problem, plan, start, goal)  # This warms it up.
            trials[name].append(_run_trial(suite, problem, plan, start, goal))
        for name, pipeline in pipelines.items():
            trials[name][-1].stages_s.update(pipeline.stages_s)
    return trials


def _search_of(
    baseline: str, robot: str, exact: CollisionModel, padded: CollisionModel
) -> "PathSearch":
    """Import a baseline's library, and return its search."""
    if baseline == "vamp_toppra":
        from armtrim_bench.baselines.vamp_search import VampSearch

        return VampSearch(robot, exact)
    from armtrim_bench.baselines.ompl_search import OmplSearch

    return OmplSearch(exact, padded)


def _plan_with_armtrim(planner: Planner, start: Array, goal: Array) -> Array:
    return planner.plan(start, goal, time_limit_s=TIME_LIMIT_S).position


def _run_trial(suite: Suite, problem: Problem, plan: Plan, start: Array, goal: Array) -> _Trial:
    """Time one plan, and hand its motion to the checker as a CSV file."""
    started = time.process_time()
    try:
        position = plan(start, goal)
    except PlanningError as error:
        return _Trial(problem, time.process_time() - started, refusal=str(error))
    planning_s = time.process_time() - started
    if position is None:
        return _Trial(problem, planning_s)
    times = STEP_S * np.arange(len(position))
    csv = problem.scene.with_name("motion.csv")
    write_log(csv, suite.robot.joints, times, {"position": position}, simulated=False)
    faults = suite.checker.motion_faults(suite.checked_arm, problem.scene, problem.request, csv)
    return _Trial(problem, planning_s, times[-1], faults)


def _summarise(trials: list[_Trial]) -> dict:
    """Return the counts and times of one planner's trials."""
    planning_ms = [1e3 * trial.planning_s for trial in trials]
    summary = {
        "well_posed": len(trials),
        "valid": sum(trial.valid for trial in trials),
        "returned_invalid": sum(bool(trial.faults) for trial in trials),
        "refusals": [trial.refusal for trial in trials if trial.refusal],
        "median_planning_ms": np.median(planning_ms),
        "p95_planning_ms": np.percentile(planning_ms, 95),
        "max_planning_ms": max(planning_ms),
    }
    for stage in trials[0].stages_s:
        summary[f"median_{stage}_ms"] = 1e3 * np.median([trial.stages_s[stage] for trial in trials])
    summary["median_motion_s"] = _median_motion_s(trials)
    return summary


def _median_planning_s(trials: list[_Trial]) -> float:
    return float(np.median([trial.planning_s for trial in trials]))


def _median_motion_s(trials: list[_Trial]) -> float:
    """Return the median duration of the motions that were returned."""
    return float(np.median([trial.motion_s for trial in trials if trial.motion_s is not None]))


def _success(trials: list[_Trial]) -> float:
    return float(np.mean([trial.valid for trial in trials]))


def _ratios(trials: dict[str, list[_Trial]]) -> dict[str, float]:
    """Return one robot's headline numbers, for whichever planners were run."""
    ratios = {"success": _success(trials[OURS])}
    held_out = [trial for trial in trials[OURS] if trial.problem.number > TUNED_ON]
    if held_out:
        ratios["success_held_out"] = _success(held_out)
    for name, (_, prefix) in BASELINES.items():
        if name not in trials:
            continue
        ours = []
        theirs = []
        for our_trial, their_trial in zip(trials[OURS], trials[name], strict=True):
            if our_trial.valid and their_trial.valid:
                ours.append(our_trial)
                theirs.append(their_trial)
        ratios[f"{prefix or 'rival_'}success"] = _success(trials[name])
        ratios[f"{prefix}planning_time"] = _median_planning_s(theirs) / _median_planning_s(ours)
        ratios[f"{prefix}motion_time"] = _median_motion_s(theirs) / _median_motion_s(ours)
    if NO_TORQUE_LIMITS in trials:
        over_torque = ["torque limit" in trial.faults for trial in trials[NO_TORQUE_LIMITS]]
        ratios["over_torque"] = float(np.mean(over_torque))
    return ratios
