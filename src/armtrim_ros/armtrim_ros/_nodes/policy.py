"""Runs the ONNX actor over each window of model torque."""

from std_msgs.msg import UInt8MultiArray

from armtrim._arrays import Array
from armtrim._control.feedforward import ModelWindow, PolicyStage
from armtrim._control.timing import MODELS
from armtrim_ros import _topics as topics
from armtrim_ros._lessons import PolicyReader
from armtrim_ros._lockstep import Gate
from armtrim_ros._nodes.base import ArmNode
from armtrim_ros._windows import model_window


class PolicyNode(ArmNode):
    def __init__(self) -> None:
        super().__init__("policy")
        version = self.load_version()
        self._stage, self._policies = (
            PolicyStage(self.robot, version),
            PolicyReader(self.robot, version),
        )
        self._gate = Gate(MODELS, self.lockstep, self._process)
        self._publish = self.window_publisher(topics.RESIDUAL_WINDOW)
        self.listen_to_windows(topics.MODEL_WINDOW, self._on_window)
        self.listen(topics.MODEL, self._on_model)

    def _on_window(self, time: Array, values: Array) -> None:
        self._gate.submit(time[0], model_window(time, values))

    def _on_model(self, message: UInt8MultiArray) -> None:
        effective_s, policy = self._policies.read(message)
        self._stage.policies.put(effective_s, policy)
        self._gate.reported(effective_s)

    def _process(self, window: ModelWindow) -> None:
        self._stage.trim = self.value("trim")
        self._publish(window.motion.time, self._stage.process(window))
