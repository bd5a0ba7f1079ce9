"""The simulated arm, on the topics that ros2_control would use."""

import time as wall
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from builtin_interfaces.msg import Time
from geometry_msgs.msg import WrenchStamped
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import JointState
from std_msgs.msg import Bool
from std_srvs.srv import SetBool

from armtrim.arrays import Array
from armtrim.control.controller import Mode
from armtrim.control.streaming import STREAM_PERIOD_S
from armtrim.errors import InputError, suggestion
from armtrim.force.control import require_force
from armtrim.logs import SIMULATOR_FRAME
from armtrim.timing import TOLERANCE_S, tick
from armtrim_ros import topics
from armtrim_ros.cdr import NameOrder, stamp_at
from armtrim_ros.conversions import read_stream
from armtrim_ros.nodes.base import ArmNode
from armtrim_ros.nodes.controller_switch import switch_service
from armtrim_ros.parameters import FAULTS
from armtrim_sim.arm import SimulatedArms
from armtrim_sim.contact import ContactArm, Surface
from armtrim_sim.controllers import ForwardController, SimControllerManager, TrajectoryController

# MERGED: The simulated wrist sensor's topic.


class SimSensor:
    def __init__(self, node: ArmNode) -> None:
        settings = require_force(node.robot).settings
        self._frame, self._base = settings.sensor_link or settings.tool, node.robot.links[0].name
        name = settings.sensor_topic
        self._readings = node.create_publisher(WrenchStamped, name, 1) if name else None
        self._contacts = node.publisher(topics.CONTACT)

    def publish(self, stamp: Time, reading: Array, contact_force: Array, fault: str) -> None:
        if self._readings is not None and fault != "no_wrench":
            self._readings.publish(topics.write_wrench(stamp, self._frame, reading))
        if self._contacts.get_subscription_count():
            exerted = np.append(-contact_force, np.zeros(3))
            self._contacts.publish(topics.write_wrench(stamp, self._base, exerted))


# MERGED: The simulated arm's driver and controller manager, as ROS sees them.

TRUTH_PERIOD_S = 0.01


class SimDriver:
    def __init__(self, node: ArmNode, start_s: float, on_command: Callable[[], None]) -> None:
        self.commanded_at = 0.0
        self._node, self._start_s, self._cycle, self._on_command = node, start_s, 0, on_command
        robot, drive = node.robot, node.drive
        switches = bool(drive.safety.stock_controller) and not node.lockstep
        self._sensor = SimSensor(node) if node.value("surface") else None
        arm = ContactArm(robot, Surface()) if self._sensor else SimulatedArms(robot)
        self._cell = cell = SimControllerManager(robot, arm, stock_first=switches)
        self._states, self._truths = map(node.publisher, (topics.states(robot), topics.TRUTH))
        self._truth_tick, self._state = 0, node.joints.write(stamp_at(start_s))
        self._running = node.publisher(topic) if (topic := topics.running(robot)) else None
        self._announce()
        receive = partial(self._receive, cell.ours)
        node.listen(topics.hardware_command(robot), receive, latest_only=True)
        if switches:
            receive = partial(self._receive, cell.stock)
            node.listen(topics.stock_command(robot), receive, latest_only=True)
            node.create_service(*switch_service(drive), self._on_switch)

    @property
    def time(self) -> float:
        return self._start_s + self._cycle * self._node.drive.period_s

    def advance(self, cycles: int) -> None:
        cell = self._cell
        cell.arm.set_worn(self._node.value("worn"))
        if cell.fault != (fault := self._node.value("fault")):
            cell.fault = fault
            self._announce()
        for _ in range(cycles):
            cell.advance(self.time)
            self._cycle += 1

    def publish(self) -> None:
        cell, write = self._cell, partial(self._node.joints.write, stamp_at(self.time))
        if self._sensor and isinstance(cell.arm, ContactArm):
            sensed = (cell.arm.sense(), cell.arm.contact_force)
            self._sensor.publish(stamp_at(self.time), *sensed, cell.fault)
        if (reading := cell.read()) is not None:
            if cell.fault != "repeat":
                self._state = write(SIMULATOR_FRAME, **vars(reading))
            self._states.publish(self._state)
        if self._truth_tick != (due := tick(self.time, TRUTH_PERIOD_S)):
            self._truth_tick, arm = due, cell.arm
            if cell.fault == "zeros":  # as from a joint_state_publisher that was left running
                zeros = np.zeros(arm.position.shape[1])
                self._states.publish(write(SIMULATOR_FRAME, position=zeros, velocity=zeros))
            if self._truths.get_subscription_count():
                active = "stock" if cell.active is cell.stock else "ours"
                self._truths.publish(write(active, position=arm.position[0]))

    def _announce(self) -> None:
        if self._running is not None:
            self._running.publish(Bool(data=self._cell.fault != "estop"))

    def _receive(self, controller: ForwardController | TrajectoryController, message: Any) -> None:
        if isinstance(controller, ForwardController):
            controller.receive(np.array(message.data), self.time)
        else:
            joints = NameOrder(self._node.robot.joints)
            controller.receive(read_stream(message, joints, self.time), self.time)
        self.commanded_at = self.time
        self._on_command()

    def _on_switch(self, request: Any, response: Any) -> Any:
        drive, flag = self._node.drive, isinstance(request, SetBool.Request)
        if flag:
            names = ([drive.controller], [drive.stock_controllers[0]])
            start, stop = names[::-1] if request.data else names
        else:
            start, stop = request.activate_controllers, request.deactivate_controllers
        try:
            if self._cell.fault == "no_switch":
                raise InputError("its loop has stalled")
            self._cell.switch(start, stop)
            setattr(response, "success" if flag else "ok", True)
        except InputError as error:
            self._node.get_logger().warning(f"switch refused: {error}")
        return response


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
