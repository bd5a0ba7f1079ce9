"""The `armtrim` command. Each subcommand imports its work late, so that --help answers at once."""

import os
import signal
import sys
from dataclasses import replace
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from armtrim._errors import ArmtrimError, require_extra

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
    actuator: Annotated[
        list[str] | None, Option(metavar="JOINT=JSON", help="Give a joint a fitted actuator.")
    ] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Log the simulated arm as it makes random moves."""
    from armtrim_cli._commands.simulate import run_simulate

    run_simulate(robot, model, out, seconds, seed, as_json, actuator or ())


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
    namespace: Annotated[str, Option(help="Of the arm, for --pose current.")] = "",
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Design and preview a motion that shows the arm's parameters. It moves nothing."""
    from armtrim_cli._commands.excite import run_excite

    run_excite(robot, out, pose, seconds, reach, speed, namespace, seed, as_json)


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
def report(
    log: LogIn,
    out: Annotated[Path, Option(help="The page to write.")] = Path("out/tracking.html"),
    columns: Columns = None,
    topic: Topic = None,
    as_json: Json = False,
) -> None:
    """Give each joint's tracking error, lag and reversal error, from a log with targets."""
    from armtrim_cli._commands.report import run_report

    run_report(log, out, columns, topic, as_json)


@app.command(rich_help_panel=LEARN)
def inspect(
    log: LogIn, columns: Columns = None, topic: Topic = None, as_json: Json = False
) -> None:
    """Say what a recording holds, and what is wrong with it."""
    from armtrim_cli._commands.inspect import run_inspect

    run_inspect(log, columns, topic, as_json)


SET_UP = "Set up your arm"


@app.command(rich_help_panel=SET_UP)
def init(
    robot: Annotated[str, Option(help="A URDF or xacro, or a profile that names one.")],
    out: Annotated[Path, Option(help="The profile to write. It must be new.")],
    joints: Annotated[str, Option(help="Names in command order, with commas between.")] = "",
    rate_hz: Annotated[float | None, Option(help="The controller manager's update rate.")] = None,
    kind: Annotated[str, Option(help="trajectory, position, velocity or effort.")] = "trajectory",
    interface: Annotated[
        str | None, Option(help="What the trajectory controller commands: position or effort.")
    ] = None,
    topic: Annotated[str | None, Option(help="The controller's command topic.")] = None,
    robot_adds_gravity: Annotated[bool | None, Option(help="Whether it does, to torque.")] = None,
    robot_adds_coulomb: Annotated[str, Option(help="Its share of dry friction, 0 to 1.")] = "",
    robot_adds_viscous: Annotated[str, Option(help="Its share of viscous friction.")] = "",
    effort_scale: Annotated[str, Option(help="N m for each unit of JointState.effort.")] = "",
    effort_includes_gravity: Annotated[bool | None, Option(help="Whether it does.")] = None,
    torque_limit: Annotated[str, Option(help="The true limits in N m: one, or a list.")] = "",
    on_fault: Annotated[str | None, Option(help="hold or hand_back.")] = None,
    allow_effort: Annotated[
        bool, Option("--allow-effort", help="Accept that a forward controller keeps its torque.")
    ] = False,
    delay_s: Annotated[float | None, Option(help="From a command to its torque.")] = None,
    rotor_inertia: Annotated[str, Option(help="In kg m^2 at the joint: one, or a list.")] = "",
    model: Annotated[str, Option(help="A model folder, for its rotor inertia and delay.")] = "",
    as_json: Json = False,
) -> None:
    """Draft a profile for your arm. What no option states is left for you to fill in."""
    from armtrim_cli._commands.init import numbers, run_init

    stated = {
        "rate_hz": rate_hz,
        "command.kind": kind,
        "command.interface": interface,
        "command.topic": topic,
        "command.robot_adds_gravity": robot_adds_gravity,
        "command.robot_adds_coulomb": numbers("--robot-adds-coulomb", robot_adds_coulomb),
        "command.robot_adds_viscous": numbers("--robot-adds-viscous", robot_adds_viscous),
        "effort.scale": numbers("--effort-scale", effort_scale),
        "effort.includes_gravity": effort_includes_gravity,
        "limits.torque": numbers("--torque-limit", torque_limit),
        "safety.on_fault": on_fault,
        "safety.allow_effort": allow_effort or None,
    }
    rotor = numbers("--rotor-inertia", rotor_inertia)
    run_init(robot, out, joints, stated, delay_s, rotor, model, as_json)


@app.command(rich_help_panel=SET_UP)
def check(
    robot: Description,
    model: Model = "",
    namespace: Annotated[str, Option(help="The namespace that the arm runs under.")] = "",
    seconds: Annotated[float, Option(min=0.2, max=60, help="How long to listen.")] = 2.0,
    files_only: Annotated[bool, Option("--files-only", help="Do not join ROS.")] = False,
    as_json: Json = False,
) -> None:
    """Look at the files and the running system, and say what to fix. It commands nothing."""
    from armtrim_cli._commands.check import run_check

    run_check(robot, model, namespace, seconds, files_only, as_json)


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
    as_json: Json = False,
) -> None:
    """Fit inertias, friction, ripple and delay to logs, as a new active version."""
    from armtrim_cli._commands.identify import run_identify

    run_identify(robot, logs, model, columns, topic, trust_effort, as_json)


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


