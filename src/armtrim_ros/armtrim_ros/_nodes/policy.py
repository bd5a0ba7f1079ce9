"""Runs the ONNX actor over each window of model torque."""

import sys

from armtrim._arrays import Array
from armtrim._control.feedforward import ModelWindow, PolicyStage
from armtrim._control.timing import MODELS
from armtrim._model.store import load_version
from armtrim._model.version import Version
from armtrim_ros import _topics as topics
from armtrim_ros._lessons import VersionFeed
from armtrim_ros._lockstep import Gate
from armtrim_ros._nodes.base import ArmNode
from armtrim_ros._windows import model_window


class PolicyNode(ArmNode):
    def __init__(self) -> None:
        super().__init__("policy")
        version = load_version(self.robot, self.value("model"))
        self._stage, self._policy = PolicyStage(self.robot, version), version.policy
        self._gate = Gate(MODELS, self.lockstep, self._process)
        self._publish = self.window_publisher(topics.RESIDUAL_WINDOW)
        self.listen_to_windows(topics.MODEL_WINDOW, self._on_window)
        if not self.lockstep:  # the longest that loading a policy keeps this thread waiting
            sys.setswitchinterval(0.0001)
        self._feed = VersionFeed(self, version, self._on_version)

    def _on_window(self, time: Array, values: Array) -> None:
        self._gate.submit(time[0], model_window(time, values))

    def _on_version(self, effective_s: float, version: Version) -> None:
        if version.policy.content != self._policy.content:
            self._policy = version.policy
            self._stage.policies.put(effective_s, version.policy)
        self._gate.reported(effective_s)

    def _process(self, window: ModelWindow) -> None:
        self._stage.trim = self.value("trim")
        self._publish(window.motion.time, self._stage.process(window))
