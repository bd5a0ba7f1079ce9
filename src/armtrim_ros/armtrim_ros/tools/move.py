"""Plays one motion through a running graph, as a goal on the trajectory topic."""

import contextlib
import math
import time as wall
import uuid
from collections.abc import Iterator

import numpy as np
from builtin_interfaces.msg import Time
from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import JointState
from trajectory_msgs.msg import JointTrajectory

from armtrim.arrays import Array, Mask
from armtrim.control.supervisor import Mode
from armtrim.errors import ArmtrimError
from armtrim.signals import Motion
from armtrim_ros import topics
from armtrim_ros.cdr import NameOrder
from armtrim_ros.client import NodeStatuses, TrajectoryPublisher
from armtrim_ros.conversions import ACTIVE, CONTINUOUS_JOINTS, GOAL_PREFIX, SUCCEEDED, write_motion
from armtrim_ros.exit_signals import caught_exit_signals
from armtrim_ros.read_only_client import ReadOnlyClient, read_only_client

PATIENCE_S = 15.0  # for discovery, and for a node that reports once a second
_NEEDED_NODES = ("reference", "controller")
_AT_REST_RAD_S = 1e-6  # of the reference, which has no noise


class Mover:
    """Watches one arm's nodes, and sends them a motion. It never enables the arm."""

    def __init__(self, client: ReadOnlyClient) -> None:
        self._client = client
        self._node = client.node
        self._prefix = self._node.get_namespace().rstrip("/") + "/"
        self._goal = f"{GOAL_PREFIX}move-{uuid.uuid4().hex[:12]}"
        self._goal_state = ""  # empty until the reference node has reported one
        self._heard_at = wall.monotonic()
        self._statuses = NodeStatuses(self._node)
        self._trajectories = TrajectoryPublisher(self._node)
        topic = topics.DIAGNOSTICS
        quality = topic.receiving(lockstep=False)
        self._node.create_subscription(topic.kind, topic.name, self._on_diagnostics, quality)

    def connect(self) -> None:
        """Wait until the reference node and the controller have reported."""
        self._client.wait(PATIENCE_S, self._is_connected)
        for node in _NEEDED_NODES:
            if not self._statuses.of(node):
                raise ArmtrimError(
                    f"{self._prefix}armtrim_{node} does not report: start armtrim in live mode, "
                    "and check ROS_DOMAIN_ID and --namespace"
                )
        if not self._trajectories.has_listeners():
            raise ArmtrimError(f"nothing listens on {self._prefix}{topics.TRAJECTORY.name}")

    def held_pose(self) -> tuple[list[str], Array]:
        """Return the joints, and the pose at which the controller holds them now.

        Raises:
            ArmtrimError: If the arm is not enabled, or is moving.
        """
        # A new subscription has nothing queued from the time that the user took to answer.
        heard: list[JointState] = []
        topic = topics.REFERENCE
        quality = topic.receiving(lockstep=False, latest_only=True)
        subscription = self._node.create_subscription(topic.kind, topic.name, heard.append, quality)
        self._client.wait(PATIENCE_S, lambda: heard)
        self._node.destroy_subscription(subscription)
        remark = self._controller_remark()
        if not heard:
            raise ArmtrimError(f"nothing arrives on {self._prefix}{topic.name}{remark}")
        reference = heard[-1]
        if reference.header.frame_id != Mode.FOLLOWING.value:
            raise ArmtrimError(
                f"the arm is not enabled{remark}. In live mode, enable it with: "
                f"ros2 service call {self._prefix}armtrim/enable std_srvs/srv/Trigger"
            )
        if np.abs(reference.velocity).max() > _AT_REST_RAD_S:
            raise ArmtrimError("the arm is following another motion; wait until it rests")
        return list(reference.name), np.array(reference.position)

    def continuous(self, joints: list[str]) -> Mask:
        """Return which of `joints` turn without limit."""
        names = self._statuses.of("reference").get(CONTINUOUS_JOINTS, "")
        return np.isin(joints, names.split())

    def play(self, joints: list[str], motion: Motion) -> None:
        """Send `motion`, and return once the arm has reached its end. An interrupt brakes.

        Raises:
            ArmtrimError: With the cause, if the arm did not get to the end.
        """
        message = write_motion(NameOrder(joints), motion)
        message.header.stamp = Time()
        message.header.frame_id = self._goal
        self._heard_at = wall.monotonic()
        with caught_exit_signals() as interrupts:  # so that no interrupt can lose the stop
            self._trajectories.publish(message)
            # A speed slider may hold the goal up, so it has as long as it is reported active.
            self._client.wait(math.inf, lambda: interrupts or self._has_ended() or self._is_lost())
            if not self._has_ended():
                cause = "interrupted" if interrupts else "the reference node stopped reporting"
                raise ArmtrimError(f"{cause}: {self._brake()}")
        if self._goal_state != SUCCEEDED:
            self._client.wait(0.3)  # the controller's report of a fault may come second
            raise ArmtrimError(f"the motion was {self._goal_state}{self._controller_remark()}")

    def _brake(self) -> str:
        """Send a stop, and return what is known of its effect."""
        self._trajectories.publish(JointTrajectory())
        if self._client.wait(PATIENCE_S, self._has_ended):
            return "the arm brakes, and holds"
        return "a stop was sent but not confirmed, so the arm may still move"

    def _is_connected(self) -> bool:
        all_report = all(self._statuses.of(node) for node in _NEEDED_NODES)
        return all_report and self._trajectories.reaches_reference()

    def _has_ended(self) -> bool:
        return self._goal_state not in ("", ACTIVE)

    def _is_lost(self) -> bool:
        return wall.monotonic() > self._heard_at + PATIENCE_S

    def _controller_remark(self) -> str:
        """Return the controller's status as a remark, unless it is following and all is well."""
        status = self._statuses.of("controller")
        if status.get("mode") == Mode.FOLLOWING.value and self._statuses.is_ok("controller"):
            return ""
        return f" (the controller says: {status['message']})"

    def _on_diagnostics(self, message: DiagnosticArray) -> None:
        if "reference" not in self._statuses.hear(message):
            return
        state = self._statuses.of("reference").get(self._goal)
        if state:
            self._goal_state = state
            self._heard_at = wall.monotonic()


@contextlib.contextmanager
def connected_mover(namespace: str) -> Iterator[Mover]:
    """Yield a Mover that has met the arm's nodes."""
    with read_only_client("move", namespace) as client:
        mover = Mover(client)
        mover.connect()
        yield mover