@app.command(rich_help_panel=DEPLOY)
def run(
    robot: Profile,
    model: Model = "",
    mode: Annotated[
        Mode, Option(help="shadow sends no command; live waits for armtrim/enable.")
    ] = Mode.shadow,
    authority: Annotated[
        str, Option(help="The share of the trim to apply, or one for each joint: 1,1,0.5")
    ] = "1",
    cpus: Annotated[str, Option(help="Pin the controller and the guard to these cores.")] = "",
    priority: Annotated[int, Option(min=0, max=99, help="Their real-time priority.")] = 0,
    adapt: Annotated[bool, Option("--adapt", help="Learn while the arm works.")] = False,
    composed: Annotated[
        bool, Option("--composed", help="Run dynamics, policy and controller on one thread.")
    ] = False,
    namespace: Annotated[str, Option(help="A prefix for every node, topic and service.")] = "",
) -> None:
    """Start the nodes beside a running ros2_control, until Ctrl-C."""
    from armtrim_cli._commands.run import run_graph
    from armtrim_ros._graph import Settings, parse_shares

    graph = Settings(robot, model, mode.value, adapt=adapt, composed=composed, namespace=namespace)
    run_graph(replace(graph, authority=parse_shares(authority), cpus=cpus, priority=priority))


@app.command(rich_help_panel=TRY)
def drill(
    robot: Profile,
    model: Model = "",
    only: Annotated[list[str] | None, Option(help="Run just this drill. Repeatable.")] = None,
    as_json: Json = False,
) -> None:
    """Kill, freeze and starve the running nodes, and measure how the simulated arm stops."""
    from armtrim_cli._commands.drill import run_drill

    run_drill(robot, model, only or [], as_json)


@app.command(rich_help_panel=DEPLOY)
def status(
    namespace: Annotated[str, Option(help="Show only the arm under this namespace.")] = "",
    once: Annotated[bool, Option("--once", help="Print one table and exit.")] = False,
    as_json: Json = False,
) -> None:
    """Show what each running node reports, and which have gone silent."""
    from armtrim_cli._commands.status import run_status

    run_status(namespace, once, as_json)


@app.command(rich_help_panel="Measure this computer")
def bench(
    name: Annotated[str, Argument(metavar="NAME", help="Which benchmark, such as dynamics.")],
    as_json: Json = False,
) -> None:
    """Time a part of armtrim against its rivals, in one run."""
    from armtrim_cli._commands.bench import run_bench

    run_bench(name, as_json)


actuator = typer.Typer(help="Model one actuator from bench logs.", no_args_is_help=True)
app.add_typer(actuator, name="actuator", rich_help_panel=LEARN)
BenchLogs = Annotated[list[Path], Argument(metavar="LOG...", help="BAM JSON or CSV bench logs.")]
Mass = Annotated[float, Option(help="For CSV: the pendulum's weight, in kg.")]
Length = Annotated[float, Option(help="For CSV: from the shaft to that weight, in m.")]
Kp = Annotated[float | None, Option(help="For CSV: the firmware's position gain.")]
Vin = Annotated[float | None, Option(help="For CSV: the supply, in V.")]


@actuator.command("fit")
def actuator_fit(
    logs: BenchLogs,
    out: Annotated[Path, Option(help="The JSON file to write.")],
    mass: Mass = 0.0,
    length: Length = 0.0,
    kp: Kp = None,
    vin: Vin = None,
    columns: Columns = None,
    as_json: Json = False,
) -> None:
    """Fit the motor, friction, delay and backlash."""
    require_extra("bench", "numba")
    from armtrim_cli._commands.actuator import rig_of, run_fit

    run_fit(logs, out, rig_of(mass=mass, length=length, kp=kp, vin=vin), columns, as_json)


@actuator.command("simulate")
def actuator_simulate(
    logs: BenchLogs,
    params: Annotated[Path, Option(help="A fitted actuator, or a published BAM file.")],
    out: Annotated[Path, Option(help="The folder for one CSV per log.")],
    mass: Mass = 0.0,
    length: Length = 0.0,
    kp: Kp = None,
    vin: Vin = None,
    columns: Columns = None,
    as_json: Json = False,
) -> None:
    """Replay the logs' targets open loop, from the first measured position."""
    require_extra("bench", "numba")
    from armtrim_cli._commands.actuator import rig_of, run_replay

    rig = rig_of(mass=mass, length=length, kp=kp, vin=vin)
    run_replay(params, logs, out, rig, columns, as_json)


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
