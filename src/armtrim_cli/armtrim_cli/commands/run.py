"""`armtrim run` starts the node graph beside a running ros2_control."""

import contextlib
import time
from enum import Enum
from typing import Annotated

from typer import Context, Option, Typer

from armtrim.errors import require_extra
from armtrim_cli.console import note
from armtrim_cli.options import Namespace, OptionalModel, Profile, float_option
from armtrim_ros.graph import Settings, processes
from armtrim_ros.processes import ProcessGroup
from armtrim_ros.settings import settings_from

_POLL_S = 0.1

app = Typer(add_completion=False)


class Mode(str, Enum):
    """Whether the controller only computes its commands, or may send them too."""

    shadow = "shadow"
    live = "live"


class Promotion(str, Enum):
    """Whether a version from online learning waits for the user before it becomes active."""

    manual = "manual"
    automatic = "automatic"


@app.command()
def run_nodes(
    context: Context,
    robot: Profile,
    model: OptionalModel = "",
    mode: Annotated[
        Mode, Option(help="shadow sends no command; live waits for armtrim/enable.")
    ] = Mode.shadow,
    no_trim: Annotated[
        bool, Option("--no-trim", help="Feed the URDF alone forward, with no residual.")
    ] = False,
    authority: Annotated[
        str,
        Option(
            metavar="X", help="The fraction of the trim to apply, or one for each joint: 1,1,0.5."
        ),
    ] = "1",
    cpus: Annotated[str, Option(help="Pin the controller and the guard to these cores: 2,3.")] = "",
    priority: Annotated[
        int, Option(min=0, max=99, metavar="N", help="Their real-time priority. 0 is none.")
    ] = 0,
    adapt: Annotated[bool, Option("--adapt", help="Learn while the arm works.")] = False,
    promotion: Annotated[
        Promotion, Option(help="manual: what is learned waits for armtrim/promote.")
    ] = Promotion.manual,
    no_trainer: Annotated[
        bool, Option("--no-trainer", help="The trainer runs on another computer.")
    ] = False,
    alternate: Annotated[
        float,
        float_option("Switch the trim off and on, each for this long in s, for `armtrim report`."),
    ] = 0.0,
    composed: Annotated[
        bool, Option("--composed", help="Run dynamics, policy and controller on one thread.")
    ] = False,
    namespace: Namespace = "",
    params_file: Annotated[
        str, Option(help="A ROS parameter file. The options that you give override it.")
    ] = "",
    use_sim_time: Annotated[
        bool, Option("--use-sim-time", help="Follow /clock, as Gazebo publishes it.")
    ] = False,
    log_level: Annotated[str, Option(help="debug, info, warn, error or fatal.")] = "info",
) -> None:
    """Start the nodes beside a running ros2_control, and keep them running until Ctrl-C."""
    arguments = {
        "robot": robot,
        "model": model,
        "mode": mode.value,
        "trim": not no_trim,
        "authority": authority,
        "cpus": cpus,
        "priority": priority,
        "adapt": adapt,
        "promotion": promotion.value,
        "trainer": not no_trainer,
        "alternate_s": alternate,
        "composed": composed,
        "namespace": namespace,
        "params_file": params_file,
        "use_sim_time": use_sim_time,
        "log_level": log_level,
    }
    given = _typed_options(context)
    if "alternate" in given:
        given.add("alternate_s")
    if no_trim:
        given.add("trim")
    run_graph(settings_from(arguments, given))


def run_graph(settings: Settings) -> None:
    """Start a process for each node, and report any that ends, until Ctrl-C stops them all."""
    graph = processes(settings)
    require_extra("ros", "rclpy")
    with contextlib.suppress(KeyboardInterrupt), ProcessGroup(graph) as group:
        note(f"Started in {settings.mode} mode: {', '.join(group.pids)}. Ctrl-C stops them.")
        while True:
            time.sleep(_POLL_S)
            for message in group.check():
                note(f"armtrim: {message}; the others go on")


def _typed_options(context: Context) -> set[str]:
    """Return the names of the options that are on the command line, and not merely defaults."""
    names = set()
    for name in context.params:
        source = context.get_parameter_source(name)
        if source is not None and source.name == "COMMANDLINE":
            names.add(name)
    return names
