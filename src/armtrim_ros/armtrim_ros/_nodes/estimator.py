"""Publishes each joint's friction, backlash and delay."""

from std_msgs.msg import UInt8MultiArray

from armtrim._control.timing import MODELS
from armtrim._online.blocks import Sample
from armtrim._online.estimator import Estimator
from armtrim_ros import _topics as topics
from armtrim_ros._estimates import EstimateMessages
from armtrim_ros._lessons import PolicyReader
from armtrim_ros._nodes.learner import LearnerNode


class EstimatorNode(LearnerNode):
    def __init__(self) -> None:
        super().__init__("estimator", MODELS, self._learn)
        version = self.load_version()
        self._estimator = Estimator(self.robot, version)
        self._messages = EstimateMessages(self.robot, version)
        self._policies = PolicyReader(self.robot, version)
        self._estimates = self.publisher(topics.ESTIMATES)
        self.listen(topics.MODEL, self._on_model)

    def _on_model(self, message: UInt8MultiArray) -> None:
        effective_s, policy = self._policies.read(message)
        self._estimator.policies.put(effective_s, policy)
        self.gate.reported(effective_s)

    def _learn(self, sample: Sample) -> None:
        self._estimator.adapt = self.value("adapt")
        if estimate := self._estimator.observe(sample):
            self._estimates.publish(self._messages.write(*estimate))
