"""The policy node, which runs the ONNX policy over each window of the model's torque.

Its logic is `armtrim.control.feedforward.PolicyStage`, on the policy in `armtrim.model.policy`.
"""

import sys

from std_msgs.msg import Bool

from armtrim.arrays import Array
from armtrim.control.feedforward import ModelWindow, PolicyStage
from armtrim.model.version import Version
from armtrim.registry.store import load_version
from armtrim.timing import MODELS
from armtrim_ros import topics
from armtrim_ros.cdr import model_window
from armtrim_ros.nodes.base import ArmNode
from armtrim_ros.nodes.model_topic import VersionFeed
from armtrim_ros.nodes.repeats import RepeatPlayback
from armtrim_ros.sync import LockstepBarrier


class PolicyNode(ArmNode):
    """Publishes the residual of the version in force, or zero while `trim` is false.

    That is its own `trim` or the dynamics node's, since the residual is for the trimmed model.
    """

    def __init__(self) -> None:
        super().__init__("policy")
        version = load_version(self.robot, self.value("model"))
        self._stage = PolicyStage(self.robot, version)
        self._repeats = RepeatPlayback(self, version)
        self._barrier = LockstepBarrier(MODELS, self.lockstep, self._process)
        self._publish_window = self.window_publisher(topics.RESIDUAL_WINDOW)
        self._dynamics_trim = True
        self.listen(topics.TRIM, self._on_trim)
        self.listen_to_windows(topics.MODEL_WINDOW, self._on_window)
        if not self.lockstep:  # the longest that loading a policy keeps this thread waiting
            sys.setswitchinterval(0.0001)
        self._versions = VersionFeed(self, version, self._on_version)

    def _on_window(self, time: Array, values: Array) -> None:
        self._barrier.submit(time[0], model_window(time, values))

    def _on_trim(self, message: Bool) -> None:
        self._dynamics_trim = message.data

    def _on_version(self, effective_s: float, version: Version) -> None:
        self._stage.set_version(version, effective_s)
        self._repeats.stage.set_version(version, effective_s, self._versions.rollbacks)
        self._barrier.reported(effective_s)

    def _process(self, window: ModelWindow) -> None:
        self._stage.trim = self.value("trim") and self._dynamics_trim
        self._repeats.add_model(window, self._stage.trim)
        self._publish_window(window.motion.time, self._stage.process(window))
