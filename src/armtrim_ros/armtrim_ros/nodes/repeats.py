"""The parts of the trainer and policy nodes that learn and play the corrections of repeated moves.

Their logic is `armtrim.distillation.repeats` and `armtrim.control.repeats`.
"""

import numpy as np
from sensor_msgs.msg import JointState

from armtrim.arrays import Array
from armtrim.control.feedforward import ModelWindow
from armtrim.control.repeats import RepeatStage
from armtrim.control.setpoints import Tracking
from armtrim.distillation.repeats import RepeatLearner
from armtrim.model.dynamics import Physics
from armtrim.model.version import DataSource, Version
from armtrim.signals import Motion
from armtrim.timing import ESTIMATES, WINDOW_S, tick
from armtrim_ros import topics
from armtrim_ros.conversions import CONTACT, seconds
from armtrim_ros.nodes.base import ArmNode
from armtrim_ros.nodes.repeat_topics import (
    correction_publisher,
    listen_to_tracking,
    read_report,
    write_report,
)
from armtrim_ros.sync import ExactTimeSynchronizer, LockstepBarrier

_SUBSCRIBE_POLL_S = 0.5


class RepeatTraining:
    """Runs a `RepeatLearner` in the trainer node, and publishes its reports.

    Attributes:
        learner: The node tells it of each version, and passes each round's result through it.
    """

    def __init__(self, node: ArmNode, version: Version, arm: DataSource) -> None:
        self.learner = RepeatLearner(node.robot, version, arm)
        self._node = node
        self._barrier = LockstepBarrier(ESTIMATES, node.lockstep, self._learn)
        self._reports = node.publisher(topics.REPEATS)
        self._listening = False
        self._listen_once_needed()
        node.every(_SUBSCRIBE_POLL_S, self._listen_once_needed)

    def set_estimates(self, effective_s: float, physics: Physics) -> None:
        """Take the estimator's report."""
        self.learner.estimates.put(effective_s, physics)
        self._barrier.reported(effective_s)

    def _listen_once_needed(self) -> None:
        """The controller keeps no record of its tracking until somebody listens."""
        node = self._node
        if not self._listening and (node.lockstep or node.value("adapt")):
            self._listening = True
            listen_to_tracking(node, self._on_tracking)
            node.listen(topics.EXTERNAL, self._on_external_torque)

    def _on_tracking(self, time: float, tracking: Tracking | None) -> None:
        self._barrier.submit(time, (time, tracking))

    def _on_external_torque(self, message: JointState) -> None:
        if message.header.frame_id == CONTACT:
            self.learner.note_contact(seconds(message.header.stamp))

    def _learn(self, window: tuple[float, Tracking | None]) -> None:
        self.learner.adapt = self._node.value("adapt")
        report = self.learner.observe(*window)
        # In lockstep the policy node waits for each report, even for one that has no news.
        if report is not None and (report.repeats is not None or self._node.lockstep):
            self._reports.publish(write_report(report))


class RepeatPlayback:
    """Runs a `RepeatStage` in the policy node, and publishes its windows.

    Attributes:
        stage: The node tells it of each version.
    """

    def __init__(self, node: ArmNode, version: Version) -> None:
        self.stage = RepeatStage(node.robot, version)
        self._joint_count = len(node.robot.joints)
        self._barrier = LockstepBarrier(ESTIMATES, node.lockstep, self._process)
        self._synchronizer = ExactTimeSynchronizer(self._on_reference_and_model)
        self._publish = correction_publisher(node)
        node.listen_to_windows(topics.REFERENCE_WINDOW, self._on_reference)
        node.listen(topics.REPEATS, self._on_report, raw=True)

    def add_model(self, window: ModelWindow, trim: bool) -> None:
        """Take the dynamics node's window, for its payload, and whether the trim is on for it."""
        number = tick(float(window.motion.time[0]), WINDOW_S)
        self._synchronizer.answer(number, (float(np.ravel(window.payload_kg)[0]), trim))

    def _on_reference(self, time: Array, values: Array) -> None:
        self._synchronizer.state(tick(float(time[0]), WINDOW_S), Motion(time, *values))

    def _on_reference_and_model(self, _: float, window: Motion, model: tuple[float, bool]) -> None:
        self._barrier.submit(float(window.time[0]), (window, *model))

    def _on_report(self, content: bytes) -> None:
        report = read_report(content, self._joint_count)
        self.stage.set_report(report)
        self._barrier.reported(report.effective_s)

    def _process(self, work: tuple[Motion, float, bool]) -> None:
        window, payload_kg, trim = work
        self.stage.trim = trim
        self._publish(*self.stage.process(window, payload_kg))
