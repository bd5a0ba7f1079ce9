"""Runs the ONNX actor over each window of model torque."""

import sys

from armtrim.arrays import Array
from armtrim.control.feedforward import ModelWindow, PolicyStage
from armtrim.model.version import Version
from armtrim.registry.store import load_version
from armtrim.timing import MODELS
from armtrim_ros import topics
from armtrim_ros.cdr import model_window
from armtrim_ros.nodes.base import ArmNode
from armtrim_ros.nodes.model_topic import VersionFeed
from armtrim_ros.sync import LockstepBarrier


class PolicyNode(ArmNode):
    def __init__(self) -> None:
        super().__init__("policy")
        version = load_version(self.robot, self.value("model"))
        self._stage, self._policy = PolicyStage(self.robot, version), version.policy
        self._gate = LockstepBarrier(MODELS, self.lockstep, self._process)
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
