"""Between ROS messages and the core's arrays. Joints are always matched by name."""

import re
from collections.abc import Mapping

import numpy as np
from builtin_interfaces.msg import Duration
from sensor_msgs.msg import JointState
from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint

from armtrim.arrays import Array
from armtrim.control.streaming import ShortTrajectory
from armtrim.errors import InputError
from armtrim.estimation.parameters import names_of, values_of, with_values
from armtrim.files import MEGABYTE
from armtrim.model.dynamics import Physics
from armtrim.model.version import Version, commanded
from armtrim.reference.waypoints import Waypoints
from armtrim.robot.robot import Robot
from armtrim.signals import Motion
from armtrim_ros.cdr import NameOrder, doubles, read_field, read_offsets, seconds, stamp_at

MAX_TRAJECTORY_BYTES = 4 * MEGABYTE  # about 24,000 points of six joints
# A trajectory on the topic is a goal if its frame_id starts with this. The reference node's
# diagnostics then hold its state under that name: one of these two, or why it failed.
GOAL_PREFIX = "goal/"
ACTIVE = "active"
SUCCEEDED = "succeeded"
CONTINUOUS_JOINTS = "continuous_joints"  # another key there
# The frame_id follows the encapsulation, the stamp and its own length.
_GOAL_NAME = re.compile(rb".{16}(%b[\w-]{1,64})\0" % GOAL_PREFIX.encode(), re.DOTALL)


def write_trajectory(joints: NameOrder, time: Array, **fields: Array) -> JointTrajectory:
    """Stamped with its first time. Each field is (T, n)."""
    message = JointTrajectory(joint_names=joints.names)
    message.header.stamp = stamp_at(float(time[0]))
    message.points = [
        JointTrajectoryPoint(
            time_from_start=stamp_at(offset, Duration),
            **{field: doubles(values[row]) for field, values in fields.items()},
        )
        for row, offset in enumerate((time - time[0]).tolist())
    ]
    return message


def write_motion(joints: NameOrder, motion: Motion) -> JointTrajectory:
    return write_trajectory(
        joints,
        motion.time,
        positions=motion.position,
        velocities=motion.velocity,
        accelerations=motion.acceleration,
    )


def read_waypoints(message: JointTrajectory, joints: NameOrder) -> Waypoints:
    """A user's trajectory, with times from its stamp."""
    time, position = read_offsets(message), read_field(message, joints, "positions")
    for name in message.joint_names:
        if name not in joints.names:
            raise InputError(f"names '{name}', which is not among the profile's joints")

    def optional(field: str) -> Array | None:
        given = any(getattr(point, field) for point in message.points)
        return read_field(message, joints, field) if given else None

    return Waypoints(time, position, optional("velocities"), optional("accelerations"))


def goal_name(content: bytes) -> str:
    """Return the frame_id of a serialised trajectory that is a goal, or else an empty string."""
    found = _GOAL_NAME.match(content)
    return found[1].decode() if found else ""


def max_points(joints: int) -> int:
    """Return how many points with velocities and accelerations fit in one trajectory."""
    point_bytes = 3 * 8 * (joints + 1) + 16
    return (MAX_TRAJECTORY_BYTES - 256 * (joints + 1)) // point_bytes


def write_stream(joints: NameOrder, stream: ShortTrajectory) -> JointTrajectory:
    effort = {} if stream.effort is None else {"effort": stream.effort}
    fields = {"positions": stream.position, "velocities": stream.velocity, **effort}
    return write_trajectory(joints, stream.time, **fields)


def read_stream(message: JointTrajectory, joints: NameOrder, now: float) -> ShortTrajectory:
    """As a trajectory controller reads it: a zero stamp means now."""
    time = (seconds(message.header.stamp) or now) + read_offsets(message)
    position, first = read_field(message, joints, "positions"), message.points[0]
    velocity = read_field(message, joints, "velocities") if first.velocities else 0 * position
    effort = read_field(message, joints, "effort") if first.effort else None
    return ShortTrajectory(time, position, velocity, effort)


# MERGED: The message that carries what the estimator has learned.

CONTACT = "contact"  # the frame_id of armtrim/external during a collision


class EstimateMessages:
    """The whole physical model as named numbers. The stamp says from when they count.

    `position` holds the values as stored, and `velocity` the standard deviation of each that is
    being estimated. A reader that feeds them forward asks for them `as_commanded`.
    """

    def __init__(self, robot: Robot, version: Version, as_commanded: bool = False) -> None:
        self._robot, self._as_commanded = robot, as_commanded
        self._names, self._physics = NameOrder(names_of(robot)), version.physics
        self._values = values_of(version.physics)

    def write(
        self, effective_s: float, physics: Physics, deviations: Mapping[str, float] = {}
    ) -> JointState:
        sizes = np.array([deviations.get(name, 0.0) for name in self._names.names])
        return self._names.write(stamp_at(effective_s), position=values_of(physics), velocity=sizes)

    def read(self, message: JointState) -> tuple[float, Physics]:
        """Unchanged estimates come back as the same object, so that nothing cross-fades."""
        values = self._names.read(message, "position")
        if not np.array_equal(values, self._values):
            self._physics, self._values = with_values(self._physics, values), values
            if self._as_commanded:
                self._physics = commanded(self._physics, self._robot)
        return seconds(message.header.stamp), self._physics
