"""`armtrim simulate` writes a log of the simulated arm."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option, Typer

from armtrim.errors import require_extra
from armtrim.logs.log import SIGNALS, Log
from armtrim.logs.read import write_log
from armtrim.loop import Loop
from armtrim.reference.random_motions import random_trajectory, shaken
from armtrim.robot.load import load_robot
from armtrim.robot.robot import Robot
from armtrim_cli.commands.outputs import model_files, require_result
from armtrim_cli.console import progress, show
from armtrim_cli.options import CsvOut, Json, OptionalModel, Profile, Seed, float_option

app = Typer(add_completion=False)


@app.command()
def run_simulate(
    robot_name: Profile,
    out: CsvOut,
    model: OptionalModel = "",
    seconds: Annotated[float, float_option("How long the motion lasts.", 5, 1000)] = 60.0,
    actuator: Annotated[
        list[str] | None,
        Option(metavar="JOINT=JSON", help="Give a joint a fitted actuator. Repeatable."),
    ] = None,
    elastic: Annotated[
        bool, Option("--elastic", help="Make the joints flexible, and shake them.")
    ] = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Log the simulated arm as it follows a random trajectory."""
    robot = load_robot(robot_name)
    assignments = actuator or []
    actuator_files = [Path(assignment.partition("=")[2]) for assignment in assignments]
    require_result(out, robot.source, *actuator_files, *model_files(model))

    log = simulated_log(robot, model, seconds, seed, assignments, elastic)
    signals = {name: getattr(log, name) for name in SIGNALS if getattr(log, name) is not None}
    write_log(out, log.joints, log.time, signals, simulated=True)
    result = {"out": str(out), "rows": len(log.time), "joints": log.joints}
    show(result, as_json, f"Wrote {len(log.time)} simulated rows to {out}")


def simulated_log(
    robot: Robot,
    model: str,
    seconds: float,
    seed: int,
    actuators: Sequence[str] = (),
    elastic: bool = False,
) -> Log:
    """Return the log of the simulated arm following a random trajectory under `model`.

    Each of `actuators` reads `JOINT=FILE`, and gives that joint a fitted actuator. With `elastic`
    the joints are flexible, and the trajectory shakes them.
    """
    require_extra("sim", "mujoco")
    from armtrim_sim.arm import SimulatedArms
    from armtrim_sim.parameters import fitted_parameters, read_assignments, with_flexible_joints
    from armtrim_sim.rollout import Rollout

    plant_random = np.random.default_rng([seed, 1])
    parameters = fitted_parameters(robot, read_assignments(actuators), plant_random)
    if elastic:
        parameters = with_flexible_joints(parameters, robot)
    rollout = Rollout(robot, Loop(robot, model), SimulatedArms(robot, parameters, seed=seed))

    motion_random = np.random.default_rng(seed)
    trajectory = random_trajectory(robot, motion_random, seconds)
    if elastic:
        trajectory = shaken(trajectory, motion_random)
    with progress(f"Logging {seconds:g} s of the simulated arm") as report_progress:
        return rollout.run(trajectory, report_progress)
