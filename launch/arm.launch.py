"""armtrim beside a running ros2_control. It sends nothing until it is live and enabled."""

from pathlib import Path
from runpy import run_path

from launch import LaunchDescription

common = run_path(str(Path(__file__).with_name("common.py")))


def generate_launch_description() -> LaunchDescription:
    """Return the arguments and actions that start the nodes beside a running ros2_control."""
    defaults = {
        "robot": "",
        "model": "",
        "mode": "shadow",
        "trim": "true",
        "authority": "1.0",
        "adapt": "false",
        "promotion": "manual",
        "trainer": "true",
        "train_every_s": "10",
        "alternate_s": "0",
        "cpus": "",
        "priority": "0",
        **common["PLANNING"],
    }
    return common["Graph"](__file__, defaults, fixed={}).description()
