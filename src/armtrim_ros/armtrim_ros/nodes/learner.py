"""What the estimator and the trainer share: each command, paired with the state it answered."""

import os
from collections.abc import Callable

import numpy as np
from sensor_msgs.msg import JointState

from armtrim.control.controller import Mode
from armtrim.estimation.blocks import Sample, source_for
from armtrim.model.version import Version
from armtrim.registry.store import load_version
from armtrim.timing import Cadence
from armtrim_ros import topics
from armtrim_ros.cdr import State, StateReader, seconds
from armtrim_ros.nodes.base import ArmNode
from armtrim_ros.sync import ExactTimeSynchronizer, LockstepBarrier

NICENESS = 10  # learning can wait; the control path cannot


class LearnerNode(ArmNode):
    def __init__(self, name: str, awaited: Cadence, learn: Callable[[Sample], None]) -> None:
        """`awaited` is the other learner's cadence."""
        super().__init__(name)
        if not self.lockstep:
            os.nice(NICENESS)
        self.source = source_for(self.robot, commanding=self.value("mode") == "live")
        self.gate = LockstepBarrier(awaited, self.lockstep, learn)
        self._reader = StateReader(self.robot.joints, with_effort=True)
        self._pairs = ExactTimeSynchronizer(
            lambda time, *pair: self.gate.submit(time, self._sample(time, *pair))
        )
        self.listening = False
        self._listen_once_needed()
        self.every(0.5, self._listen_once_needed)

    @property
    def needs_states(self) -> bool:
        return self.lockstep or self.value("adapt")

    def stored_version(self) -> Version:
        return load_version(self.robot, self.value("model"))

    def _listen_once_needed(self) -> None:
        """Reading every state takes a fifth of a core, so it starts only when they are needed."""
        if not self.listening and self.needs_states:
            self.listening = True
            self.listen(topics.states(self.robot), self._on_state)
            self.listen(topics.COMMAND, self._on_command)

    def _on_state(self, message: JointState) -> None:
        if (state := self._reader.read(message)) is not None:
            self._pairs.state(seconds(message.header.stamp), state)

    def _on_command(self, message: JointState) -> None:
        self._pairs.answer(seconds(message.header.stamp), message)

    def _sample(self, time: float, state: State, command: JointState) -> Sample:
        """Effort also teaches while another controller has the arm, but not in a force task."""
        mode = command.header.frame_id
        following = mode == Mode.FOLLOWING.value
        sent = self.joints.read(command, self.drive.interface) if following else None
        effort = state.effort if following or mode == Mode.IDLE.value else np.nan * state.effort
        return Sample(time, state.position, effort, sent, state.velocity)
