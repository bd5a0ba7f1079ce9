"""`armtrim record` records a running arm to a new bag."""

import os
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from armtrim.errors import ArmtrimError, error_at
from armtrim.robot.load import load_robot
from armtrim_cli.commands.outputs import require_folder
from armtrim_cli.console import Grid, note, show
from armtrim_cli.options import Json, Namespace, float_option
from armtrim_ros.network import prepare_ros

app = Typer(add_completion=False)


@app.command()
def run_record(
    out: Annotated[Path, Option(help="The bag to write: a new folder.")],
    seconds: Annotated[
        float | None, float_option("How long to record.", 0.1, default="until Ctrl-C")
    ] = None,
    robot_name: Annotated[
        str | None,
        Option("--robot", help="A built-in robot or a profile, whose topics are recorded."),
    ] = None,
    topic: Annotated[
        str | None,
        Option(help="The JointState topic.", show_default="the robot's, or every *joint_states"),
    ] = None,
    namespace: Namespace = "",
    as_json: Json = False,
) -> None:
    """Record joint states, reference and command to a bag. It publishes nothing."""
    if os.path.lexists(out):
        raise error_at(out, None, "exists already; name a new folder for the bag")
    require_folder(out)
    profile = load_robot(robot_name).profile if robot_name else None
    prepare_ros()
    from armtrim_ros.tools.record import Sources, record

    sources = Sources(namespace, topic)
    if profile:
        controller = None
        if profile.command and profile.command.kind == "trajectory":
            controller = profile.command.topic.rpartition("/")[0]
        sources = Sources(
            namespace,
            topic or profile.topics.states,
            profile.topics.description or sources.description,
            controller,
        )

    note("Waiting for a joint state ...")
    duration = f"for {seconds:g} s" if seconds else "until Ctrl-C"
    try:
        counts = record(out, seconds, sources, lambda: note(f"Recording {duration} ..."))
    except OSError as error:
        raise ArmtrimError(f"{out}: cannot be written: {error.strerror}") from None
    grid = Grid(["Topic", "Messages"], [[name, str(count)] for name, count in counts.items()])
    show({"out": str(out), "messages": counts}, as_json, grid, f"Wrote {out}")
