"""Identifies a simulated UR5e's flexible joints, and measures the ringing that is left."""

from dataclasses import replace
from typing import TYPE_CHECKING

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

if TYPE_CHECKING:
    from armtrim_sim.parameters import PlantParameters
    from armtrim_sim.rollout import Rollout

RECORDED_S = 60.0
MOVES = ((0.35, 0.4), (0.5, 0.5), (0.25, 0.45))  # The radians on every joint, and the seconds.
PAUSE_S = 0.3  # Before each move.
WATCHED_S = 0.4  # After each move.
METHOD = (
    f"Simulated, with position commands. A rigid and an elastic model are identified from "
    f"{RECORDED_S:g} s of random, shaken moves under the stock controller. 'integral' is "
    f"the elastic model's servo fit, integral and all, without springs. Stiffness is the "
    f"fitted over the true, in the drive's unit of torque. Ringing is the RMS motion about the "
    f"mean in the {WATCHED_S:g} s after each of {2 * len(MOVES)} fast moves, and sag is the "
    f"deflection: that mean's distance from the target."
)


def measure() -> dict:
    """Identify models with and without springs, and compare them after fast moves."""
    require_extra("sim", "mujoco")
    robot = load_robot("ur5e")
    note("Recording and identifying ...")
    logs = [recording(robot, RECORDED_S)]
    rigid = identify(robot, logs).physics
    rigid = replace(rigid, servos=identify_servos(robot, logs, rigid).servos)
    fit = identify_springs(robot, logs, rigid)
    integral, _ = with_springs(robot, logs, rigid, np.zeros_like(fit.values))
    models = {"stock": None, "rigid": rigid, "integral": integral, "elastic": fit.physics}
    errors = {name: after_fast_moves(robot, physics) for name, physics in models.items()}

    ratios = {}
    for kind in ("ringing", "sag"):
        elastic_rad = errors["elastic"][f"{kind}_rad"]
        for name in ("stock", "rigid", "integral"):
            ratios[f"{name}_over_elastic_{kind}"] = errors[name][f"{kind}_rad"] / elastic_rad

    plant = _flexible_plant(robot)
    assert plant.stiffness is not None
    true_compliance = plant.torque_constant / plant.stiffness
    springs = {}
    for index in np.flatnonzero(fit.known[:, 0]):
        joint = robot.joints[index]
        fitted_compliance = fit.values[index, 0]
        ratios[f"stiffness_{joint}"] = float(true_compliance[index] / fitted_compliance)
        springs[joint] = {
            "values": fit.values[index].tolist(),
            "margins": fit.margins[index].tolist(),
        }
    return {"ratios": ratios, "method": METHOD, "after_moves": errors, "springs": springs}


def recording(robot: Robot, duration_s: float, seed: int = 0) -> Log:
    """Return a log of random, shaken moves of the flexible arm under the stock controller."""
    random = np.random.default_rng(seed)
    moves = random_trajectory(robot, random, duration_s)
    return _rollout(robot, None).run(shaken(moves, random))


def after_fast_moves(robot: Robot, physics: Physics | None) -> dict[str, float]:
    """Return the RMS ringing and deflection after each of MOVES, out and back.

    Without `physics`, the arm runs under the stock controller.
    """
    rollout = _rollout(robot, physics)
    directions = (-1.0) ** np.arange(len(robot.joints))
    errors = []
    for distance_rad, duration_s in MOVES:
        away = robot.home + distance_rad * directions
        times = np.cumsum([0.0, PAUSE_S, duration_s, WATCHED_S])
        for start, goal in ((robot.home, away), (away, robot.home)):
            log = rollout.run(Trajectory.through(times, np.array([start, start, goal, goal])))
            watched_rows = round(WATCHED_S / log.step_s)
            errors.append(log.position[-watched_rows:] - goal)
    deflections = np.mean(errors, axis=1, keepdims=True)
    return {"ringing_rad": float(rms(errors - deflections)), "sag_rad": float(rms(deflections))}


def _flexible_plant(robot: Robot) -> "PlantParameters":
    from armtrim_sim.parameters import plant_parameters_for, with_flexible_joints

    return with_flexible_joints(plant_parameters_for(robot), robot)


def _rollout(robot: Robot, physics: Physics | None) -> "Rollout":
    """Put the flexible arm under a loop with this model, or else under the stock controller."""
    from armtrim_sim.arm import SimulatedArms
    from armtrim_sim.rollout import Rollout

    loop = None
    if physics is not None:
        loop = Loop(robot, new_version(robot, physics, "simulated", "bench"))
    return Rollout(robot, loop, SimulatedArms(robot, _flexible_plant(robot)))
