"""Turns each window of the reference into model torque."""

from sensor_msgs.msg import JointState

from armtrim.arrays import Array
from armtrim.control.feedforward import DynamicsStage
from armtrim.signals import Motion
from armtrim.timing import ESTIMATES
from armtrim_ros import topics
from armtrim_ros.cdr import model_values
from armtrim_ros.conversions import EstimateMessages
from armtrim_ros.nodes.base import ArmNode
from armtrim_ros.sync import LockstepBarrier


class DynamicsNode(ArmNode):
    def __init__(self) -> None:
        super().__init__("dynamics")
        version = self.load_version()
        self._stage, self._estimates = (
            DynamicsStage(self.robot, version),
            EstimateMessages(self.robot, version, as_commanded=True),
        )
        self._gate = LockstepBarrier(ESTIMATES, self.lockstep, self._process)
        self._publish = self.window_publisher(topics.MODEL_WINDOW)
        self.listen_to_windows(topics.REFERENCE_WINDOW, self._on_window)
        self.listen(topics.ESTIMATES, self._on_estimates)

    def _on_window(self, time: Array, values: Array) -> None:
        self._gate.submit(time[0], Motion(time, *values))

    def _on_estimates(self, message: JointState) -> None:
        effective_s, physics = self._estimates.read(message)
        self._stage.estimates.put(effective_s, physics)
        self._gate.reported(effective_s)

    def _process(self, window: Motion) -> None:
        self._stage.trim = self.value("trim")
        model = self._stage.process(window)
        self._publish(model.motion.time, *model_values(model))
