"""Gives the keeper each cycle's state and target, and the controller's tracking faults."""

import math
from collections.abc import Callable

from sensor_msgs.msg import JointState

from armtrim._control.controller import Mode
from armtrim._errors import InputError
from armtrim_ros import _topics as topics
from armtrim_ros._heartbeat import read_heartbeat
from armtrim_ros._messages import seconds
from armtrim_ros._nodes.base import ArmNode
from armtrim_ros._pairing import Pairing
from armtrim_ros._states import State, StateReader
from armtrim_ros._wire import stamp_of

_STRAYED = "off its reference"  # the one fault that a model can cause
_ALTERNATION_ENDS_S = 2.0  # after its last message, for the trim to fade back in
Cycle = tuple[float, State, State | None]  # no target unless the controller is following


class TrackingWatch:
    """Reading every cycle has its cost, so nothing is read until `start`."""

    def __init__(
        self, node: ArmNode, take: Callable[[Cycle], None], strayed: Callable[[str], None]
    ) -> None:
        self._node, self._strayed, self._started = node, strayed, False
        self._pairs = Pairing(lambda time, state, target: take((time, state, target)))
        self._states, self._targets = (StateReader(node.robot.joints) for _ in range(2))
        self._fault: str | None = None
        self._alternated_s = -math.inf

    def start(self) -> None:
        if not self._started:
            self._started, node = True, self._node
            node.listen(topics.states(node.robot), self._on_state, raw=True)
            node.listen(topics.REFERENCE, self._on_target, raw=True)
            node.listen(topics.HEARTBEAT, self._on_heartbeat)
            node.listen(topics.AUTHORITY, self._on_authority)

    def alternating(self, time: float) -> bool:
        """If so, tracking says nothing about the version."""
        return abs(time - self._alternated_s) < _ALTERNATION_ENDS_S

    def _on_state(self, content: bytes) -> None:
        if found := self._states.read_serialised(content, None):
            self._pairs.state(*found)

    def _on_target(self, content: bytes) -> None:
        try:
            found = self._targets.read_serialised(content, Mode.FOLLOWING.value)
        except InputError:  # idle or holding
            found = None
        whole, nano = stamp_of(content)
        self._pairs.answer(whole + nano / 1_000_000_000, found and found[1])

    def _on_heartbeat(self, message: JointState) -> None:
        before, self._fault = self._fault, read_heartbeat(self._node.joints, message).fault
        if before == "" and _STRAYED in self._fault:
            self._strayed(self._fault)

    def _on_authority(self, message: JointState) -> None:
        self._alternated_s = seconds(message.header.stamp)
