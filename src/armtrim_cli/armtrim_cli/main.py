"""The `armtrim` command."""

import os
import signal
import sys
from importlib import import_module
from typing import Annotated

from typer import Exit, Option, Typer

from armtrim.errors import ArmtrimError
from armtrim.installation import require_working_pinocchio
from armtrim_cli.console import show_failure

# The modules of `_usage`, in the order of the user's path.
_TOPICS = (
    "trying",
    "setting_up",
    "identifying",
    "training",
    "actuators",
    "running",
    "moving",
    "adapting",
    "keeping",
    "pressing",
    "planning",
    "mapping",
    "retargeting",
    "soft",
    "measuring",
)

app = Typer(
    help="Makes robot arms track better, by learning what their URDF leaves out.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for _topic in _TOPICS:
    app.add_typer(import_module(f"armtrim_cli.usage.{_topic}").app)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"armtrim {version('armtrim')}")
        raise Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        Option(
            "--version", help="Print the release and exit.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    require_working_pinocchio()


def main() -> None:
    # These matrices are small: more threads only fight the nodes for cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, signal.default_int_handler)
    try:
        app()
    except ArmtrimError as error:
        show_failure(str(error), "--json" in sys.argv)
        sys.exit(error.exit_status)
    except OSError as error:
        if error.filename is None:
            raise
        show_failure(f"{error.filename}: {error.strerror}", "--json" in sys.argv)
        sys.exit(1)
