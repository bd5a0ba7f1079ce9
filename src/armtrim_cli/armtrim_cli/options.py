"""The options and arguments that several commands share.

Values are in SI units, which the help names. A flag's name has no unit, unless it is the unit.
"""

import math
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, CallbackParam, Option

from armtrim.errors import InputError


def float_option(
    meaning: str,
    low: float | None = None,
    high: float | None = None,
    *,
    default: str | None = None,
) -> Any:
    """Declare an option that takes a finite number from `low` to `high`.

    `default` says in words what applies if the option is left out, where no number can say it.
    """
    return Option(
        help=meaning,
        min=low,
        max=high,
        show_default=default or True,
        metavar="X",
        callback=_require_finite,
    )


def count_option(meaning: str, high: int | None = None, *, default: str | None = None) -> Any:
    """Declare an option that takes a whole number from 1 to `high`."""
    return Option(help=meaning, min=1, max=high, show_default=default or True, metavar="N")


def _require_finite(option: CallbackParam, value: float | None) -> float | None:
    """Refuse NaN, which Typer lets through where there is no range, and older releases always."""
    if value is not None and not math.isfinite(value):
        raise InputError(f"{option.opts[0]} should be a finite number, not {value}")
    return value


# The arm and its model.
Profile = Annotated[str, Option("--robot", help="A built-in robot (ur5e) or a profile.")]
Description = Annotated[str, Option("--robot", help="A built-in robot, a profile, URDF or xacro.")]
OptionalModel = Annotated[
    str, Option("--model", help="A model folder.", show_default="the URDF alone")
]
ExistingModel = Annotated[str, Option("--model", help="A model folder.")]
WritableModel = Annotated[
    Path, Option("--model", help="The model folder to add to. It may be new.")
]
PressModel = Annotated[
    str | None,
    Option(
        "--model",
        help="A model folder, or '' for the URDF alone.",
        show_default="ur5e on ur5e_reference",
    ),
]
Namespace = Annotated[
    str, Option("--namespace", help="The arm's ROS namespace.", show_default=False)
]

# Reading a log.
LogIn = Annotated[Path, Argument(metavar="LOG", help="A bag, a table or a LeRobot data set.")]
Columns = Annotated[Path | None, Option(help="A column map, for a table in another layout.")]
Topic = Annotated[str | None, Option(help="The JointState topic, for a bag with several.")]

# Designing a motion.
Srdf = Annotated[
    Path | None,
    Option(help="An SRDF that says which links may touch.", show_default="found by sampling"),
]
SceneFile = Annotated[Path | None, Option("--scene", help="A MoveIt planning scene, in YAML.")]
Clearance = Annotated[float, float_option("The least distance to obstacles, in m.", 0, 1)]
SpeedShare = Annotated[float, float_option("The fraction of each speed limit to use.", 0.01, 1)]

# Training.
Minutes = Annotated[float, float_option("How long to train.", 0.01, 1440)]
Steps = Annotated[
    int | None, count_option("Train for this many steps instead, which makes the run repeatable.")
]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, metavar="N", help="Seeds every random choice.")]

# Results.
CsvOut = Annotated[Path, Option("--out", help="The CSV file to write.")]
ReportOut = Annotated[Path, Option("--out", help="The HTML report to write.")]
NoReport = Annotated[bool, Option("--no-report", help="Write no HTML report beside --out.")]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON document.")]
