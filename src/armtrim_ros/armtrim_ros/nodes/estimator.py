"""Publishes the arm's physical parameters and its external torque, and reports what changes."""

from armtrim.estimation.blocks import Sample
from armtrim.estimation.estimator import Estimator, Event
from armtrim.estimation.wear import HistoryWriter
from armtrim.model.version import Version
from armtrim.timing import MODELS
from armtrim_ros import topics
from armtrim_ros.cdr import stamp_at
from armtrim_ros.conversions import CONTACT, EstimateMessages
from armtrim_ros.nodes.base import OK, WARN
from armtrim_ros.nodes.learner import LearnerNode
from armtrim_ros.nodes.model_topic import VersionFeed

SHOWN_S = 10.0  # an event stays in the status for this long


class EstimatorNode(LearnerNode):
    def __init__(self) -> None:
        super().__init__("estimator", MODELS, self._learn)
        self._version = version = self.stored_version()
        self._estimator = Estimator(self.robot, version, self.source)
        self._messages = EstimateMessages(self.robot, version)
        self._estimates, self._external = map(self.publisher, (topics.ESTIMATES, topics.EXTERNAL))
        self._chronicle = HistoryWriter(None if self.value("simulated") else self.value("model"))
        self._published = self._estimator.contact.external
        self._logged: set[object] = set()
        self._feed = VersionFeed(self, version, self._on_version)

    @property
    def needs_states(self) -> bool:
        return super().needs_states or self.drive.safety.on_collision == "hold"

    def _on_version(self, effective_s: float, version: Version) -> None:
        self._estimator.versions.put(effective_s, version)
        if version is not self._version and not self.listening:
            # With no states to learn from, there is no report that would carry it.
            self._estimates.publish(self._messages.write(effective_s, version.physics, {}))
        self._version = version
        self.gate.reported(effective_s)

    def _learn(self, sample: Sample) -> None:
        estimator = self._estimator
        estimator.adapt = self.value("adapt")
        estimate, contact = estimator.observe(sample), estimator.contact
        if contact.external is not self._published:
            self._published, frame = contact.external, CONTACT * contact.touching
            message = self.joints.write(stamp_at(sample.time), frame, effort=contact.external)
            self._external.publish(message)
        if estimate:
            self._estimates.publish(self._messages.write(*estimate, estimator.deviations))
            self._tell(sample.time)

    def _tell(self, time: float) -> None:
        estimator = self._estimator
        summary, deviations = estimator.summary, estimator.deviations
        problem = self._chronicle.note(estimator.motion_s, summary)
        events = [event for event in estimator.events.latest if time - event.end_s < SHOWN_S]
        self._log(events, warnings := estimator.warnings + [problem] * bool(problem))
        values = {name: f"{value:.4g}" for name, value in summary.items()}
        values.update((name, f"{values[name]} +- {size:.2g}") for name, size in deviations.items())
        alarming = warnings or any(event.kind == "collision" for event in events)
        texts = [*(event.text for event in events[-3:]), *warnings]
        calm = "following the arm" if estimator.adapt else "not learning"
        self.report(WARN if alarming else OK, "; ".join(texts) or calm, values, at_once=False)

    def _log(self, events: list[Event], warnings: list[str]) -> None:
        """Each once, although its figures go on changing."""
        news: dict[object, str] = {(event.kind, event.start_s): event.text for event in events}
        news.update((text.partition(" from ")[0], text) for text in warnings)
        for key in news.keys() - self._logged:
            self.get_logger().warning(news[key])
        self._logged = set(news)
