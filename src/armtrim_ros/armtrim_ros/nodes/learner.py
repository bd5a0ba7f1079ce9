"""What the estimator and trainer nodes share: each joint state, paired with its command."""

import os
from collections.abc import Callable

import numpy as np
from sensor_msgs.msg import JointState

from armtrim.arrays import Array
from armtrim.control.supervisor import Mode
from armtrim.estimation.blocks import Sample, source_for
from armtrim.model.version import Version
from armtrim.registry.store import load_version
from armtrim.timing import Cadence
from armtrim_ros import topics
from armtrim_ros.cdr import State, StateReader
from armtrim_ros.conversions import seconds
from armtrim_ros.nodes.base import ArmNode
from armtrim_ros.sync import ExactTimeSynchronizer, LockstepBarrier

NICENESS = 10  # Learning can wait, and the control path cannot.
_SUBSCRIBE_POLL_S = 0.5


class LearnerNode(ArmNode):
    """A node that turns the arm's states and commands into samples.

    Args:
        name: The node's name.
        awaited: The cadence of the reports that a lockstep run must wait for.
        learn: Takes each sample.
        with_target: Whether the samples are to hold the reference's position.

    Attributes:
        source: The signal that stands for the torque.
        barrier: Holds samples back in lockstep, until the awaited reports have come.
        listening: Whether it has subscribed to the states.
    """

    def __init__(
        self,
        name: str,
        awaited: Cadence,
        learn: Callable[[Sample], None],
        with_target: bool = False,
    ) -> None:
        super().__init__(name)
        if not (self.lockstep or self.is_urgent):
            os.nice(NICENESS)
        self.source = source_for(self.robot, commanding=self.value("mode") == "live")
        self.barrier = LockstepBarrier(awaited, self.lockstep, learn)
        self.listening = False
        self._reader = StateReader(self.robot.joints)
        self._synchronizer = ExactTimeSynchronizer(self._on_state_and_command)
        self._targets = ExactTimeSynchronizer(self._on_sample_and_target) if with_target else None
        self._listen_once_needed()
        self.every(_SUBSCRIBE_POLL_S, self._listen_once_needed)

    @property
    def is_urgent(self) -> bool:
        """Whether the arm's safety waits on this node, which must then keep its priority."""
        return False

    @property
    def needs_states(self) -> bool:
        """Whether it learns, is urgent, or must keep pace with a lockstep run."""
        return self.lockstep or self.is_urgent or self.value("adapt")

    def stored_version(self) -> Version:
        """Return the active version as it is stored, with all of the arm's friction."""
        return load_version(self.robot, self.value("model"))

    def _listen_once_needed(self) -> None:
        """Reading every state takes a fifth of a core, so it starts only when they are needed."""
        if not self.listening and self.needs_states:
            self.listening = True
            self.listen(topics.states(self.robot), self._on_state)
            self.listen(topics.COMMAND, self._on_command)
            if self._targets is not None:
                self.listen(topics.REFERENCE, self._on_reference)

    def _on_state(self, message: JointState) -> None:
        state = self._reader.read(message)
        if state is not None:
            self._synchronizer.state(seconds(message.header.stamp), state)

    def _on_command(self, message: JointState) -> None:
        self._synchronizer.answer(seconds(message.header.stamp), message)

    def _on_reference(self, message: JointState) -> None:
        assert self._targets is not None
        self._targets.answer(seconds(message.header.stamp), self.joints.read(message, "position"))

    def _on_state_and_command(self, time: float, state: State, message: JointState) -> None:
        mode = message.header.frame_id
        effort = state.effort
        command = None
        if mode == Mode.FOLLOWING.value:
            command = self.joints.read(message, self.drive.interface)
        elif mode != Mode.IDLE.value:
            # Effort also teaches while another controller has the arm, but not in a force task.
            effort = np.full_like(effort, np.nan)
        sample = Sample(time, state.position, effort, command, state.velocity)
        if self._targets is None:
            self.barrier.submit(time, sample)
        else:
            self._targets.state(time, sample)

    def _on_sample_and_target(self, time: float, sample: Sample, target: Array) -> None:
        is_following = sample.command is not None
        self.barrier.submit(time, sample._replace(target=target) if is_following else sample)
