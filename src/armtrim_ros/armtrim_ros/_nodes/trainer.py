"""Refits the policy's last layer, and publishes the version that is to be in force."""

from sensor_msgs.msg import JointState

from armtrim._control.timing import ESTIMATES
from armtrim._online.blocks import Sample
from armtrim._online.trainer import Trainer
from armtrim_ros import _topics as topics
from armtrim_ros._estimates import EstimateMessages
from armtrim_ros._lessons import write_model
from armtrim_ros._nodes.base import OK
from armtrim_ros._nodes.learner import LearnerNode
from armtrim_ros._scheduling import yield_to_everything


class TrainerNode(LearnerNode):
    def __init__(self) -> None:
        super().__init__("trainer", ESTIMATES, self._learn)
        version = self.stored_version()
        simulated = self.value("simulated")
        self._version = version
        self._trainer = Trainer(
            self.robot, version, "simulated" if simulated else "recorded", self.source
        )
        self._estimates = EstimateMessages(self.robot, version)
        self._swaps = 0
        if not self.lockstep:
            yield_to_everything()
        self._models = self.publisher(topics.MODEL)
        self.listen(topics.ESTIMATES, self._on_estimates)

    def _on_estimates(self, message: JointState) -> None:
        effective_s, physics = self._estimates.read(message)
        self._trainer.estimates.put(effective_s, physics)
        self.gate.reported(effective_s)

    def _learn(self, sample: Sample) -> None:
        self._trainer.adapt = self.value("adapt")
        if not (result := self._trainer.observe(sample)):
            return
        if result.candidate:
            self._swaps, self._version = self._swaps + 1, result.candidate
            self._trainer.versions.put(result.effective_s, result.candidate)
        values = {"swaps": self._swaps, "effective_s": result.effective_s, **result.evidence}
        self.report(OK, result.reason, values)
        self._models.publish(write_model(result.effective_s, self._version))
