"""A simulated UR5e whose joints flex: their identification, and the ringing that is left."""

from dataclasses import replace
from typing import Any

import numpy as np

from armtrim._arrays import rms
from armtrim._control.exercises import exercise
from armtrim._control.shaking import shaken
from armtrim._control.trajectory import Trajectory
from armtrim._errors import require_extra
from armtrim._logs.log import Log
from armtrim._loop import Loop
from armtrim._model.physics import Physics
from armtrim._model.version import new_version
from armtrim._robot.load import load_robot
from armtrim._robot.robot import Robot
from armtrim_cli._console import note
from armtrim_learn._identification.identify import identify
from armtrim_learn._identification.servos import identify_servos
from armtrim_learn._springs.identify import identify_springs, with_springs

RECORDED_S, WATCHED_S = 60.0, 0.4
MOVES = ((0.35, 0.4), (0.5, 0.5), (0.25, 0.45))  # radians on every joint, and seconds
METHOD = (
    f"Simulated, on the position path. A rigid and an elastic model are identified from "
    f"{RECORDED_S:g} s of random, shaken moves under the stock controller. 'integral' is "
    f"the elastic model's servo fit, integral and all, without springs. Stiffness is the "
    f"fitted over the true, in the drive's unit of torque. Ringing is the RMS motion about the "
    f"mean in the {WATCHED_S:g} s after each of {2 * len(MOVES)} fast moves, and sag is that "
    f"mean's distance from the target."
)


def measure() -> dict:
    require_extra("sim", "mujoco")
    from armtrim_sim._figures import figures_for, with_elastic_joints

    robot = load_robot("ur5e")
    figures = with_elastic_joints(figures_for(robot), robot)
    note("Recording and identifying ...")
    logs = [recording(robot, RECORDED_S)]
    rigid = identify(robot, logs).physics
    rigid = replace(rigid, servos=identify_servos(robot, logs, rigid).servos)
    fit = identify_springs(robot, logs, rigid)
    integral, _ = with_springs(robot, logs, rigid, np.zeros_like(fit.values))
    models = {"stock": None, "rigid": rigid, "integral": integral, "elastic": fit.physics}
    after = {name: after_fast_moves(robot, physics) for name, physics in models.items()}
    ratios = {
        f"{name}_over_elastic_{what}": after[name][f"{what}_rad"] / after["elastic"][f"{what}_rad"]
        for what in ("ringing", "sag")
        for name in ("stock", "rigid", "integral")
    }
    assert figures.stiffness is not None
    found = figures.torque_constant / figures.stiffness
    for index in np.flatnonzero(fit.known[:, 0]):
        ratios[f"stiffness_{robot.joints[index]}"] = float(found[index] / fit.values[index, 0])
    shown = zip(
        robot.joints, fit.values.tolist(), fit.margins.tolist(), fit.known[:, 0], strict=True
    )
    springs = {
        joint: {"values": x, "margins": margin} for joint, x, margin, known in shown if known
    }
    return {"ratios": ratios, "method": METHOD, "after_moves": after, "springs": springs}


def recording(robot: Robot, duration_s: float, seed: int = 0) -> Log:
    moves = exercise(robot, random := np.random.default_rng(seed), duration_s)
    return _rollout(robot, None).run(shaken(moves, random))


def _rollout(robot: Robot, physics: Physics | None) -> Any:
    """Without a model, under the stock controller."""
    from armtrim_sim._arm import SimulatedArms
    from armtrim_sim._figures import figures_for, with_elastic_joints
    from armtrim_sim._rollout import Rollout

    loop = Loop._of(robot, new_version(robot, physics, "simulated", "bench")) if physics else None
    return Rollout(
        robot, loop, SimulatedArms(robot, with_elastic_joints(figures_for(robot), robot))
    )


def after_fast_moves(robot: Robot, physics: Physics | None) -> dict[str, float]:
    rollout, errors = _rollout(robot, physics), []
    for distance, duration_s in MOVES:
        ends = robot._home + np.outer([0, distance], (-1.0) ** np.arange(len(robot.joints)))
        for start, goal in (ends, ends[::-1]):
            times = np.cumsum([0.0, 0.3, duration_s, WATCHED_S])
            log = rollout.run(Trajectory.through(times, np.array([start, start, goal, goal])))
            errors.append(log.position[-round(WATCHED_S / log.step_s) :] - goal)
    means = np.mean(errors, axis=1, keepdims=True)
    return {"ringing_rad": float(rms(errors - means)), "sag_rad": float(rms(means))}
