"""armtrim simulate"""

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
from armtrim_cli.options import (
    CsvOut,
    Json,
    Model,
    Profile,
    Seed,
    number,
)

app = Typer(add_completion=False)


def run_simulate(
    robot_name: str,
    model: str,
    out: Path,
    seconds: float,
    seed: int,
    as_json: bool,
    actuators: Sequence[str] = (),
    elastic: bool = False,
) -> None:
    robot = load_robot(robot_name)
    fitted = (Path(word.partition("=")[2]) for word in actuators)
    require_result(out, robot.source, *fitted, *model_files(model))
    log = simulated_log(robot, model, seconds, seed, actuators, elastic)
    signals = {name: values for name in SIGNALS if (values := getattr(log, name)) is not None}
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
    require_extra("sim", "mujoco")
    from armtrim_sim.arm import SimulatedArms
    from armtrim_sim.parameters import fitted_parameters, read_assignments, with_elastic_joints
    from armtrim_sim.rollout import Rollout

    figures = fitted_parameters(
        robot, read_assignments(actuators), np.random.default_rng([seed, 1])
    )
    figures = with_elastic_joints(figures, robot) if elastic else figures
    rollout = Rollout(robot, Loop(robot, model), SimulatedArms(robot, figures, seed=seed))
    motion = random_trajectory(robot, random := np.random.default_rng(seed), seconds)
    if elastic:
        motion = shaken(motion, random)
    with progress(f"Logging {seconds:g} s of the simulated arm") as report:
        return rollout.run(motion, report)


@app.command()
def command(
    robot: Profile,
    out: CsvOut,
    model: Model = "",
    seconds: Annotated[float, number("How long the motion lasts.", 5, 1000)] = 60.0,
    actuator: Annotated[
        list[str] | None,
        Option(metavar="JOINT=JSON", help="Give a joint a fitted actuator. Repeatable."),
    ] = None,
    elastic: Annotated[
        bool, Option("--elastic", help="Make the joints flex, and shake them.")
    ] = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Log the simulated arm as it makes random moves."""
    run_simulate(robot, model, out, seconds, seed, as_json, actuator or (), elastic)
