"""The trainer node, which proposes versions to the keeper."""

import math

from sensor_msgs.msg import JointState
from std_srvs.srv import Trigger

from armtrim.distillation.trainer import Trainer, TrainingResult
from armtrim.estimation.blocks import Sample
from armtrim.model.version import DataSource, Version, encode
from armtrim.registry.bundle import Manifest
from armtrim.timing import ESTIMATES, Schedule
from armtrim_ros import topics
from armtrim_ros.conversions import EstimateMessages
from armtrim_ros.nodes.base import OK
from armtrim_ros.nodes.learner import LearnerNode
from armtrim_ros.nodes.load_topic import listen_to_loads
from armtrim_ros.nodes.model_topic import VersionFeed, write_bundle
from armtrim_ros.nodes.repeats import RepeatTraining
from armtrim_ros.runtime import yield_to_everything

_MAX_REASON_LENGTH = 400


class TrainerNode(LearnerNode):
    """Runs a `Trainer` on the live arm. It needs no model folder, so any computer can run it."""

    def __init__(self) -> None:
        super().__init__("trainer", ESTIMATES, self._learn, with_target=True)
        version = self.stored_version()
        arm: DataSource = "simulated" if self.value("simulated") else "recorded"
        self._trainer = Trainer(self.robot, version, arm, self.source)
        self._messages = EstimateMessages(self.robot, version)
        self._repeats = RepeatTraining(self, version, arm)
        self._time = 0.0
        self._proposed = 0
        self._must_lower_priority = not self.lockstep
        self._candidates = self.publisher(topics.CANDIDATE)
        self._versions = VersionFeed(self, version, self._on_version, drives=False)
        self._checksums = Schedule(self._versions.checksum)  # of the version in force
        self.listen(topics.ESTIMATES, self._on_estimates)
        listen_to_loads(self, self._trainer.stated.put)
        self.create_service(Trigger, "armtrim/train", self._on_train)

    def _on_version(self, effective_s: float, version: Version) -> None:
        # The estimates leave out the coupling and the springs, which come from the version.
        self._messages = EstimateMessages(self.robot, version)
        self._trainer.versions.put(effective_s, version)
        self._repeats.learner.set_version(version, effective_s, self._versions.rollbacks)
        self._checksums.put(effective_s, self._versions.checksum)

    def _on_estimates(self, message: JointState) -> None:
        effective_s, physics = self._messages.read(message)
        self._trainer.estimates.put(effective_s, physics)
        self._repeats.set_estimates(effective_s, physics)
        self.barrier.reported(effective_s)

    def _learn(self, sample: Sample) -> None:
        if self._must_lower_priority:
            # This comes no sooner, or on a busy computer even an idle trainer would fall silent.
            self._must_lower_priority = False
            yield_to_everything()
        self._time = sample.time
        self._trainer.adapt = self.value("adapt")
        self._trainer.every_s = self.value("train_every_s")
        result = self._trainer.observe(sample)
        if result is not None:
            self._send(self._with_repeats(result), result.effective_s)

    def _on_train(self, _: Trigger.Request, __: Trigger.Response) -> Trigger.Response:
        if not self.value("adapt"):
            return Trigger.Response(success=False, message="the trainer's 'adapt' is not set")
        result = self._with_repeats(self._trainer.train())
        text = self._send(result, effective_s=0.0)
        return Trigger.Response(success=result.candidate is not None, message=text)

    def _with_repeats(self, result: TrainingResult) -> TrainingResult:
        in_force = self._trainer.versions.at(self._time)
        return self._repeats.learner.with_repeats(self._time, result, in_force)

    def _send(self, result: TrainingResult, effective_s: float) -> str:
        """Publish a result, with or without a candidate, and return a line that describes it."""
        evidence = {
            name: float(value) for name, value in result.evidence.items() if math.isfinite(value)
        }
        reason = result.reason[:_MAX_REASON_LENGTH]
        manifest = Manifest(
            effective_s=effective_s,
            base=self._checksums.at(self._time),
            reason=reason,
            evidence=evidence,
            mode=self.value("mode"),
        )
        if result.candidate is None:
            self._candidates.publish(write_bundle(manifest, {}))
            text = f"no candidate: {reason}"
        else:
            self._candidates.publish(write_bundle(manifest, encode(result.candidate)))
            self._proposed += 1
            text = f"sent the keeper a candidate: {reason}"
        if reason:  # The status keeps the last round that was due.
            scores = {name: f"{value:.4g}" for name, value in evidence.items()}
            self.report(OK, text, {"proposed": self._proposed, **scores})
        return text
