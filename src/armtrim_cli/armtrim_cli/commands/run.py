"""armtrim run"""

import contextlib
import time
from enum import Enum
from typing import Annotated

from typer import Context, Option, Typer

from armtrim.errors import require_extra
from armtrim_cli.console import note
from armtrim_cli.options import (
    Model,
    Namespace,
    Profile,
    number,
)
from armtrim_ros.graph import Settings, processes
from armtrim_ros.processes import ProcessGroup

app = Typer(add_completion=False)


def run_graph(settings: Settings) -> None:
    graph = processes(settings)
    require_extra("ros", "rclpy")
    with contextlib.suppress(KeyboardInterrupt), ProcessGroup(graph) as supervisor:
        note(f"Started in {settings.mode} mode: {', '.join(supervisor.pids)}. Ctrl-C stops them.")
        while True:
            time.sleep(0.1)
            for news in supervisor.check():
                note(f"armtrim: {news}; the others go on")


class Mode(str, Enum):
    shadow = "shadow"
    live = "live"


class Promotion(str, Enum):
    manual = "manual"
    automatic = "automatic"


@app.command()
def command(
    context: Context,
    robot: Profile,
    model: Model = "",
    mode: Annotated[
        Mode, Option(help="shadow sends no command; live waits for armtrim/enable.")
    ] = Mode.shadow,
    authority: Annotated[
        str, Option(help="The share of the trim to apply, or one for each joint: 1,1,0.5.")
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
        float, number("Turn the trim off and on by turns this long, in s, for `armtrim report`.")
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
    """Start the nodes beside a running ros2_control, until Ctrl-C."""
    from armtrim_ros.settings import settings_from

    arguments = {
        "robot": robot,
        "model": model,
        "mode": mode.value,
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
    sources = {name: context.get_parameter_source(name) for name in context.params}
    given = {name for name, source in sources.items() if source and source.name == "COMMANDLINE"}
    if "alternate" in given:
        given.add("alternate_s")
    run_graph(settings_from(arguments, given))
