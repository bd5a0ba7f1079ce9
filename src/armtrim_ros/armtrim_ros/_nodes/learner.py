"""What the estimator and the trainer share: each command, paired with the state it answered."""

import os
from collections import deque
from collections.abc import Callable

from sensor_msgs.msg import JointState

from armtrim._control.controller import Mode
from armtrim._control.timing import Cadence
from armtrim._online.blocks import Sample
from armtrim_ros import _topics as topics
from armtrim_ros._lockstep import Gate
from armtrim_ros._messages import seconds
from armtrim_ros._nodes.base import ArmNode

NICENESS = 10  # learning can wait; the control path cannot


class LearnerNode(ArmNode):
    def __init__(self, name: str, awaited: Cadence, learn: Callable[[Sample], None]) -> None:
        """`awaited` is the other learner's cadence."""
        super().__init__(name)
        if not self.lockstep:
            os.nice(NICENESS)
        self.gate = Gate(awaited, self.lockstep, learn)
        self._states: deque[tuple[float, JointState]] = deque(maxlen=topics.BACKLOG)
        self._commands: deque[tuple[float, JointState]] = deque(maxlen=topics.BACKLOG)
        self.listen(topics.STATES, lambda message: self._pair(self._states, message))
        self.listen(topics.COMMAND, lambda message: self._pair(self._commands, message))

    def _pair(self, queue: deque[tuple[float, JointState]], message: JointState) -> None:
        if not self.joints.overlaps(message.name):
            return
        states, commands, time = self._states, self._commands, seconds(message.header.stamp)
        if queue and time < queue[-1][0]:  # the driver's clock was reset
            queue.clear()
        queue.append((time, message))
        while states and commands:
            if states[0][0] != commands[0][0]:
                (states if states[0][0] < commands[0][0] else commands).popleft()
                continue
            (time, state), (_, command) = states.popleft(), commands.popleft()
            following = command.header.frame_id == Mode.FOLLOWING.value
            torque = self.joints.read(command, "effort") if following else None
            position, effort = (self.joints.read(state, key) for key in ("position", "effort"))
            self.gate.submit(time, Sample(time, position, effort, torque))
