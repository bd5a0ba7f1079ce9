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
        version = self.load_version()
        simulated = self.value("simulated")
        self._trainer = Trainer(self.robot, version, "simulated" if simulated else "recorded")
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
        self._swaps += bool(result.improved)
        ratios = zip(self.robot.joints, result.ratio, strict=True)
        values = {f"{joint}.held_out_ratio": f"{ratio:.3f}" for joint, ratio in ratios}
        text = f"improved {', '.join(result.improved)}" if result.improved else "policy kept"
        self.report(OK, text, {"swaps": self._swaps, "effective_s": result.effective_s, **values})
        self._models.publish(write_model(result.effective_s, result.version))
