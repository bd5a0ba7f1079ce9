"""The simulated arm, on the topics that ros2_control would use."""

import time as wall
from collections import deque

import numpy as np
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray

from armtrim._arrays import Array
from armtrim._control.controller import Mode
from armtrim._control.timing import TOLERANCE_S
from armtrim._errors import InputError
from armtrim_ros import _topics as topics
from armtrim_ros._messages import stamp_at
from armtrim_ros._nodes.base import ArmNode
from armtrim_sim._arm import SimulatedArms

MAX_CATCH_UP_S = 0.05


class SimNode(ArmNode):
    def __init__(self) -> None:
        super().__init__("sim")
        self._arm = SimulatedArms(self.robot)
        self._cycle = 0
        self._start_s = topics.START_S if self.lockstep else wall.time()
        self._due = wall.monotonic()
        self._torques: deque[Array] = deque(maxlen=1)
        self._answer: Mode | None = None  # the controller's mode at the latest state
        self._states = self.publisher(topics.STATES)
        self.listen(topics.hardware_command(self.robot), self._on_torque, latest_only=True)
        if self.lockstep:
            speed = self.value("speed")
            self._pace_s = self.drive.period_s / speed if speed > 0 else 0.0
            self._clocks = self.create_publisher(Clock, "clock", 1)
            self.listen(topics.COMMAND, self._on_command)
            self.create_timer(self._pace_s or 0.02, self._step_if_answered)
            self._publish()
        else:
            self.create_timer(self.drive.period_s, self._keep_up)

    @property
    def _time(self) -> float:
        return self._start_s + self._cycle * self.drive.period_s

    def _on_torque(self, message: Float64MultiArray) -> None:
        torque = np.array(message.data)
        if len(torque) != len(self.robot.joints) or not np.isfinite(torque).all():
            raise InputError(f"expected {len(self.robot.joints)} finite torques")
        self._torques.append(torque)
        self._step_if_answered()

    def _on_command(self, message: JointState) -> None:
        if message.header.stamp == stamp_at(self._time):
            self._answer = Mode(message.header.frame_id)
            self._step_if_answered()

    def _step_if_answered(self) -> None:
        if self._answer is None or not (self._torques or self._answer is Mode.IDLE):
            return
        now = wall.monotonic()
        if now < self._due or 0 <= self.value("run_until_s") < self._time + TOLERANCE_S:
            return
        self._due = max(self._due + self._pace_s, now - MAX_CATCH_UP_S)
        self._step()
        self._answer = None
        self._torques.clear()
        self._publish()

    def _keep_up(self) -> None:
        """A real arm waits for nobody, and a forward controller keeps its last command on."""
        late_s = wall.monotonic() - self._due
        if late_s < self.drive.period_s / 2:
            return
        # Beyond a short stall, it is this process that is late, and not the controller.
        cycles = round(min(late_s, MAX_CATCH_UP_S) / self.drive.period_s)
        self._due += cycles * self.drive.period_s + max(late_s - MAX_CATCH_UP_S, 0.0)
        for _ in range(cycles):
            self._step()
        self._publish()

    def _step(self) -> None:
        self._arm.set_worn(self.value("worn"))
        if self._torques:  # until then, the brakes are on
            self._arm.advance(self._torques[-1])
        self._cycle += 1

    def _publish(self) -> None:
        reading, stamp = self._arm.read(), stamp_at(self._time)
        fields = {key: getattr(reading, key)[0] for key in ("position", "velocity", "effort")}
        self._states.publish(self.joints.write(stamp, topics.SIMULATOR_FRAME, **fields))
        if self.lockstep:
            self._clocks.publish(Clock(clock=stamp))
