"""Measures collision-free inverse kinematics in MotionBenchMaker's scenes, beside pink's."""

import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pinocchio as pin

from armtrim.arrays import Array
from armtrim_bench.support.problems import Suite
from armtrim_bench.support.requirements import install_command
from armtrim_cli.console import note
from armtrim_motion import Planner, read_scene

SCENES_EACH = 2
POSES = 200
PINK_POSES = 50
PINK_RESTARTS = 50
PINK_STEPS = 30
TOLERANCE_M = 1e-3
TOLERANCE_RAD = 1e-2
METHOD = f"""\
Poses of a Panda's panda_grasptarget, {POSES} in each of {SCENES_EACH} scenes of \
MotionBenchMaker's seven families. Each is that of a random collision-free configuration, which \
the solvers are not told. A solution counts if Pinocchio finds it within {1e3 * TOLERANCE_M:g} \
mm and {TOLERANCE_RAD:g} rad, and check_plan.py finds it within the joint limits and free of \
collision. `speed` is armtrim's solves per CPU second over pink's, with a scene's poses in one \
call, and `speed_one_by_one` with a call for each. pink gets the first {PINK_POSES} poses of \
each scene: full steps with daqp, within the joint limits, from a new random seed after \
{PINK_STEPS} steps or when armtrim's compiled check finds its answer in collision, up to \
{PINK_RESTARTS} times. One thread."""


@dataclass
class _Tally:
    """One solver's totals over the scenes so far."""

    poses: int = 0
    solved: int = 0
    cpu_s: float = 0.0

    @property
    def solves_per_s(self) -> float:
        """The number of correct answers for each second of CPU time."""
        return self.solved / self.cpu_s


def measure() -> dict:
    """Give each solver the same reachable poses, and return how many it solves and how fast."""
    suite = Suite("panda")
    planner = suite.planner()
    tool = str(suite.tool)
    random = np.random.default_rng(1)

    def solve_together(targets: Array) -> Array:
        return planner.inverse_kinematics({tool: targets})

    def solve_one_by_one(targets: Array) -> Array:
        return np.array([planner.inverse_kinematics({tool: target}) for target in targets])

    def solve_with_pink(targets: Array) -> Array:
        solve = partial(_solve_with_pink, suite, planner, random)
        return np.array([solve(target) for target in targets[:PINK_POSES]])

    solvers = {"armtrim": solve_together, "armtrim_one_by_one": solve_one_by_one}
    install = install_command({"pink": "pin-pink", "daqp": "daqp"})
    if not install:
        solvers["pink"] = solve_with_pink

    tallies = {name: _Tally() for name in solvers}
    with tempfile.TemporaryDirectory() as scratch:
        for problem in suite.problems(Path(scratch), SCENES_EACH):
            note(f"Solving in {problem.family} {problem.number} ...")
            planner.scene = read_scene(problem.scene, suite.robot)
            targets = _reachable_poses(suite, planner, random)
            for name, solve in solvers.items():
                solve(targets[:1])  # This warms it up.
                started = time.process_time()
                answers = solve(targets)
                tallies[name].cpu_s += time.process_time() - started
                tallies[name].poses += len(answers)
                tallies[name].solved += _count_solved(suite, problem.scene, targets, answers)

    method = METHOD
    if install:
        method += f" pink was not measured: {install}."
    details = {
        name: {"poses": tally.poses, "solved": tally.solved, "solves_per_s": tally.solves_per_s}
        for name, tally in tallies.items()
    }
    return {"ratios": _ratios(tallies), "method": method, **details}


def _ratios(tallies: dict[str, _Tally]) -> dict[str, float]:
    ours = tallies["armtrim"]
    ratios = {"solved": ours.solved / ours.poses}
    if "pink" in tallies:
        pink = tallies["pink"]
        ratios["pink_solved"] = pink.solved / pink.poses
        ratios["speed"] = ours.solves_per_s / pink.solves_per_s
        ratios["speed_one_by_one"] = tallies["armtrim_one_by_one"].solves_per_s / pink.solves_per_s
    return ratios


def _reachable_poses(suite: Suite, planner: Planner, random: np.random.Generator) -> Array:
    """Return the tool's poses, (POSES, 4, 4), at random configurations that are free."""
    limits = suite.robot.limits
    drawn = random.uniform(limits.lower, limits.upper, (20 * POSES, len(limits.lower)))
    free = drawn[planner.collision_model.clearance(drawn) > 0][:POSES]
    return np.array([_tool_pose(suite, q).homogeneous for q in free])


def _tool_pose(suite: Suite, q: Array) -> pin.SE3:
    model = suite.checked_arm.model
    data = suite.checked_arm.data
    pin.forwardKinematics(model, data, q)
    return pin.updateFramePlacement(model, data, model.getFrameId(suite.tool))


def _is_on_target(pose: pin.SE3, target: pin.SE3) -> bool:
    error = pose.actInv(target)
    error_m = np.linalg.norm(error.translation)
    error_rad = np.linalg.norm(pin.log3(error.rotation))
    return bool(error_m < TOLERANCE_M and error_rad < TOLERANCE_RAD)


def _count_solved(suite: Suite, scene: Path, targets: Array, answers: Array) -> int:
    """Count the valid answers that reach their targets. Only the first targets may have any."""
    on_target = []
    for q, target in zip(answers, targets, strict=False):
        if _is_on_target(_tool_pose(suite, q), pin.SE3(target)):
            on_target.append(q)
    if not on_target:
        return 0
    return _count_valid(suite, scene, np.array(on_target))


def _count_valid(suite: Suite, scene: Path, configurations: Array) -> int:
    """Count the configurations that are within the joint limits and free of collision.

    The checker gives one answer for a whole batch, so a batch that fails is halved.
    """
    at_rest = np.zeros_like(configurations)
    faults = suite.checker.pose_faults(suite.checked_arm, scene, configurations, at_rest, at_rest)
    if set(faults) <= {"torque limit"}:
        return len(configurations)
    if len(configurations) == 1:
        return 0
    return sum(_count_valid(suite, scene, half) for half in np.array_split(configurations, 2))


def _solve_with_pink(
    suite: Suite, planner: Planner, random: np.random.Generator, pose: Array
) -> Array:
    """Restart pink from random configurations until it finds a free one, or else return NaNs."""
    from armtrim_bench.baselines.pink_ik import PoseSolver

    model = suite.checked_arm.model
    target = pin.SE3(pose)
    solver = PoseSolver(model, suite.checked_arm.data, str(suite.tool), target)
    for _ in range(PINK_RESTARTS):
        solver.state.update(random.uniform(model.lowerPositionLimit, model.upperPositionLimit))
        for _ in range(PINK_STEPS):
            if _is_on_target(solver.step(), target):
                if planner.collision_model.clearance(solver.state.q[None], 0.0)[0] >= 0:
                    return solver.state.q
                break
    return np.full(model.nq, np.nan)
