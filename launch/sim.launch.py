"""armtrim and the simulated arm, on this host and on a ROS domain of their own."""

from pathlib import Path
from runpy import run_path

from launch import LaunchDescription

common = run_path(str(Path(__file__).with_name("common.py")))


def generate_launch_description() -> LaunchDescription:
    """Return the arguments and actions that start the nodes and the simulated arm."""
    defaults = {
        "robot": "ur5e_reference",
        "model": "",
        "trim": "true",
        "authority": "1.0",
        "adapt": "true",
        "promotion": "automatic",
        "alternate_s": "0",
        "clock": "lockstep",
        "surface": "false",
        "obstacles": "",
        "domain": "87",
        **common["PLANNING"],
    }
    fixed = {"simulated": True, "mode": "live"}
    return common["Graph"](__file__, defaults, fixed).description()
