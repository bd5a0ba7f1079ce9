"""The simulated arm, on the topics that ros2_control would use."""

import time as wall

from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import JointState

from armtrim._control.controller import Mode
from armtrim._control.stream import STREAM_PERIOD_S
from armtrim._control.timing import TOLERANCE_S, tick
from armtrim._errors import InputError, suggestion
from armtrim_ros import _topics as topics
from armtrim_ros._messages import stamp_at
from armtrim_ros._nodes.base import ArmNode
from armtrim_ros._parameters import FAULTS
from armtrim_ros._sim_driver import SimDriver

MAX_CATCH_UP_S = 0.05


class SimNode(ArmNode):
    """Keeps the time; `SimDriver` has the arm and its topics."""

    def __init__(self) -> None:
        super().__init__("sim")
        _require_fault(self.value("fault"))
        self.on_changes(lambda changes: _require_fault(changes.get("fault", "")))
        start_s = topics.START_S if self.lockstep else wall.time()
        self._driver = SimDriver(self, start_s, self._step_if_answered)
        self._due = wall.monotonic()
        self._answer: Mode | None = None  # the controller's mode at the latest state
        if self.lockstep:
            speed = self.value("speed")
            self._pace_s = self.drive.period_s / speed if speed > 0 else 0.0
            self._clocks = self.create_publisher(Clock, "clock", 1)
            self.listen(topics.COMMAND, self._on_command)
            self.every(self._pace_s or 0.02, self._step_if_answered)
            self._driver.publish()
        else:
            self.every(self.drive.period_s, self._keep_up)

    def _on_command(self, message: JointState) -> None:
        if message.header.stamp == stamp_at(self._driver.time):
            self._answer = Mode(message.header.frame_id)
            self._step_if_answered()

    def _step_if_answered(self) -> None:
        driver = self._driver
        period_s = STREAM_PERIOD_S if self.drive.streams else TOLERANCE_S
        heard = tick(driver.commanded_at, period_s) == tick(driver.time, period_s)
        if self._answer is None or not (heard or self._answer is Mode.IDLE):
            return
        now = wall.monotonic()
        if now < self._due or 0 <= self.value("run_until_s") < driver.time + TOLERANCE_S:
            return
        self._due = max(self._due + self._pace_s, now - MAX_CATCH_UP_S)
        self._answer = None
        driver.advance(1)
        driver.publish()
        self._clocks.publish(Clock(clock=stamp_at(driver.time)))

    def _keep_up(self) -> None:
        """A real arm waits for nobody."""
        late_s = wall.monotonic() - self._due
        if late_s < self.drive.period_s / 2:
            return
        # Beyond a short stall, it is this process that is late, and not the controller.
        cycles = max(round(min(late_s, MAX_CATCH_UP_S) / self.drive.period_s), 1)
        self._due += cycles * self.drive.period_s + max(late_s - MAX_CATCH_UP_S, 0.0)
        self._driver.advance(cycles)
        self._driver.publish()


def _require_fault(name: str) -> None:
    """A misspelt one would inject nothing, and the arm would seem to have coped."""
    if name and name not in FAULTS:
        raise InputError(f"unknown fault '{name:.40}'; {suggestion(name, FAULTS)}")
