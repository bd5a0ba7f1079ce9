"""The estimator node, which publishes the arm's physical parameters and its external torque."""

from armtrim.estimation.blocks import Sample
from armtrim.estimation.estimator import LOST, Estimator
from armtrim.estimation.events import Event
from armtrim.estimation.wear import HistoryWriter
from armtrim.model.version import Version
from armtrim.timing import MODELS
from armtrim_ros import topics
from armtrim_ros.conversions import CONTACT, EstimateMessages, stamp_at
from armtrim_ros.nodes.base import OK, WARN
from armtrim_ros.nodes.learner import LearnerNode
from armtrim_ros.nodes.model_topic import VersionFeed

SHOWN_S = 10.0  # An event stays in the status for this long.
SHOWN_EVENTS = 3


class EstimatorNode(LearnerNode):
    """Runs an `Estimator` on the live arm, and reports collisions, changes and wear."""

    def __init__(self) -> None:
        super().__init__("estimator", MODELS, self._learn)
        self._version = self.stored_version()
        self._estimator = Estimator(self.robot, self._version, self.source)
        self._messages = EstimateMessages(self.robot, self._version)
        self._estimates = self.publisher(topics.ESTIMATES)
        self._external = self.publisher(topics.EXTERNAL)
        self._history = HistoryWriter(None if self.value("simulated") else self.value("model"))
        self._published_external = self._estimator.contact.external
        self._logged: set[object] = set()
        self._versions = VersionFeed(self, self._version, self._on_version)

    @property
    def needs_states(self) -> bool:
        """Whether it learns, or must watch for collisions."""
        return super().needs_states or self.drive.safety.on_collision == "hold"

    def _on_version(self, effective_s: float, version: Version) -> None:
        self._estimator.versions.put(effective_s, version)
        if version is not self._version and not self.listening:
            # With no states to learn from, no estimate would carry the new physics to the arm.
            self._estimates.publish(self._messages.write(effective_s, version.physics, {}))
        self._version = version
        self.barrier.reported(effective_s)

    def _learn(self, sample: Sample) -> None:
        estimator = self._estimator
        estimator.adapt = self.value("adapt")
        estimate = estimator.observe(sample)
        if estimator.contact.external is not self._published_external:
            self._publish_external(sample.time)
        if estimate is not None:
            effective_s, physics = estimate
            message = self._messages.write(effective_s, physics, estimator.deviations)
            self._estimates.publish(message)
            self._update_status(sample.time)

    def _publish_external(self, time: float) -> None:
        contact = self._estimator.contact
        frame = CONTACT if contact.touching else ""
        self._external.publish(self.joints.write(stamp_at(time), frame, effort=contact.external))
        self._published_external = contact.external

    def _update_status(self, time: float) -> None:
        estimator = self._estimator
        summary = estimator.summary
        history_problem = self._history.note(estimator.motion_s, summary)
        events = [event for event in estimator.events.latest if time - event.end_s < SHOWN_S]
        warnings = self._warnings(history_problem)
        self._log_once(events, warnings)

        values = {name: f"{value:.4g}" for name, value in summary.items()}
        for name, deviation in estimator.deviations.items():
            values[name] += f" +- {deviation:.2g}"
        texts = [event.text for event in events[-SHOWN_EVENTS:]] + list(warnings.values())
        if not texts:
            texts = ["following the arm" if estimator.adapt else "not learning"]
        collided = any(event.kind == "collision" for event in events)
        self.report(WARN if warnings or collided else OK, "; ".join(texts), values, at_once=False)

    def _warnings(self, history_problem: str) -> dict[object, str]:
        """Return the present warnings, each under a key that stays while its figures change."""
        warnings: dict[object, str] = {}
        if self._estimator.lost:
            warnings["lost"] = LOST
        for wear in self._estimator.wear:
            warnings[wear.joint, wear.quantity] = wear.text
        if history_problem:
            warnings[history_problem] = history_problem
        return warnings

    def _log_once(self, events: list[Event], warnings: dict[object, str]) -> None:
        texts: dict[object, str] = {(event.kind, event.start_s): event.text for event in events}
        texts.update(warnings)
        for key, text in texts.items():
            if key not in self._logged:
                self.get_logger().warning(text)
        self._logged = set(texts)
