"""Proposes versions to the keeper. It needs no model folder, so it can run on any computer."""

import math

from sensor_msgs.msg import JointState
from std_srvs.srv import Trigger

from armtrim.distillation.trainer import Trainer, TrainingResult
from armtrim.estimation.blocks import Sample
from armtrim.model.version import Version, encode
from armtrim.registry.bundle import Manifest
from armtrim.timing import ESTIMATES, Schedule
from armtrim_ros import topics
from armtrim_ros.conversions import EstimateMessages
from armtrim_ros.nodes.base import OK
from armtrim_ros.nodes.learner import LearnerNode
from armtrim_ros.nodes.model_topic import VersionFeed, write_bundle
from armtrim_ros.runtime import yield_to_everything


class TrainerNode(LearnerNode):
    def __init__(self) -> None:
        super().__init__("trainer", ESTIMATES, self._learn)
        version, simulated = self.stored_version(), self.value("simulated")
        self._trainer = Trainer(
            self.robot, version, "simulated" if simulated else "recorded", self.source
        )
        self._estimates = EstimateMessages(self.robot, version)
        self._time, self._proposed = 0.0, 0
        self._yields = not self.lockstep
        self._candidates = self.publisher(topics.CANDIDATE)
        self._feed = VersionFeed(self, version, self._on_version, drives=False)
        self._bases = Schedule(self._feed.checksum)
        self.listen(topics.ESTIMATES, self._on_estimates)
        self.create_service(Trigger, "armtrim/train", self._on_train)

    def _on_version(self, effective_s: float, version: Version) -> None:
        self._estimates = EstimateMessages(self.robot, version)  # for its coupling and springs
        self._trainer.versions.put(effective_s, version)
        self._bases.put(effective_s, self._feed.checksum)

    def _on_estimates(self, message: JointState) -> None:
        effective_s, physics = self._estimates.read(message)
        self._trainer.estimates.put(effective_s, physics)
        self.gate.reported(effective_s)

    def _learn(self, sample: Sample) -> None:
        if self._yields:  # no sooner, or on a busy computer even an idle trainer falls silent
            self._yields = False
            yield_to_everything()
        self._trainer.adapt, self._time = self.value("adapt"), sample.time
        self._trainer.every_s = self.value("train_every_s")
        if result := self._trainer.observe(sample):
            self._send(result, result.effective_s)

    def _on_train(self, _: Trigger.Request, __: Trigger.Response) -> Trigger.Response:
        if not self.value("adapt"):
            return Trigger.Response(success=False, message="the trainer's 'adapt' is not set")
        result = self._trainer.train()
        return Trigger.Response(success=bool(result.candidate), message=self._send(result, 0.0))

    def _send(self, result: TrainingResult, effective_s: float) -> str:
        evidence = {k: float(v) for k, v in result.evidence.items() if math.isfinite(v)}
        base, reason = self._bases.at(self._time), f"{result.reason:.400}"
        note = Manifest(
            effective_s=effective_s,
            base=base,
            reason=reason,
            evidence=evidence,
            mode=self.value("mode"),
        )
        files = encode(result.candidate) if result.candidate else {}
        self._candidates.publish(write_bundle(note, files))
        self._proposed += bool(files)
        text = f"{'sent the keeper a candidate' if files else 'no candidate'}: {reason}"
        if reason:  # the status keeps the last round that was due
            scores = {name: f"{value:.4g}" for name, value in evidence.items()}
            self.report(OK, text, {"proposed": self._proposed, **scores})
        return text
