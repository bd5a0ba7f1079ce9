"""The options that commands share, and the headings of --help.

Values are in SI units, which the help names. A flag's name has no unit, unless it is the unit.
"""

import math
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, CallbackParam, Option

from armtrim.errors import InputError


def number(
    meaning: str, low: float | None = None, high: float | None = None, default: str | None = None
) -> Any:
    """An option that takes a float. `default` says in words what counts without it."""
    shown = default or True
    return Option(
        help=meaning, min=low, max=high, show_default=shown, metavar="X", callback=_finite
    )


def count(meaning: str, high: int | None = None, default: str | None = None) -> Any:
    return Option(help=meaning, min=1, max=high, show_default=default or True, metavar="N")


def _finite(option: CallbackParam, value: float | None) -> float | None:
    """Typer lets NaN through where there is no range, and older releases everywhere."""
    if value is not None and not math.isfinite(value):
        raise InputError(f"{option.opts[0]} should be a finite number, not {value}")
    return value


Profile = Annotated[str, Option("--robot", help="A built-in robot (ur5e) or a profile.")]
Description = Annotated[str, Option("--robot", help="A built-in robot, a profile, URDF or xacro.")]
Model = Annotated[str, Option("--model", help="A model folder.", show_default="the URDF alone")]
Kept = Annotated[str, Option("--model", help="A model folder.")]
Folder = Annotated[Path, Option("--model", help="The model folder to add to. It may be new.")]
Namespace = Annotated[
    str, Option("--namespace", help="The arm's ROS namespace.", show_default=False)
]

LogIn = Annotated[Path, Argument(metavar="LOG", help="A ROS 2 or ROS 1 bag, or a CSV file.")]
Columns = Annotated[Path | None, Option(help="A column map, for a CSV in another layout.")]
Topic = Annotated[str | None, Option(help="The JointState topic, for a bag with several.")]

Srdf = Annotated[
    Path | None, Option(help="Which links may touch.", show_default="found by sampling")
]
SceneFile = Annotated[Path | None, Option("--scene", help="A MoveIt planning scene, in YAML.")]
Clearance = Annotated[float, number("The least distance to obstacles, in m.", 0, 1)]
SpeedShare = Annotated[float, number("How much of each speed limit to use.", 0.01, 1)]

Minutes = Annotated[float, number("How long to learn.", 0.01, 1440)]
Steps = Annotated[int | None, count("Learn for this many steps instead: the run then repeats.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, metavar="N", help="Seeds every random choice.")]

CsvOut = Annotated[Path, Option("--out", help="The CSV file to write.")]
ReportOut = Annotated[Path, Option("--out", help="The HTML report to write.")]
NoReport = Annotated[bool, Option("--no-report", help="Write no HTML report beside --out.")]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON document.")]
