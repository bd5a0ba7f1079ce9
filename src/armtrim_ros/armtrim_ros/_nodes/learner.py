"""What the estimator and the trainer share: each command, paired with the state it answered."""

import os
from collections import deque
from collections.abc import Callable

from rclpy.subscription import Subscription
from sensor_msgs.msg import JointState

from armtrim._control.controller import Mode
from armtrim._control.timing import Cadence
from armtrim._online.blocks import Sample
from armtrim_ros import _topics as topics
from armtrim_ros._lockstep import Gate
from armtrim_ros._messages import seconds
from armtrim_ros._nodes.base import ArmNode
from armtrim_ros._states import State, StateReader

NICENESS = 10  # learning can wait; the control path cannot


class LearnerNode(ArmNode):
    def __init__(self, name: str, awaited: Cadence, learn: Callable[[Sample], None]) -> None:
        """`awaited` is the other learner's cadence."""
        super().__init__(name)
        if not self.lockstep:
            os.nice(NICENESS)
        self.gate = Gate(awaited, self.lockstep, learn)
        self._reader = StateReader(self.robot.joints, with_effort=True)
        self._states: deque[tuple[float, State]] = deque(maxlen=topics.BACKLOG)
        self._commands: deque[tuple[float, JointState]] = deque(maxlen=topics.BACKLOG)
        self._subscriptions_held: list[Subscription] = []
        self._listen_once_needed()
        self.create_timer(0.5, self._listen_once_needed)

    def _listen_once_needed(self) -> None:
        """Reading every state takes a fifth of a core, so it starts only when learning does."""
        if not self._subscriptions_held and (self.lockstep or self.value("adapt")):
            self._subscriptions_held = [
                self.listen(topics.states(self.robot), self._on_state),
                self.listen(topics.COMMAND, lambda m: self._pair(self._commands, m, m)),
            ]

    def _on_state(self, message: JointState) -> None:
        if (state := self._reader.read(message)) is not None:
            self._pair(self._states, message, state)

    def _pair(self, queue: deque, message: JointState, value: State | JointState) -> None:
        states, commands, time = self._states, self._commands, seconds(message.header.stamp)
        if queue and time < queue[-1][0]:  # the driver's clock was reset
            queue.clear()
        queue.append((time, value))
        while states and commands:
            if states[0][0] != commands[0][0]:
                (states if states[0][0] < commands[0][0] else commands).popleft()
                continue
            (time, state), (_, command) = states.popleft(), commands.popleft()
            teaches = command.header.frame_id == Mode.FOLLOWING.value and command.effort
            torque = self.joints.read(command, "effort") if teaches else None
            self.gate.submit(time, Sample(time, state.position, state.effort, torque))
