"""Commands that lead from a recording to a model."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from armtrim_cli._usage.options import (
    LEARN,
    Columns,
    CsvOut,
    Description,
    Folder,
    Json,
    LogIn,
    Model,
    Profile,
    Seed,
    Topic,
)
from armtrim_cli._usage.planning import Clearance, SceneFile, Srdf

app = Typer()


@app.command(rich_help_panel=LEARN)
def excite(
    robot: Description,
    out: CsvOut,
    pose: Annotated[
        str, Option(help="Where it starts and ends: 'current', 'home', or angles such as 0,-1.2,1.")
    ] = "home",
    seconds: Annotated[float, Option(min=10, max=600, help="How long it lasts.")] = 40.0,
    reach: Annotated[float, Option(min=0.02, max=3.2, help="How far from the pose, in rad.")] = 0.6,
    speed: Annotated[float, Option(min=0.01, max=1, help="A share of the speed limits.")] = 0.4,
    scene: SceneFile = None,
    srdf: Srdf = None,
    clearance: Clearance = 0.05,
    shake: Annotated[
        bool, Option("--shake", help="Add a vibration of up to 1.5 mrad, for identify --elastic.")
    ] = False,
    namespace: Annotated[str, Option(help="Of the arm, for --pose current.")] = "",
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Design and preview a motion that shows the arm's parameters. It moves nothing."""
    from armtrim_cli._commands.excite import Surroundings, run_excite

    around = Surroundings(scene, srdf, clearance)
    run_excite(robot, out, pose, seconds, reach, speed, around, namespace, seed, as_json, shake)


@app.command(rich_help_panel=LEARN)
def record(
    out: Annotated[Path, Option(help="The bag to create, a folder.")],
    seconds: Annotated[float | None, Option(min=0.1, help="Without it: until Ctrl-C.")] = None,
    topic: Annotated[str, Option(help="The joint states.")] = "joint_states",
    namespace: Annotated[str, Option(help="A prefix for the topics.")] = "",
    as_json: Json = False,
) -> None:
    """Record joint states, reference and command to a bag. It publishes nothing."""
    from armtrim_cli._commands.record import run_record

    run_record(out, seconds, topic, namespace, as_json)


@app.command(rich_help_panel=LEARN)
def inspect(
    log: LogIn, columns: Columns = None, topic: Topic = None, as_json: Json = False
) -> None:
    """Say what a recording holds, and what is wrong with it."""
    from armtrim_cli._commands.inspect import run_inspect

    run_inspect(log, columns, topic, as_json)


@app.command(rich_help_panel=LEARN)
def identify(
    logs: Annotated[list[Path], Argument(metavar="LOG...", help="Bags or CSV logs with effort.")],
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
    from armtrim_cli._commands.identify import run_identify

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
    from armtrim_cli._commands.predict import run_predict

    run_predict(robot, model, log, out, columns, topic, as_json)


@app.command(rich_help_panel=LEARN)
def tune(
    robot: Profile,
    model: Annotated[str, Option(help="The arm's identified model.")],
    out: Annotated[Path, Option(help="The new profile to write.")],
    margin_ms: Annotated[
        float, Option(min=1, max=50, help="The extra delay that the loop must bear.")
    ] = 5.0,
    delay_ms: Annotated[
        float | None, Option(min=0, max=50, help="The arm's delay, in place of the model's.")
    ] = None,
    iterations: Annotated[int, Option(min=1, max=1000, help="Steps of descent.")] = 40,
    seed: Seed = 0,
    force: Annotated[bool, Option("--force", help="Replace --out if it exists.")] = False,
    as_json: Json = False,
) -> None:
    """Optimise the feedback gains on the identified arm, within a delay margin."""
    from armtrim_cli._commands.tune import Options, run_tune

    run_tune(robot, model, out, Options(margin_ms, delay_ms, iterations, seed, force), as_json)
