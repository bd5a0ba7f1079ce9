"""Converts trajectories and estimates between ROS messages and the core's values."""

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
CONTACT = "contact"  # the frame_id of armtrim/external during a collision

# A trajectory on the topic is a goal if its frame_id starts with this. The reference node's
# diagnostics then hold its state under that name: one of these two, or why it failed.
GOAL_PREFIX = "goal/"
ACTIVE = "active"
SUCCEEDED = "succeeded"
CONTINUOUS_JOINTS = "continuous_joints"  # another key of those diagnostics
# The frame_id follows the encapsulation, the stamp and its own length.
_GOAL_NAME = re.compile(rb".{16}(%b[\w-]{1,64})\0" % GOAL_PREFIX.encode(), re.DOTALL)


def write_trajectory(joints: NameOrder, time: Array, **fields: Array) -> JointTrajectory:
    """Return a trajectory that is stamped with its first time. Each field is (T, n)."""
    message = JointTrajectory(joint_names=joints.names)
    message.header.stamp = stamp_at(float(time[0]))
    for row, offset_s in enumerate((time - time[0]).tolist()):
        values = {field: doubles(rows[row]) for field, rows in fields.items()}
        point = JointTrajectoryPoint(time_from_start=stamp_at(offset_s, Duration), **values)
        message.points.append(point)
    return message


def write_motion(joints: NameOrder, motion: Motion) -> JointTrajectory:
    """Return a trajectory with a motion's positions, velocities and accelerations."""
    return write_trajectory(
        joints,
        motion.time,
        positions=motion.position,
        velocities=motion.velocity,
        accelerations=motion.acceleration,
    )


def read_waypoints(message: JointTrajectory, joints: NameOrder) -> Waypoints:
    """Return a user's trajectory, with times that count from its stamp."""
    time = read_offsets(message)
    position = read_field(message, joints, "positions")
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
    """Return the message that streams a short trajectory to a trajectory controller."""
    fields = {"positions": stream.position, "velocities": stream.velocity}
    if stream.effort is not None:
        fields["effort"] = stream.effort
    return write_trajectory(joints, stream.time, **fields)


def read_stream(message: JointTrajectory, joints: NameOrder, now: float) -> ShortTrajectory:
    """Return a trajectory as a trajectory controller reads it, for which a zero stamp means now."""
    start_s = seconds(message.header.stamp) or now
    time = start_s + read_offsets(message)
    position = read_field(message, joints, "positions")
    first = message.points[0]
    velocity = np.zeros_like(position)
    if first.velocities:
        velocity = read_field(message, joints, "velocities")
    effort = read_field(message, joints, "effort") if first.effort else None
    return ShortTrajectory(time, position, velocity, effort)


class EstimateMessages:
    """Reads and writes the estimator's message: the whole physical model as named numbers.

    The stamp says from when the numbers count. `position` holds the values as stored, and
    `velocity` the standard deviation of each that is being estimated. A reader that feeds them
    forward asks for them `as_commanded`.
    """

    def __init__(self, robot: Robot, version: Version, as_commanded: bool = False) -> None:
        self._robot = robot
        self._as_commanded = as_commanded
        self._names = NameOrder(names_of(robot))
        self._physics = version.physics
        self._values = values_of(version.physics)

    def write(
        self, effective_s: float, physics: Physics, deviations: Mapping[str, float] = {}
    ) -> JointState:
        """Return the message for a model that counts from `effective_s`."""
        in_order = np.array([deviations.get(name, 0.0) for name in self._names.names])
        stamp = stamp_at(effective_s)
        return self._names.write(stamp, position=values_of(physics), velocity=in_order)

    def read(self, message: JointState) -> tuple[float, Physics]:
        """Return from when a message's model counts, and the model.

        Unchanged estimates come back as the same object, so that nothing cross-fades.
        """
        values = self._names.read(message, "position")
        if not np.array_equal(values, self._values):
            self._physics = with_values(self._physics, values)
            self._values = values
            if self._as_commanded:
                self._physics = commanded(self._physics, self._robot)
        return seconds(message.header.stamp), self._physics
