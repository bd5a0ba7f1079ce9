"""Takes trajectories, and issues the reference in windows when the controller cues it."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor

from rclpy.serialization import deserialize_message
from sensor_msgs.msg import JointState
from trajectory_msgs.msg import JointTrajectory

from armtrim._control.reference import Cue, Reference
from armtrim._control.waypoints import Waypoints
from armtrim._errors import InputError
from armtrim._files import MEGABYTE
from armtrim_ros import _topics as topics
from armtrim_ros._messages import NameOrder, read_waypoints, seconds, write_motion
from armtrim_ros._nodes.base import OK, WARN, ArmNode

MAX_TRAJECTORY_BYTES = 4 * MEGABYTE  # about 24,000 points of six joints


class ReferenceNode(ArmNode):
    def __init__(self) -> None:
        super().__init__("reference")
        self._reference = Reference(self.robot)
        # Unpacking a long trajectory takes longer than the windows that are in hand would last.
        self._unpacker = ThreadPoolExecutor(max_workers=1)
        self._requests: deque[Future[tuple[Waypoints, float]]] = deque()
        self._received = 0
        self._windows = self.publisher(topics.REFERENCE_WINDOW)
        self.listen(topics.CUE, self._on_cue)
        self.listen(topics.TRAJECTORY, self._on_trajectory, raw=True)
        self.create_timer(0.01, self._take_requests)

    def _on_cue(self, message: JointState) -> None:
        rest_at = self.joints.read(message, "position") if message.position else None
        for window in self._reference.answer(Cue(seconds(message.header.stamp), rest_at)):
            self._windows.publish(write_motion(self.joints, window))

    def _on_trajectory(self, content: bytes) -> None:
        self._requests.append(self._unpacker.submit(self._unpack, content))

    def _unpack(self, content: bytes) -> tuple[Waypoints, float]:
        if len(content) > MAX_TRAJECTORY_BYTES:
            raise InputError(f"is larger than the limit of {MAX_TRAJECTORY_BYTES // MEGABYTE} MB")
        message = deserialize_message(content, JointTrajectory)
        return read_waypoints(message, NameOrder(self.robot.joints)), seconds(message.header.stamp)

    def _take_requests(self) -> None:
        while self._requests and self._requests[0].done():
            self._received += 1
            try:
                start_s = self._reference.request(*self._requests.popleft().result())
            except InputError as error:
                self.get_logger().error(text := f"trajectory refused: {error}")
                self.report(WARN, text, {"received": self._received})
            else:
                values = {"received": self._received, "start_s": start_s}
                self.report(OK, "trajectory accepted", values)
