"""The dynamics node, which turns each window of the reference into the model's torque.

Its logic is `armtrim.control.feedforward.DynamicsStage`, on the model in `armtrim.model`.
"""

from typing import Any

from geometry_msgs.msg import InertiaStamped
from sensor_msgs.msg import JointState
from std_msgs.msg import Bool

from armtrim.arrays import Array
from armtrim.control.feedforward import DynamicsStage
from armtrim.errors import InputError
from armtrim.estimation.stated_load import checked_load
from armtrim.reference.generator import MAX_START_DELAY_S
from armtrim.signals import Motion
from armtrim.timing import ESTIMATES
from armtrim_ros import topics
from armtrim_ros.cdr import model_values, seconds
from armtrim_ros.conversions import EstimateMessages
from armtrim_ros.nodes.base import OK, ArmNode
from armtrim_ros.nodes.load_topic import write_load
from armtrim_ros.sync import LockstepBarrier


class DynamicsNode(ArmNode):
    """Follows the estimator's model, or the URDF alone while `trim` is false.

    The controller and the guard compute some feedforward themselves, for position servos and for
    stops. So this node tells them its `trim`, and the policy node too. It also checks
    each stated payload, and passes it on to every node that needs it.
    """

    def __init__(self) -> None:
        super().__init__("dynamics")
        version = self.load_version()
        self._stage = DynamicsStage(self.robot, version)
        self._estimates = EstimateMessages(self.robot, version, as_commanded=True)
        self._barrier = LockstepBarrier(ESTIMATES, self.lockstep, self._process)
        self._publish_window = self.window_publisher(topics.MODEL_WINDOW)
        self._trims = self.publisher(topics.TRIM)
        self._take_changes({"trim": self.value("trim")})
        self.on_changes(self._take_changes)
        self.listen_to_windows(topics.REFERENCE_WINDOW, self._on_window)
        self.listen(topics.ESTIMATES, self._on_estimates)
        self._loads = self.publisher(topics.STATED_LOAD)
        self.listen(topics.USER_PAYLOAD, self._on_payload)

    def _take_changes(self, changes: dict[str, Any]) -> None:
        if "trim" in changes:
            self._stage.trim = changes["trim"]
            self._trims.publish(Bool(data=changes["trim"]))
            self.report(OK, "running" if changes["trim"] else "trim is off: the URDF alone")

    def _on_window(self, time: Array, values: Array) -> None:
        self._barrier.submit(time[0], Motion(time, *values))

    def _on_estimates(self, message: JointState) -> None:
        effective_s, physics = self._estimates.read(message)
        self._stage.estimates.put(effective_s, physics)
        self._barrier.reported(effective_s)

    def _on_payload(self, message: InertiaStamped) -> None:
        centre = message.inertia.com
        frame = message.header.frame_id
        load = checked_load(self.robot, message.inertia.m, [centre.x, centre.y, centre.z], frame)
        now = self._stage.latest_request_s
        since_s = max(seconds(message.header.stamp), now)
        if now > 0 and since_s > now + MAX_START_DELAY_S:
            raise InputError(f"its stamp is {since_s - now:.0f} s ahead of the joint states")
        self._stage.stated.put(since_s, load)
        self._loads.publish(write_load(since_s, load))
        if not self.lockstep:  # where the controller would not wait for these
            for _, model in self._stage.process_again(since_s):
                self._publish_window(model.motion.time, *model_values(model))

    def _process(self, window: Motion) -> None:
        model = self._stage.process(window)
        self._publish_window(model.motion.time, *model_values(model))
