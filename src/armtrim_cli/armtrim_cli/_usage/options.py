"""The options that commands share, and the headings of --help."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

TRY = "Try it, with no arm"
SET_UP = "Set up your arm"
LEARN = "Learn a model"
DEPLOY = "Run it on the arm"
KEEP = "Keep it tracking"
BEYOND = "Beyond the loop"
MEASURE = "Measure this computer"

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
