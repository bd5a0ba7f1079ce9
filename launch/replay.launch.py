"""A log through the real nodes, on its own time and on a ROS domain of their own. Sends nothing."""

from pathlib import Path
from runpy import run_path

from launch import LaunchDescription

common = run_path(str(Path(__file__).with_name("common.py")))


def generate_launch_description() -> LaunchDescription:
    """Return the arguments and actions that start the nodes and the player of a log."""
    defaults = {
        "robot": "",
        "model": "",
        "bag": "",
        "out": "",
        "speed": "1.0",
        "adapt": "false",
        "domain": "88",
    }
    return common["Graph"](__file__, defaults, fixed={"replay": True}).description()
