"""One arm's state, out of whatever comes on the joint states topic."""

from typing import NamedTuple

import numpy as np
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import JointState

from armtrim._arrays import Array
from armtrim._errors import InputError
from armtrim_ros._messages import NameOrder, seconds
from armtrim_ros._wire import Layout, layout_of

_MAX_PARTS = 64


class State(NamedTuple):
    position: Array
    velocity: Array
    effort: Array


class StateReader:
    """Joints may come in any order, among others, or spread over several messages."""

    def __init__(self, joints: tuple[str, ...], with_effort: bool = False) -> None:
        self._joints, self._with_effort = NameOrder(joints), with_effort
        self._parts: dict[str, list[float]] = {}
        self._unmeasured = np.full(len(joints), np.nan)
        self._messages = 0
        self._layout: Layout | None = None

    def read(self, message: JointState) -> State | None:
        """None until every joint has been heard from again.

        Raises:
            InputError: If some joint keeps failing to come.
        """
        joints = self._joints
        if not joints.all_in(message.name):
            return self._gather(message)
        self._messages = 0
        effort = joints.read(message, "effort") if self._with_effort else self._unmeasured
        return State(joints.read(message, "position"), joints.read(message, "velocity"), effort)

    def read_serialised(self, content: bytes, frame: str | None) -> tuple[float, State] | None:
        """The same, with the stamp and without effort. Refuses a frame other than `frame`."""
        if self._layout and (found := self._layout.read(content)):
            self._messages = 0
            return found[0], State(found[1][0], found[1][1], self._unmeasured)
        message = deserialize_message(content, JointState)
        if frame not in (None, message.header.frame_id):
            raise InputError("has a state that is not the simulated arm's, which is ignored")
        if self._joints.all_in(message.name):
            self._layout = layout_of(content, self._joints.index(message.name))
        state = self.read(message)
        return None if state is None else (seconds(message.header.stamp), state)

    def _gather(self, message: JointState) -> State | None:
        names, fields = message.name, (message.position, message.velocity, message.effort)
        for index, name in enumerate(names):
            self._parts[name] = [f[index] if len(f) == len(names) else np.nan for f in fields]
        self._messages += 1
        if all(name in self._parts for name in self._joints.names):
            parts, self._parts, self._messages = self._parts, {}, 0
            return State(*np.array([parts[name] for name in self._joints.names]).T)
        if self._messages > _MAX_PARTS:
            heard, self._parts, self._messages = list(self._parts), {}, 0
            self._joints.index(heard)
            raise InputError("lacks a joint")
        return None
