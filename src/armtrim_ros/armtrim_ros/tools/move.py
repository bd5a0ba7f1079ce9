"""Plays one motion through a running graph, as a goal on the trajectory topic."""

import contextlib
import math
import signal
import time as wall
import uuid
from collections.abc import Iterator

import numpy as np
from builtin_interfaces.msg import Time
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from sensor_msgs.msg import JointState
from trajectory_msgs.msg import JointTrajectory

from armtrim.arrays import Array, Mask
from armtrim.control.controller import Mode
from armtrim.errors import ArmtrimError
from armtrim.signals import Motion
from armtrim_ros import topics
from armtrim_ros.cdr import NameOrder
from armtrim_ros.conversions import ACTIVE, CONTINUOUS_JOINTS, GOAL_PREFIX, SUCCEEDED, write_motion
from armtrim_ros.read_only_client import ReadOnlyClient, read_only_client

PATIENCE_S = 15.0  # for discovery, and for a node that reports once a second
_REFERENCE = "armtrim_reference"
_CONTROLLER = "armtrim_controller"
_AT_REST_RAD_S = 1e-6  # of the reference, which has no noise


class Mover:
    """Watches one arm's nodes, and sends them a motion. It never enables the arm."""

    def __init__(self, onlooker: ReadOnlyClient) -> None:
        self._onlooker = onlooker
        self._node = onlooker.node
        self._prefix = self._node.get_namespace().rstrip("/") + "/"
        self._goal = f"{GOAL_PREFIX}move-{uuid.uuid4().hex[:12]}"
        self._state = ""  # of our goal, once the reference node has reported one
        self._statuses: dict[str, DiagnosticStatus] = {}
        self._heard_at = wall.monotonic()
        self._trajectories = self._node.create_publisher(
            JointTrajectory, topics.TRAJECTORY.name, topics.TRAJECTORY.sending(lockstep=False)
        )
        diagnostics = topics.DIAGNOSTICS
        quality = diagnostics.receiving(lockstep=False)
        self._node.create_subscription(diagnostics.kind, diagnostics.name, self._hear, quality)

    def connect(self) -> None:
        """Wait until the reference node and the controller have reported."""
        self._onlooker.wait(PATIENCE_S, lambda: len(self._statuses) == 2 and self._is_heard())
        for name in (_REFERENCE, _CONTROLLER):
            if name not in self._statuses:
                raise ArmtrimError(
                    f"{self._prefix}{name} does not report: start armtrim in live mode, "
                    "and check ROS_DOMAIN_ID and --namespace"
                )
        if not self._trajectories.get_subscription_count():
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
        self._onlooker.wait(PATIENCE_S, lambda: heard)
        self._node.destroy_subscription(subscription)
        if not heard:
            raise ArmtrimError(f"nothing arrives on {self._prefix}{topic.name}{self._controller()}")
        reference = heard[-1]
        if reference.header.frame_id != Mode.FOLLOWING.value:
            raise ArmtrimError(
                f"the arm is not enabled{self._controller()}. In live mode, enable it with: "
                f"ros2 service call {self._prefix}armtrim/enable std_srvs/srv/Trigger"
            )
        if np.abs(reference.velocity).max() > _AT_REST_RAD_S:
            raise ArmtrimError("the arm is following another motion; wait until it rests")
        return list(reference.name), np.array(reference.position)

    def continuous(self, joints: list[str]) -> Mask:
        """Return which of `joints` turn without limit."""
        return np.isin(joints, self._value(CONTINUOUS_JOINTS).split())

    def play(self, joints: list[str], motion: Motion) -> None:
        """Send `motion`, and return once the arm has reached its end. An interrupt brakes.

        Raises:
            ArmtrimError: With the cause, if the arm did not get to the end.
        """
        message = write_motion(NameOrder(joints), motion)
        message.header.stamp = Time()
        message.header.frame_id = self._goal
        self._heard_at = wall.monotonic()
        with _deferred_interrupts() as interrupts:
            self._trajectories.publish(message)
            # A speed slider may hold the goal up, so it has as long as it is reported active.
            self._onlooker.wait(
                math.inf, lambda: interrupts or self._has_ended() or self._is_lost()
            )
            if not self._has_ended():
                cause = "interrupted" if interrupts else "the reference node stopped reporting"
                raise ArmtrimError(f"{cause}: {self._brake()}")
        if self._state != SUCCEEDED:
            self._onlooker.wait(0.3)  # the controller's report of a fault may come second
            raise ArmtrimError(f"the motion was {self._state}{self._controller()}")

    def _brake(self) -> str:
        """Send a stop, and return what is known of its effect."""
        self._trajectories.publish(JointTrajectory())
        if self._onlooker.wait(PATIENCE_S, self._has_ended):
            return "the arm brakes, and holds"
        return "a stop was sent but not confirmed, so the arm may still move"

    def _has_ended(self) -> bool:
        return self._state not in ("", ACTIVE)

    def _is_lost(self) -> bool:
        return wall.monotonic() > self._heard_at + PATIENCE_S

    def _is_heard(self) -> bool:
        """Return whether every listener to trajectories is matched, the reference node too."""
        topic = self._node.resolve_topic_name(topics.TRAJECTORY.name)
        names = [each.node_name for each in self._node.get_subscriptions_info_by_topic(topic)]
        return _REFERENCE in names and self._trajectories.get_subscription_count() >= len(names)

    def _controller(self) -> str:
        """Return the controller's status as a remark, unless it is simply following."""
        message = self._statuses[_CONTROLLER].message
        return "" if message == Mode.FOLLOWING.value else f" (the controller says: {message})"

    def _value(self, key: str) -> str:
        values = self._statuses[_REFERENCE].values
        return next((pair.value for pair in values if pair.key == key), "")

    def _hear(self, message: DiagnosticArray) -> None:
        for status in message.status:
            name = status.name.removeprefix(self._prefix)
            if name in (_REFERENCE, _CONTROLLER):
                self._statuses[name] = status
            if name == _REFERENCE and self._value(self._goal):
                self._state = self._value(self._goal)
                self._heard_at = wall.monotonic()


@contextlib.contextmanager
def connected_mover(namespace: str) -> Iterator[Mover]:
    """Yield a Mover that has met the arm's nodes."""
    with read_only_client("move", namespace) as onlooker:
        mover = Mover(onlooker)
        mover.connect()
        yield mover


@contextlib.contextmanager
def _deferred_interrupts() -> Iterator[list[int]]:
    """Collect the signals that would raise KeyboardInterrupt, so that none can lose the stop."""
    received: list[int] = []
    with contextlib.ExitStack() as stack:
        for number in signal.valid_signals():
            if signal.getsignal(number) is signal.default_int_handler:
                signal.signal(number, lambda caught, _: received.append(caught))
                stack.callback(signal.signal, number, signal.default_int_handler)
        yield received
