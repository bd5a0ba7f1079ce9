"""armtrim and the simulated arm, on this host and on a ROS domain of their own."""

from armtrim_ros._launch import PLANNING, describe
from armtrim_ros._network import LAUNCH_DOMAIN
from launch import LaunchDescription


def generate_launch_description() -> LaunchDescription:
    arguments = {"robot": "ur5e_reference", "model": "", "composed": "false", "namespace": ""}
    options = {"adapt": "true", "clock": "lockstep", "domain": str(LAUNCH_DOMAIN)}
    options.update(surface="false", promotion="automatic", alternate_s="0", obstacles="")
    return describe({**arguments, **options, **PLANNING}, simulated=True, mode="live")
