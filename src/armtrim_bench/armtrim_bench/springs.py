"""A simulated UR5e whose joints flex: their identification, and the ringing that is left."""

from dataclasses import replace
from typing import Any

import numpy as np

from armtrim.arrays import rms
from armtrim.errors import require_extra
from armtrim.logs.log import Log
from armtrim.loop import Loop
from armtrim.model.dynamics import Physics
from armtrim.model.version import new_version
from armtrim.reference.random_motions import random_trajectory, shaken
from armtrim.reference.trajectory import Trajectory
from armtrim.robot.load import load_robot
from armtrim.robot.robot import Robot
from armtrim_cli.console import note
from armtrim_learn.identification.elastic_joints import identify_springs, with_springs
from armtrim_learn.identification.identify import identify
from armtrim_learn.identification.servos import identify_servos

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
    from armtrim_sim.parameters import plant_parameters_for, with_flexible_joints

    robot = load_robot("ur5e")
    figures = with_flexible_joints(plant_parameters_for(robot), robot)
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
    moves = random_trajectory(robot, random := np.random.default_rng(seed), duration_s)
    return _rollout(robot, None).run(shaken(moves, random))


def _rollout(robot: Robot, physics: Physics | None) -> Any:
    """Without a model, under the stock controller."""
    from armtrim_sim.arm import SimulatedArms
    from armtrim_sim.parameters import plant_parameters_for, with_flexible_joints
    from armtrim_sim.rollout import Rollout

    loop = Loop(robot, new_version(robot, physics, "simulated", "bench")) if physics else None
    return Rollout(
        robot, loop, SimulatedArms(robot, with_flexible_joints(plant_parameters_for(robot), robot))
    )


def after_fast_moves(robot: Robot, physics: Physics | None) -> dict[str, float]:
    rollout, errors = _rollout(robot, physics), []
    for distance, duration_s in MOVES:
        ends = robot.home + np.outer([0, distance], (-1.0) ** np.arange(len(robot.joints)))
        for start, goal in (ends, ends[::-1]):
            times = np.cumsum([0.0, 0.3, duration_s, WATCHED_S])
            log = rollout.run(Trajectory.through(times, np.array([start, start, goal, goal])))
            errors.append(log.position[-round(WATCHED_S / log.step_s) :] - goal)
    means = np.mean(errors, axis=1, keepdims=True)
    return {"ringing_rad": float(rms(errors - means)), "sag_rad": float(rms(means))}
