"""Force control's topics and messages."""

import numpy as np
from builtin_interfaces.msg import Time
from geometry_msgs.msg import Point, PoseStamped, Quaternion, Vector3, WrenchStamped

from armtrim._arrays import Array
from armtrim_ros._topics import Topic

TARGET_WRENCH = Topic("armtrim/force/target_wrench", WrenchStamped, 1, internal=False)
TARGET_POSE = Topic("armtrim/force/target_pose", PoseStamped, 1, internal=False)
WRENCH = Topic("armtrim/force/wrench", WrenchStamped, internal=False)
POSE = Topic("armtrim/force/pose", PoseStamped, internal=False)
CONTACT = Topic("armtrim/sim/contact", WrenchStamped, 1000, internal=False)  # the true one


def read_wrench(message: WrenchStamped) -> Array:
    force, torque = message.wrench.force, message.wrench.torque
    return np.array([force.x, force.y, force.z, torque.x, torque.y, torque.z])


def write_wrench(stamp: Time, frame: str, wrench: Array) -> WrenchStamped:
    message, values = WrenchStamped(), wrench.tolist()
    message.header.stamp, message.header.frame_id = stamp, frame
    message.wrench.force = Vector3(x=values[0], y=values[1], z=values[2])
    message.wrench.torque = Vector3(x=values[3], y=values[4], z=values[5])
    return message


def read_pose(message: PoseStamped) -> tuple[list[float], list[float]]:
    place, turn = message.pose.position, message.pose.orientation
    return [place.x, place.y, place.z], [turn.x, turn.y, turn.z, turn.w]


def write_pose(stamp: Time, frame: str, position: Array, orientation: Array) -> PoseStamped:
    message = PoseStamped()
    message.header.stamp, message.header.frame_id = stamp, frame
    message.pose.position = Point(**dict(zip("xyz", position.tolist(), strict=True)))
    message.pose.orientation = Quaternion(**dict(zip("xyzw", orientation.tolist(), strict=True)))
    return message
