"""armtrim bench ik"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pinocchio as pin

from armtrim.arrays import Array
from armtrim_bench.support.needs import missing
from armtrim_bench.support.problems import Suite
from armtrim_cli.console import note
from armtrim_motion import Planner, read_scene

SCENES_EACH, POSES, RIVAL_POSES = 2, 200, 50
TOLERANCE_M, TOLERANCE_RAD = 1e-3, 1e-2
PINK_RESTARTS, PINK_STEPS, PINK_DAMPING = 50, 30, 0.1
METHOD = f"""\
Poses of a Panda's panda_grasptarget, {POSES} in each of {SCENES_EACH} scenes of \
MotionBenchMaker's seven families. Each is that of a random collision-free configuration, which \
the solvers are not told. A solution counts if Pinocchio finds it within {1e3 * TOLERANCE_M:g} \
mm and {TOLERANCE_RAD:g} rad, and check_plan.py finds it within the joint limits and free of \
collision. `speed` is armtrim's solves per CPU second over pink's, with a scene's poses in one \
call, and `speed_one_by_one` with a call for each. pink gets the first {RIVAL_POSES} poses of \
each scene: full steps with daqp, within the joint limits, from a new random seed after \
{PINK_STEPS} steps or when armtrim's compiled check finds its answer in collision, up to \
{PINK_RESTARTS} times. One thread."""


def measure() -> dict:
    suite, random = Suite("panda"), np.random.default_rng(1)
    planner, tool = suite.planner(), str(suite.tool)
    solvers: dict[str, tuple[int, Callable[[Array], object]]] = {
        "armtrim": (POSES, lambda poses: planner.inverse_kinematics({tool: poses})),
        "armtrim_one_by_one": (
            POSES,
            lambda poses: [planner.inverse_kinematics({tool: p}) for p in poses],
        ),
    }
    if not (install := missing({"pink": "pin-pink", "daqp": "daqp"})):
        solvers["pink"] = (
            RIVAL_POSES,
            lambda poses: [_pink(suite, planner, p, random) for p in poses],
        )
    totals = {name: np.zeros(3) for name in solvers}
    with tempfile.TemporaryDirectory() as scratch:
        for problem in suite.problems(Path(scratch), SCENES_EACH):
            note(f"Solving in {problem.family} {problem.number} ...")
            planner.scene = read_scene(problem.scene, suite.robot)
            limits = suite.robot.limits
            drawn = random.uniform(limits.lower, limits.upper, (20 * POSES, len(limits.lower)))
            free = drawn[planner.collision_model.clearance(drawn) > 0][:POSES]
            poses = np.array([_pose(suite, q).homogeneous for q in free])
            for name, (count, solve) in solvers.items():
                solve(poses[:1])  # to warm up
                started = time.process_time()
                found = np.array(solve(poses[:count]))
                taken_s = time.process_time() - started
                totals[name] += len(found), _solved(suite, problem.scene, poses, found), taken_s
    figures = {
        name: {"poses": int(poses), "solved": int(solved), "solves_per_s": solved / taken_s}
        for name, (poses, solved, taken_s) in totals.items()
    }
    ratios = {"solved": figures["armtrim"]["solved"] / figures["armtrim"]["poses"]}
    if not install:
        theirs = figures["pink"]
        ratios["pink_solved"] = theirs["solved"] / theirs["poses"]
        for ratio, name in (("speed", "armtrim"), ("speed_one_by_one", "armtrim_one_by_one")):
            ratios[ratio] = figures[name]["solves_per_s"] / theirs["solves_per_s"]
    omission = f" pink was not measured: {install}." if install else ""
    return {"ratios": ratios, "method": METHOD + omission, **figures}


def _pose(suite: Suite, q: Array) -> pin.SE3:
    model, data = suite.checked_arm.model, suite.checked_arm.data
    pin.forwardKinematics(model, data, q)
    return pin.updateFramePlacement(model, data, model.getFrameId(suite.tool))


def _arrived(error: pin.SE3) -> bool:
    metres, radians = np.linalg.norm(error.translation), np.linalg.norm(pin.log3(error.rotation))
    return bool(metres < TOLERANCE_M and radians < TOLERANCE_RAD)


def _solved(suite: Suite, scene: Path, poses: Array, found: Array) -> int:
    def sound(rows: Array) -> int:
        faults = suite.checker.pose_faults(suite.checked_arm, scene, rows, 0 * rows, 0 * rows)
        if not set(faults) - {"torque limit"}:
            return len(rows)
        return sum(map(sound, np.array_split(rows, 2))) if len(rows) > 1 else 0

    pairs = zip(found, poses, strict=False)
    near = [q for q, pose in pairs if _arrived(_pose(suite, q).actInv(pin.SE3(pose)))]
    return sound(np.array(near)) if near else 0


def _pink(suite: Suite, planner: Planner, pose: Array, random: np.random.Generator) -> Array:
    import pink

    model, target = suite.checked_arm.model, pin.SE3(pose)
    lower, upper = model.lowerPositionLimit, model.upperPositionLimit
    task = pink.FrameTask(
        suite.tool, position_cost=1.0, orientation_cost=0.3, lm_damping=PINK_DAMPING
    )
    task.set_target(target)
    state = pink.Configuration(model, suite.checked_arm.data, (lower + upper) / 2, copy_data=False)
    limits = [pink.limits.ConfigurationLimit(model, config_limit_gain=1.0)]
    for _ in range(PINK_RESTARTS):
        state.update(random.uniform(lower, upper))
        for _ in range(PINK_STEPS):
            step = pink.solve_ik(state, [task], 1.0, "daqp", damping=1e-8, limits=limits)
            state.update(np.clip(state.q + step, lower, upper))
            if _arrived(state.get_transform_frame_to_world(suite.tool).actInv(target)):
                if planner.collision_model.clearance(state.q[None], 0.0)[0] >= 0:
                    return state.q
                break
    return np.full(len(lower), np.nan)
