"""Each built-in arm in simulation, under its stock trajectory controller and under armtrim."""

from dataclasses import replace

import numpy as np

from armtrim.errors import require_extra
from armtrim.loop import Loop
from armtrim.model.dynamics import Physics
from armtrim.model.version import new_version
from armtrim.reference.random_motions import random_trajectory
from armtrim.robot.load import load_robot
from armtrim_cli.console import note
from armtrim_learn.identification.identify import identify
from armtrim_learn.identification.servos import identify_servos

ARMS = ("so101", "open_manipulator_x", "ur5e", "ur10e", "gen3", "fr3", "ur5e_torque")
DURATIONS_S = RECORDED_S, PRACTICE_S, SCORED_S = 30.0, 22.0, 12.0
METHOD = (
    f"Simulated, on the trajectory path. A model is identified from {RECORDED_S:g} s under the "
    f"stock controller; torque arms then learn online for {PRACTICE_S:g} s. Each ratio is the "
    f"stock controller's RMS joint error over armtrim's, on {SCORED_S:g} s of another motion."
)


def measure() -> dict:
    require_extra("sim", "mujoco")
    errors = {}
    for name in ARMS:
        note(f"{name} ...")
        errors[name] = errors_rad(name)
    ratios = {name: error["stock"] / [*error.values()][-1] for name, error in errors.items()}
    return {"ratios": ratios, "method": METHOD, "rms_rad": errors}


def errors_rad(name: str, durations_s: tuple[float, ...] = DURATIONS_S) -> dict[str, float]:
    from armtrim_sim.arm import SimulatedArms
    from armtrim_sim.rollout import Rollout, tracking_error

    robot = load_robot(name)
    recorded, practice, scored = (
        random_trajectory(robot, np.random.default_rng(seed), duration_s)
        for seed, duration_s in enumerate(durations_s)
    )
    stock = Rollout(robot, None, SimulatedArms(robot))
    logs, physics = [stock.run(recorded)], Physics.nominal(robot)
    if takes_torque := robot.drive.interface == "effort":
        physics = identify(robot, logs).physics
    else:
        physics = replace(physics, servos=identify_servos(robot, logs, physics).servos)
    version = new_version(robot, physics, "simulated", "bench")
    runs = {
        "stock": stock,
        "identified": Rollout(robot, Loop(robot, version), SimulatedArms(robot)),
    }
    if takes_torque:
        runs["adapted"] = Rollout(robot, Loop(robot, version, adapt=True), SimulatedArms(robot))
        runs["adapted"].run(practice)
    return {key: float(tracking_error(rollout.run(scored))) for key, rollout in runs.items()}
