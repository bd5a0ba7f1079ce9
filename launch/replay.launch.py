"""A log through the real nodes, on its own time and on a ROS domain of their own. Sends nothing."""

from armtrim_ros._launch import describe
from armtrim_ros._network import LAUNCH_DOMAIN
from launch import LaunchDescription


def generate_launch_description() -> LaunchDescription:
    arguments = {"robot": None, "model": "", "bag": None, "out": "", "speed": "1.0"}
    options = {"adapt": "false", "composed": "false", "namespace": ""}
    return describe({**arguments, **options, "domain": str(LAUNCH_DOMAIN + 1)}, replay=True)
