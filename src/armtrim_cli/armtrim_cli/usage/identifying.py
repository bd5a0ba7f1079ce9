"""Commands that lead from a recording to a model."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from armtrim_cli.usage.options import (
    LEARN,
    Clearance,
    Columns,
    CsvOut,
    Description,
    Folder,
    Json,
    LogIn,
    Model,
    Namespace,
    Profile,
    SceneFile,
    Seed,
    SpeedShare,
    Srdf,
    Topic,
    count,
    number,
)

app = Typer()


@app.command(rich_help_panel=LEARN)
def excite(
    robot: Description,
    out: CsvOut,
    pose: Annotated[
        str, Option(help="Where it starts and ends: 'current', 'home', or 0,-1.2,1 in rad.")
    ] = "home",
    seconds: Annotated[float, number("How long the motion lasts.", 10, 600)] = 40.0,
    reach: Annotated[float, number("How far from the pose, in rad.", 0.02, 3.2)] = 0.6,
    speed_share: SpeedShare = 0.4,
    scene: SceneFile = None,
    srdf: Srdf = None,
    clearance: Clearance = 0.05,
    shake: Annotated[
        bool, Option("--shake", help="Add a vibration of up to 1.5 mrad, for identify --elastic.")
    ] = False,
    namespace: Namespace = "",
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Design and preview a motion that shows the arm's parameters. It moves nothing."""
    from armtrim_cli.commands.excite import Surroundings, run_excite

    around = Surroundings(scene, srdf, clearance)
    run_excite(
        robot, out, pose, seconds, reach, speed_share, around, namespace, seed, as_json, shake
    )


@app.command(rich_help_panel=LEARN)
def record(
    out: Annotated[Path, Option(help="The bag to write: a new folder.")],
    seconds: Annotated[
        float | None, number("How long to record.", 0.1, default="until Ctrl-C")
    ] = None,
    robot: Annotated[
        str | None, Option(help="A built-in robot or a profile, whose topics are recorded.")
    ] = None,
    topic: Annotated[
        str | None,
        Option(help="The JointState topic.", show_default="the robot's, or every *joint_states"),
    ] = None,
    namespace: Namespace = "",
    as_json: Json = False,
) -> None:
    """Record joint states, reference and command to a bag. It publishes nothing."""
    from armtrim_cli.commands.record import run_record

    run_record(out, seconds, robot, topic, namespace, as_json)


@app.command(rich_help_panel=LEARN)
def inspect(
    log: LogIn, columns: Columns = None, topic: Topic = None, as_json: Json = False
) -> None:
    """Say what a recording holds, and what is wrong with it."""
    from armtrim_cli.commands.inspect import run_inspect

    run_inspect(log, columns, topic, as_json)


@app.command(rich_help_panel=LEARN)
def identify(
    logs: Annotated[
        list[Path], Argument(metavar="LOG...", help="Bags or CSV files with effort or commands.")
    ],
    robot: Description,
    model: Folder,
    columns: Columns = None,
    topic: Topic = None,
    trust_effort: Annotated[
        bool, Option("--trust-effort", help="Fit even if effort and the URDF disagree in scale.")
    ] = False,
    elastic: Annotated[
        bool, Option("--elastic", help="Also fit each joint's stiffness and damping.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Fit inertias, friction, ripple and delay to logs, as a new active version."""
    from armtrim_cli.commands.identify import run_identify

    run_identify(robot, logs, model, columns, topic, trust_effort, as_json, elastic)


@app.command(rich_help_panel=LEARN)
def predict(
    log: Annotated[Path, Argument(metavar="LOG", help="A bag or CSV. It needs no effort.")],
    robot: Description,
    out: CsvOut,
    model: Model = "",
    columns: Columns = None,
    topic: Topic = None,
    as_json: Json = False,
) -> None:
    """Write the effort that a model expects for a log's motion, row for row."""
    from armtrim_cli.commands.predict import run_predict

    run_predict(robot, model, log, out, columns, topic, as_json)


@app.command(rich_help_panel=LEARN)
def tune(
    robot: Profile,
    model: Annotated[str, Option(help="The arm's identified model.")],
    out: Annotated[Path, Option(help="The profile to write.")],
    delay_margin: Annotated[
        float, number("The extra delay that the loop must bear, in s.", 0.001, 0.05)
    ] = 0.005,
    delay: Annotated[
        float | None, number("From a command to its torque, in s.", 0, 0.05, "the model's")
    ] = None,
    iterations: Annotated[int, count("Steps of descent.", 1000)] = 40,
    seed: Seed = 0,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace --out if it exists.")] = False,
    as_json: Json = False,
) -> None:
    """Optimise the feedback gains on the identified arm, within a delay margin."""
    from armtrim_cli.commands.tune import Options, run_tune

    run_tune(robot, model, out, Options(delay_margin, delay, iterations, seed, overwrite), as_json)
