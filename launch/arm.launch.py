"""armtrim beside a running ros2_control. It sends nothing until it is live and enabled."""

from armtrim_ros._launch import PLANNING, describe
from launch import LaunchDescription


def generate_launch_description() -> LaunchDescription:
    arguments = {"robot": None, "model": "", "composed": "false", "namespace": ""}
    options = {"mode": "shadow", "authority": "1.0", "adapt": "false", "cpus": "", "priority": "0"}
    options.update(promotion="manual", trainer="true", alternate_s="0", train_every_s="10")
    return describe({**arguments, **options, **PLANNING})
