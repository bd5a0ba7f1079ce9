"""The `armtrim` program: its list of commands, and how a failure reaches the user.

Each command is a module of `armtrim_cli.commands` with a Typer `app`. A module is imported only
when its command is chosen, so that `armtrim --help` waits for no Pinocchio, torch or ROS.
"""

import os
import signal
import sys
from enum import EnumMeta
from importlib import import_module
from typing import Annotated, Any, get_type_hints

from typer import Exit, Option, Typer
from typer.core import TyperGroup
from typer.main import get_command

from armtrim.errors import ArmtrimError
from armtrim.installation import require_working_pinocchio
from armtrim_cli.console import show_failure
from armtrim_cli.invocation import invocation

# What `armtrim --help` shows: each heading, and under it each command with its summary.
COMMANDS = {
    "Try it, with no arm": {
        "demo": "Trim a simulated arm, wear it out and adapt to it, with the real nodes.",
        "simulate": "Log the simulated arm as it follows a random trajectory.",
        "drill": "Inject faults into the nodes, and measure how the simulated arm stops.",
    },
    "Set up your arm": {
        "init": "Draft a profile for your arm.",
        "check": "Check the files and the running system. It commands nothing.",
    },
    "Learn a model": {
        "excite": "Design an excitation trajectory for identification. It moves nothing.",
        "record": "Record joint states, reference and command to a bag.",
        "inspect": "Say what a recording holds, and what is wrong with it.",
        "identify": "Fit inertias, friction, ripple and delay to logs.",
        "predict": "Write the effort that a model expects for a log's motion.",
        "tune": "Optimise the feedback gains on the identified arm.",
        "train": "Train a DDPG residual policy on a twin of the arm.",
        "evaluate": "Compare the model with baseline controllers, in simulation.",
        "actuator": "Model one actuator from bench logs.",
    },
    "Run it on the arm": {
        "run": "Start the nodes beside a running ros2_control.",
        "status": "Show what each running node reports.",
        "move": "Show a motion, ask, and run it on the enabled arm.",
    },
    "Keep it tracking": {
        "adapt": "Run online learning over a log.",
        "history": "Plot how friction, backlash, delay and payload have drifted.",
        "models": "List a model's versions, and verify their checksums.",
        "promote": "Activate the candidate that online learning left.",
        "rollback": "Make the previous version active again.",
        "replay": "Compute the control loop's commands for a log. It needs no ROS.",
        "report": "Report each joint's tracking error from a log.",
    },
    "Beyond the loop": {
        "press": "Press the simulated arm on an unknown surface, and slide along it.",
        "press-train": "Train a DDPG force policy in simulation.",
        "plan": "Plan a collision-free motion within the torque limits. It moves nothing.",
        "map": "Build a distance map from depth images.",
        "retarget": "Turn human motion into an arm's or a humanoid's. It moves nothing.",
        "elastic": "Find the muscle activations that move a soft body toward its goals.",
    },
    "Measure this computer": {
        "bench": "Run a benchmark of one part of armtrim.",
    },
}


def load_command(name: str) -> Any:
    """Import the module of the command called `name`, and return its Click command."""
    require_working_pinocchio()
    module = import_module(f"armtrim_cli.commands.{name.replace('-', '_')}")
    return get_command(module.app)


def _name_option_values(command: Any, context: Any) -> None:
    """Make the help read `--robot ROBOT` and `--json`, where Typer shows `<str>` and `<bool>`."""
    types = get_type_hints(command.callback) if command.callback else {}
    for parameter in command.get_params(context):
        if parameter.param_type_name != "option" or parameter.metavar is not None:
            continue
        value_type = types.get(parameter.name)
        if parameter.is_flag:
            parameter.metavar = ""
        elif isinstance(value_type, EnumMeta):
            parameter.metavar = "|".join(value_type.__members__)
        else:
            last_word = parameter.opts[0].rpartition("-")[2]
            parameter.metavar = last_word.upper()
    if isinstance(command, TyperGroup):
        for subcommand in command.commands.values():
            _name_option_values(subcommand, context)


class _LazyGroup(TyperGroup):
    """A group that lists placeholders in its help, and loads only the command that is chosen."""

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        """Return the name of the chosen command, the loaded command and its arguments."""
        name, _, arguments = super().resolve_command(ctx, args)
        assert name is not None  # only shell completion, which is off, leaves it open
        invocation.command = name
        command = load_command(name)
        _name_option_values(command, ctx)
        return name, command, arguments

    def format_help(self, ctx: Any, formatter: Any) -> None:
        """Print the program's own options and the list of commands."""
        _name_option_values(self, ctx)
        super().format_help(ctx, formatter)


def _create_app() -> Typer:
    program = Typer(
        cls=_LazyGroup,
        help="Makes robot arms track better, by learning what their URDF leaves out.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for heading, summaries in COMMANDS.items():
        for name, summary in summaries.items():
            program.command(name, help=summary, rich_help_panel=heading)(lambda: None)
    return program


app = _create_app()


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"armtrim {version('armtrim')}")
        raise Exit


@app.callback()
def _program_options(
    version: Annotated[
        bool,
        Option(
            "--version", help="Print the release and exit.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    """Declare the options that come before a command's name."""


def main() -> None:
    """Run the command line, and turn an expected failure into one message and an exit status."""
    # These matrices are small: more threads only fight the nodes for cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Commands clean up after these signals as they do after Ctrl-C.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, signal.default_int_handler)
    as_json = "--json" in sys.argv
    try:
        app()
    except ArmtrimError as error:
        show_failure(str(error), as_json)
        sys.exit(error.exit_status)
    except OSError as error:
        if error.filename is None:
            raise
        show_failure(f"{error.filename}: {error.strerror}", as_json)
        sys.exit(1)
    finally:
        invocation.note_results()
