"""Runs the ONNX actor over each window of model torque."""

from std_msgs.msg import UInt8MultiArray
from trajectory_msgs.msg import JointTrajectory

from armtrim._control.feedforward import ModelWindow, PolicyStage
from armtrim._control.timing import MODELS
from armtrim_ros import _topics as topics
from armtrim_ros._lessons import PolicyReader
from armtrim_ros._lockstep import Gate
from armtrim_ros._messages import read_field, read_motion, write_trajectory
from armtrim_ros._nodes.base import ArmNode


class PolicyNode(ArmNode):
    def __init__(self) -> None:
        super().__init__("policy")
        version = self.load_version()
        self._stage, self._policies = PolicyStage(version), PolicyReader(self.robot, version)
        self._gate = Gate(MODELS, self.lockstep, self._process)
        self._windows = self.publisher(topics.RESIDUAL_WINDOW)
        self.listen(topics.MODEL_WINDOW, self._on_window)
        self.listen(topics.MODEL, self._on_model)

    def _on_window(self, message: JointTrajectory) -> None:
        motion = read_motion(message, self.joints)
        window = ModelWindow(motion, read_field(message, self.joints, "effort"))
        self._gate.submit(motion.time[0], window)

    def _on_model(self, message: UInt8MultiArray) -> None:
        effective_s, policy = self._policies.read(message)
        self._stage.policies.put(effective_s, policy)
        self._gate.reported(effective_s)

    def _process(self, window: ModelWindow) -> None:
        self._stage.trim = self.value("trim")
        residual = self._stage.process(window)
        self._windows.publish(write_trajectory(self.joints, window.motion.time, effort=residual))
