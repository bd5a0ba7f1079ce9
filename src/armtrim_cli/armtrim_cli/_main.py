"""The `armtrim` command. Each subcommand imports its work late, so that --help answers at once."""

import os
import signal
import sys
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from armtrim._errors import ArmtrimError

app = typer.Typer(
    help="Makes robot arms track better, by learning what their URDF leaves out.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
TRY, LEARN, DEPLOY = "Try it, with no arm", "Learn a model", "Run it on the arm"


class Mode(str, Enum):
    shadow = "shadow"
    live = "live"


Profile = Annotated[str, Option("--robot", help="A built-in robot (ur5e) or a profile.")]
Description = Annotated[str, Option("--robot", help="A built-in robot, a profile, URDF or xacro.")]
Model = Annotated[str, Option("--model", help="A model folder. Without one: the URDF alone.")]
Folder = Annotated[Path, Option("--model", help="The model folder to add to. It may be new.")]
CsvOut = Annotated[Path, Option("--out", help="The CSV file to write.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="Seeds every random choice.")]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON document.")]
LogIn = Annotated[Path, Argument(metavar="LOG", help="A ROS 2 or ROS 1 bag, or a CSV file.")]
Columns = Annotated[Path | None, Option(help="A column map, for a CSV in another layout.")]
Topic = Annotated[str | None, Option(help="The JointState topic, for a bag with several.")]


@app.command(rich_help_panel=TRY)
def demo(
    robot: Profile = "ur5e",
    out: Annotated[Path, Option(help="The folder for the bag and the report.")] = Path("out/demo"),
    as_json: Json = False,
) -> None:
    """Trim a simulated arm, wear it out and adapt to it, with the real nodes."""
    from armtrim_cli._commands.demo import run_demo

    run_demo(robot, out, as_json)


@app.command(rich_help_panel=TRY)
def simulate(
    robot: Profile,
    out: CsvOut,
    model: Model = "",
    seconds: Annotated[float, Option(min=5, max=1000, help="How long the arm moves.")] = 60.0,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Log the simulated arm as it makes random moves."""
    from armtrim_cli._commands.simulate import run_simulate

    run_simulate(robot, model, out, seconds, seed, as_json)


@app.command(rich_help_panel=LEARN)
def inspect(
    log: LogIn, columns: Columns = None, topic: Topic = None, as_json: Json = False
) -> None:
    """Say what a recording holds, and what is wrong with it."""
    from armtrim_cli._commands.inspect import run_inspect

    run_inspect(log, columns, topic, as_json)


@app.command(rich_help_panel=LEARN)
def identify(
    logs: Annotated[list[Path], Argument(metavar="LOG...", help="CSV logs that hold effort.")],
    robot: Description,
    model: Folder,
    as_json: Json = False,
) -> None:
    """Fit inertias, friction, ripple and delay to logs, as a new active version."""
    from armtrim_cli._commands.identify import run_identify

    run_identify(robot, logs, model, as_json)


@app.command(rich_help_panel=LEARN)
def predict(
    log: Annotated[Path, Argument(metavar="LOG", help="A CSV log. It needs no effort.")],
    robot: Description,
    out: CsvOut,
    model: Model = "",
    as_json: Json = False,
) -> None:
    """Write the effort that a model expects for a log's motion, row for row."""
    from armtrim_cli._commands.predict import run_predict

    run_predict(robot, model, log, out, as_json)


@app.command(rich_help_panel=LEARN)
def train(
    robot: Profile,
    model: Folder,
    minutes: Annotated[float, Option(min=0.01, max=1440, help="How long to learn.")] = 5.0,
    steps: Annotated[
        int | None, Option(min=1, help="Learn for this many steps instead: the run then repeats.")
    ] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Train a DDPG residual in simulation. It becomes active only if it helps."""
    from armtrim_cli._commands.train import run_train

    run_train(robot, model, minutes, steps, seed, as_json)


@app.command(rich_help_panel=DEPLOY)
def run(
    robot: Profile,
    model: Model = "",
    mode: Annotated[
        Mode, Option(help="shadow sends no command; live waits for armtrim/enable.")
    ] = Mode.shadow,
    adapt: Annotated[bool, Option("--adapt", help="Learn while the arm works.")] = False,
    composed: Annotated[
        bool, Option("--composed", help="Run dynamics, policy and controller on one thread.")
    ] = False,
    namespace: Annotated[str, Option(help="A prefix for every node, topic and service.")] = "",
) -> None:
    """Start the nodes beside a running ros2_control, until Ctrl-C."""
    from armtrim_cli._commands.run import run_graph
    from armtrim_ros._graph import Settings

    run_graph(
        Settings(robot, model, mode.value, adapt=adapt, composed=composed, namespace=namespace)
    )


def main() -> None:
    # These matrices are small: more threads only fight the nodes for cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, signal.default_int_handler)
    try:
        app()
    except ArmtrimError as error:
        print(f"armtrim: {error}", file=sys.stderr)
        sys.exit(error._exit_status)
