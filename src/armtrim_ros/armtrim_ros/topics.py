"""The topics between the nodes, how each is delivered, and force control's messages."""

from dataclasses import dataclass, replace

import numpy as np
from builtin_interfaces.msg import Time
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from geometry_msgs.msg import InertiaStamped, Point, PoseStamped, Quaternion, Vector3, WrenchStamped
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import JointState
from std_msgs.msg import Bool, Float64, Float64MultiArray, UInt8MultiArray
from trajectory_msgs.msg import JointTrajectory

from armtrim.arrays import Array
from armtrim.robot.robot import Robot
from armtrim_ros.cdr import EFFORT, MOTION, PAYLOAD

START_S = 10.0  # of the lockstep clock; a stamp of zero would read as unset
# In cycles at the highest rate: a learner reads nothing while it fits, and catches up after.
BACKLOG = 30_000
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
_KEPT_FOR_LATE_STARTERS = 4500
_TRACKING_BACKLOG = 600  # windows, which is half a minute
_PARTS_OF_A_STATE = 4  # an arm and its gripper may publish back to back


@dataclass(frozen=True)
class Topic:
    """A topic's name, message type and delivery.

    Attributes:
        name: Its name. A relative one follows the node's namespace.
        kind: Its message class.
        depth: How many messages a subscriber may fall behind.
        internal: False if programs outside the graph may publish it.
        latched: Whether a subscriber that comes late gets the last message.
        fields: For a window, the fields that each point has.
        more_names: For a window, the names of its columns after the joints'.
        more_per_joint: For a window, further groups of columns, each with one for every joint.
    """

    name: str
    kind: type
    depth: int = 16
    internal: bool = True
    latched: bool = False
    fields: tuple[str, ...] = ()
    more_names: tuple[str, ...] = ()
    more_per_joint: tuple[str, ...] = ()

    def sending(self, lockstep: bool) -> QoSProfile:
        """Return a publisher's quality of service."""
        if not self._is_durable(lockstep):
            return QoSProfile(depth=min(self.depth, 100))
        depth = min(self.depth, _KEPT_FOR_LATE_STARTERS if lockstep else 1)
        return QoSProfile(depth=depth, durability=DurabilityPolicy.TRANSIENT_LOCAL)

    def receiving(self, lockstep: bool, latest_only: bool = False) -> QoSProfile:
        """Return a subscriber's quality of service. With `latest_only`, no backlog builds up."""
        if self._is_durable(lockstep):
            return QoSProfile(depth=self.depth, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        comes_every_cycle = self.kind is JointState and self.depth == BACKLOG
        if comes_every_cycle:  # best effort matches a driver whichever way it publishes
            depth = _PARTS_OF_A_STATE if latest_only else self.depth
            return QoSProfile(depth=depth, reliability=ReliabilityPolicy.BEST_EFFORT)
        depth = 1 if latest_only else self.depth
        return QoSProfile(depth=depth, reliability=ReliabilityPolicy.RELIABLE)

    def _is_durable(self, lockstep: bool) -> bool:
        # In lockstep nothing may be lost, not even before a node has been discovered.
        return self.latched or (lockstep and self.internal)


STATES = Topic("joint_states", JointState, BACKLOG)
TRAJECTORY = Topic("armtrim/joint_trajectory", JointTrajectory, internal=False)
STREAM = Topic("armtrim/joint_stream", JointTrajectory, internal=False)
REFERENCE = Topic("armtrim/reference", JointState, BACKLOG)
COMMAND = Topic("armtrim/command", JointState, BACKLOG)
WINDOW_REQUEST = Topic("armtrim/window_request", JointState)
REFERENCE_WINDOW = Topic("armtrim/window/reference", JointTrajectory, fields=MOTION)
STREAMED_UNTIL = Topic("armtrim/window/streamed_until", Float64)
MODEL_WINDOW = Topic(
    "armtrim/window/model",
    JointTrajectory,
    fields=MOTION + EFFORT,
    more_names=(PAYLOAD,),
    more_per_joint=("context_1", "context_2", "context_3"),
)
RESIDUAL_WINDOW = Topic("armtrim/window/residual", JointTrajectory, fields=EFFORT)
REPEAT_WINDOW = Topic("armtrim/window/repeat", JointTrajectory)
TRACKING = Topic("armtrim/tracking", JointTrajectory, _TRACKING_BACKLOG)
REPEATS = Topic("armtrim/repeats", UInt8MultiArray, 64, latched=True)
ESTIMATES = Topic("armtrim/estimates", JointState, 64)
USER_PAYLOAD = Topic("armtrim/payload", InertiaStamped, internal=False)
STATED_LOAD = Topic("armtrim/stated_load", JointState, latched=True)
EXTERNAL = Topic("armtrim/external", JointState, 100, internal=False)
MODEL = Topic("armtrim/model", UInt8MultiArray, 4, latched=True)
CANDIDATE = Topic("armtrim/candidate", UInt8MultiArray, 4, latched=True)
MAP = Topic("armtrim/map", UInt8MultiArray, 1, latched=True)
AUTHORITY = Topic("armtrim/authority", JointState, BACKLOG)
TRIM = Topic("armtrim/trim", Bool, 1, latched=True)
HEARTBEAT = Topic("armtrim/heartbeat", JointState)
GUARD = Topic("armtrim/guard", DiagnosticStatus)
DIAGNOSTICS = Topic("/diagnostics", DiagnosticArray, 100, internal=False)

# Force control.
TARGET_WRENCH = Topic("armtrim/force/target_wrench", WrenchStamped, 1, internal=False)
TARGET_POSE = Topic("armtrim/force/target_pose", PoseStamped, 1, internal=False)
WRENCH = Topic("armtrim/force/wrench", WrenchStamped, internal=False)
POSE = Topic("armtrim/force/pose", PoseStamped, internal=False)

# The simulated arm's true position and contact force, whatever its driver says.
TRUTH = Topic("armtrim/sim/truth", JointState, 1000, internal=False)
CONTACT = Topic("armtrim/sim/contact", WrenchStamped, 1000, internal=False)


def hardware_command(robot: Robot) -> Topic:
    """Return the topic on which ros2_control takes armtrim's commands."""
    drive = robot.drive
    kind = JointTrajectory if drive.streams else Float64MultiArray
    return Topic(drive.command.topic, kind, BACKLOG)


def states(robot: Robot) -> Topic:
    """Return the topic of the arm's joint states."""
    return replace(STATES, name=robot.profile.topics.states)


def stock_commands(robot: Robot) -> dict[str, Topic]:
    """Return the topic of each trajectory controller that may have the arm before armtrim does."""
    drive = robot.drive
    # Controllers of one manager share a namespace.
    namespace = drive.command.topic.rsplit("/", 2)[:-2]
    found = {}
    for name in (*drive.command.replaces, *drive.stock_controllers):
        topic = "/".join([*namespace, name, "joint_trajectory"])
        found[name.rpartition("/")[2]] = Topic(topic, JointTrajectory, 1, internal=False)
    return found


def controller_commands(robot: Robot) -> dict[str, Topic]:
    """Return the command topic of our controller and of each stock one, by controller."""
    return {**stock_commands(robot), robot.drive.controller: hardware_command(robot)}


def beside(command: Topic, name: str) -> str:
    """Return the full name of another topic or service of the controller that takes `command`."""
    controller, separator, _ = command.name.rpartition("/")
    return f"{controller}{separator}{name}"


def stock_command(robot: Robot) -> Topic:
    """Return the topic of the stock trajectory controller that the simulated arm has."""
    if robot.drive.streams:
        return hardware_command(robot)
    return next(iter(stock_commands(robot).values()))


def running(robot: Robot) -> Topic | None:
    """Return the topic that says whether the robot runs its program, if the profile names one."""
    name = robot.profile.topics.running
    return Topic(name, Bool, 1, latched=True) if name else None


def read_wrench(message: WrenchStamped) -> Array:
    """Return a message's force and torque, (6,)."""
    force = message.wrench.force
    torque = message.wrench.torque
    return np.array([force.x, force.y, force.z, torque.x, torque.y, torque.z])


def write_wrench(stamp: Time, frame: str, wrench: Array) -> WrenchStamped:
    """Return the message for a force and a torque, (6,)."""
    values = wrench.tolist()
    message = WrenchStamped()
    message.header.stamp = stamp
    message.header.frame_id = frame
    message.wrench.force = Vector3(x=values[0], y=values[1], z=values[2])
    message.wrench.torque = Vector3(x=values[3], y=values[4], z=values[5])
    return message


def read_pose(message: PoseStamped) -> tuple[list[float], list[float]]:
    """Return a message's position, and its quaternion as x, y, z, w."""
    point = message.pose.position
    quaternion = message.pose.orientation
    return [point.x, point.y, point.z], [quaternion.x, quaternion.y, quaternion.z, quaternion.w]


def write_pose(stamp: Time, frame: str, position: Array, orientation: Array) -> PoseStamped:
    """Return the message for a position, and a quaternion as x, y, z, w."""
    message = PoseStamped()
    message.header.stamp = stamp
    message.header.frame_id = frame
    x, y, z = position.tolist()
    message.pose.position = Point(x=x, y=y, z=z)
    x, y, z, w = orientation.tolist()
    message.pose.orientation = Quaternion(x=x, y=y, z=z, w=w)
    return message
