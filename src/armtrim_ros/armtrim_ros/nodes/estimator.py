"""The estimator node, which publishes the arm's physical parameters and its external torque."""

import sys
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from armtrim.estimation.blocks import Sample
from armtrim.estimation.collision import ContactDetector
from armtrim.estimation.estimator import LOST, Estimator
from armtrim.estimation.events import Event
from armtrim.estimation.wear import HistoryWriter
from armtrim.model.version import Version
from armtrim.timing import MODELS
from armtrim_ros import topics
from armtrim_ros.conversions import CONTACT, EstimateMessages, stamp_at
from armtrim_ros.nodes.base import OK, WARN
from armtrim_ros.nodes.learner import LearnerNode
from armtrim_ros.nodes.load_topic import listen_to_loads
from armtrim_ros.nodes.model_topic import VersionFeed

SHOWN_S = 10.0  # An event stays in the status for this long.
SHOWN_EVENTS = 3
THREAD_SWITCH_S = 0.0002  # the longest that learning keeps the interpreter from the detector


class EstimatorNode(LearnerNode):
    """Runs an `Estimator` on the live arm, and reports collisions, changes and wear.

    Where a collision stops the arm, learning has a thread of its own, so that detection never waits
    for a fit. That thread keeps the normal priority, because it shares the interpreter's lock.
    """

    def __init__(self) -> None:
        super().__init__("estimator", MODELS, self._observe)
        self._version = self.stored_version()
        self._estimator = Estimator(self.robot, self._version, self.source)
        self._messages = EstimateMessages(self.robot, self._version)
        self._estimates = self.publisher(topics.ESTIMATES)
        self._external = self.publisher(topics.EXTERNAL)
        self._history = HistoryWriter(None if self.value("simulated") else self.value("model"))
        self._learning_thread: ThreadPoolExecutor | None = None
        self._backlog: deque[Future[None]] = deque()
        if self.is_urgent and not self.lockstep:
            sys.setswitchinterval(THREAD_SWITCH_S)
            self._learning_thread = ThreadPoolExecutor(max_workers=1)
        self._logged: set[object] = set()
        self._versions = VersionFeed(self, self._version, self._on_version)
        listen_to_loads(self, self._estimator.stated.put)

    @property
    def is_urgent(self) -> bool:
        """Whether a collision is to stop the arm."""
        return self.drive.safety.on_collision == "hold"

    def destroy_node(self) -> None:
        """End the learning thread, and then the node."""
        if self._learning_thread is not None:
            self._learning_thread.shutdown(cancel_futures=True)
        super().destroy_node()

    def _on_learning_thread(self, work: Callable[[], None]) -> None:
        """Queue work for the learning thread, or do it now if there is none."""
        if self._learning_thread is None:
            work()
        else:
            self._backlog.append(self._learning_thread.submit(work))

    def _on_version(self, effective_s: float, version: Version) -> None:
        self._on_learning_thread(partial(self._estimator.versions.put, effective_s, version))
        if version is not self._version and not self.listening:
            # With no states to learn from, no estimate would carry the new physics to the arm.
            self._estimates.publish(self._messages.write(effective_s, version.physics, {}))
        self._version = version
        self.barrier.reported(effective_s)

    def _observe(self, sample: Sample) -> None:
        detected = self._estimator.detect(sample)
        if detected is not None:
            frame = CONTACT if detected.touching else ""
            stamp = stamp_at(sample.time)
            self._external.publish(self.joints.write(stamp, frame, effort=detected.external))
        while self._backlog and self._backlog[0].done():
            self._backlog.popleft().result()  # raises whatever went wrong on the other thread
        if len(self._backlog) < topics.BACKLOG:
            self._on_learning_thread(partial(self._learn, sample, detected))

    def _learn(self, sample: Sample, detected: ContactDetector | None) -> None:
        estimator = self._estimator
        estimator.adapt = self.value("adapt")
        estimate = estimator.learn(sample, detected)
        if estimate is not None:
            effective_s, physics = estimate
            message = self._messages.write(effective_s, physics, estimator.deviations)
            self._estimates.publish(message)
            self._update_status(sample.time)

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
        if self._estimator.misstated:
            warnings["misstated"] = self._estimator.misstated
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
