"""armtrim beside a running ros2_control. It sends nothing until it is live and enabled."""

from launch import LaunchDescription

from armtrim_ros._launch import describe


def generate_launch_description() -> LaunchDescription:
    arguments = {"robot": None, "model": "", "composed": "false", "namespace": ""}
    return describe({**arguments, "mode": "shadow", "adapt": "false"})
