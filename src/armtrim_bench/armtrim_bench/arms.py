"""Compares armtrim with the stock trajectory controller on each built-in arm, in simulation."""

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
RECORDED_S = 30.0
PRACTICE_S = 22.0
SCORED_S = 12.0
METHOD = (
    f"Simulated, following whole trajectories. A model is identified from {RECORDED_S:g} s under "
    f"the stock controller; torque arms then learn online for {PRACTICE_S:g} s. Each ratio is the "
    f"stock controller's RMS joint error over armtrim's, on {SCORED_S:g} s of another motion."
)


def measure() -> dict:
    """Return each arm's RMS error under the stock controller over that under armtrim."""
    require_extra("sim", "mujoco")
    errors_by_arm = {}
    ratios = {}
    for name in ARMS:
        note(f"{name} ...")
        errors = errors_rad(name)
        errors_by_arm[name] = errors
        ratios[name] = errors["stock"] / errors.get("adapted", errors["identified"])
    return {"ratios": ratios, "method": METHOD, "rms_rad": errors_by_arm}


def errors_rad(
    name: str, durations_s: tuple[float, float, float] = (RECORDED_S, PRACTICE_S, SCORED_S)
) -> dict[str, float]:
    """Return an arm's RMS joint errors: "stock", "identified" and, on a torque arm, "adapted".

    Args:
        name: The arm's profile.
        durations_s: The lengths of the motions to identify from, to learn online on, and to score.
    """
    from armtrim_sim.arm import SimulatedArms
    from armtrim_sim.rollout import Rollout, tracking_error

    robot = load_robot(name)
    recorded_s, practice_s, scored_s = durations_s
    recorded = random_trajectory(robot, np.random.default_rng(0), recorded_s)
    practice = random_trajectory(robot, np.random.default_rng(1), practice_s)
    scored = random_trajectory(robot, np.random.default_rng(2), scored_s)

    stock = Rollout(robot, None, SimulatedArms(robot))
    logs = [stock.run(recorded)]
    takes_torque = robot.drive.interface == "effort"
    if takes_torque:
        physics = identify(robot, logs).physics
    else:
        nominal = Physics.nominal(robot)
        physics = replace(nominal, servos=identify_servos(robot, logs, nominal).servos)
    version = new_version(robot, physics, "simulated", "bench")

    rollouts = {
        "stock": stock,
        "identified": Rollout(robot, Loop(robot, version), SimulatedArms(robot)),
    }
    if takes_torque:
        adapted = Rollout(robot, Loop(robot, version, adapt=True), SimulatedArms(robot))
        adapted.run(practice)
        rollouts["adapted"] = adapted
    return {key: float(tracking_error(rollout.run(scored))) for key, rollout in rollouts.items()}
