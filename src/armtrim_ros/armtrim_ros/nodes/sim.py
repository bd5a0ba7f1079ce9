"""The simulated arm, on the topics and services that ros2_control would use."""

import time as wall
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from builtin_interfaces.msg import Time
from geometry_msgs.msg import WrenchStamped
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import JointState
from std_msgs.msg import Bool, Float64
from std_srvs.srv import SetBool

from armtrim.control.streaming import STREAM_PERIOD_S
from armtrim.control.supervisor import Mode, stops_itself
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
from armtrim_sim.controllers import ForwardController, SimControllerManager, StockController

TRUTH_PERIOD_S = 0.01
MAX_CATCH_UP_S = 0.05
_POLL_S = 0.02


class SimNode(ArmNode):
    """Keeps the simulation's time, while a SimDriver has the arm and its topics.

    On wall time the arm steps on a timer. In lockstep it steps once the controller has answered
    the latest state.
    """

    def __init__(self) -> None:
        super().__init__("sim")
        _require_fault(self.value("fault"))
        self.on_changes(lambda changes: _require_fault(changes.get("fault", "")))
        start_s = topics.START_S if self.lockstep else wall.time()
        self._driver = SimDriver(self, start_s, on_command=self._step_if_answered)
        self._next_due = wall.monotonic()
        self._answer: Mode | None = None  # the controller's mode at the latest state
        if self.lockstep:
            speed = self.value("speed")
            self._wall_period_s = self.drive.period_s / speed if speed > 0 else 0.0
            self._clocks = self.create_publisher(Clock, "clock", 1)
            self.listen(topics.COMMAND, self._on_command)
            self.every(self._wall_period_s or _POLL_S, self._step_if_answered)
            self._driver.publish()
        else:
            self.every(self.drive.period_s, self._keep_up)

    def _on_command(self, message: JointState) -> None:
        if message.header.stamp == stamp_at(self._driver.time):
            self._answer = Mode(message.header.frame_id)
            self._step_if_answered()

    def _step_if_answered(self) -> None:
        if not self._is_answered():
            return
        now = wall.monotonic()
        paused = 0 <= self.value("run_until_s") < self._driver.time + TOLERANCE_S
        if paused or now < self._next_due:
            return
        self._next_due = max(self._next_due + self._wall_period_s, now - MAX_CATCH_UP_S)
        self._answer = None
        self._driver.advance(1)
        self._driver.publish()
        self._clocks.publish(Clock(clock=stamp_at(self._driver.time)))

    def _is_answered(self) -> bool:
        """Return whether the controller has answered the state, and any command of its has come."""
        if self._answer is None:
            return False
        if self._answer is Mode.IDLE:
            return True
        period_s = STREAM_PERIOD_S if self.drive.streams else TOLERANCE_S
        return tick(self._driver.commanded_at, period_s) == tick(self._driver.time, period_s)

    def _keep_up(self) -> None:
        """Simulate the cycles that wall time has passed, since a real arm waits for nobody."""
        period_s = self.drive.period_s
        late_s = wall.monotonic() - self._next_due
        if late_s < period_s / 2:
            return
        # Beyond a short stall, it is this process that is late, and not the controller.
        cycles = max(round(min(late_s, MAX_CATCH_UP_S) / period_s), 1)
        skipped_s = max(late_s - MAX_CATCH_UP_S, 0.0)
        self._next_due += cycles * period_s + skipped_s
        self._driver.advance(cycles)
        self._driver.publish()


class SimDriver:
    """The simulated arm's driver and controller manager, as ROS sees them.

    Attributes:
        commanded_at: The simulated time at which the last command came. `on_command` is called
            after each.
    """

    def __init__(self, node: ArmNode, start_s: float, on_command: Callable[[], None]) -> None:
        self.commanded_at = 0.0
        self._node = node
        self._start_s = start_s
        self._on_command = on_command
        self._cycle = 0
        self._truth_tick = 0
        self._state = node.joints.write(stamp_at(start_s))

        robot = node.robot
        self._sensor = SimSensor(node) if node.value("surface") else None
        arm = self._sensor.arm if self._sensor else SimulatedArms(robot)
        switches = bool(node.drive.safety.stock_controller) and not node.lockstep
        self._manager = SimControllerManager(robot, arm, stock_first=switches)

        self._states = node.publisher(topics.states(robot))
        self._truths = node.publisher(topics.TRUTH)
        running = topics.running(robot)
        self._running = node.publisher(running) if running else None
        self._publish_running()
        # Only a UR reports its speed scaling. In lockstep no node would wait for it.
        reports_scaling = robot.profile.simulator == "ur" and not node.lockstep
        scaling = node.drive.topics.speed_scaling if reports_scaling else None
        self._scalings = node.create_publisher(Float64, scaling, 1) if scaling else None
        self._listen(topics.hardware_command(robot), self._manager.ours)
        if switches:
            self._listen(topics.stock_command(robot), self._manager.stock)
        if switches or (stops_itself(node.drive) and not node.lockstep):
            kind, service = switch_service(node.drive)
            node.create_service(kind, service, self._on_switch)

    @property
    def time(self) -> float:
        """The simulated time of the latest state."""
        return self._start_s + self._cycle * self._node.drive.period_s

    def advance(self, cycles: int) -> None:
        """Simulate some control cycles, with the wear and the fault that the parameters ask for."""
        self._manager.arm.set_worn(self._node.value("worn"))
        fault = self._node.value("fault")
        if fault != self._manager.fault:
            self._manager.fault = fault
            self._publish_running()
        for _ in range(cycles):
            self._manager.advance(self.time)
            self._cycle += 1

    def publish(self) -> None:
        """Publish the sensors' readings, and the arm's true position when that is due."""
        stamp = stamp_at(self.time)
        if self._sensor:
            self._sensor.publish(stamp, self._manager.fault)
        self._publish_state(stamp)
        truth_tick = tick(self.time, TRUTH_PERIOD_S)
        if truth_tick != self._truth_tick:
            self._truth_tick = truth_tick
            if self._manager.fault == "zeros":
                self._publish_zeros(stamp)
            self._publish_truth(stamp)
            self._publish_speed_scaling()

    def _publish_state(self, stamp: Time) -> None:
        reading = self._manager.read()
        if reading is None:
            return
        if self._manager.fault != "repeat":
            self._state = self._node.joints.write(
                stamp,
                SIMULATOR_FRAME,
                position=reading.position,
                velocity=reading.velocity,
                effort=reading.effort,
            )
        self._states.publish(self._state)

    def _publish_zeros(self, stamp: Time) -> None:
        """Publish what a joint_state_publisher that was left running would."""
        zeros = np.zeros(len(self._node.robot.joints))
        message = self._node.joints.write(stamp, SIMULATOR_FRAME, position=zeros, velocity=zeros)
        self._states.publish(message)

    def _publish_truth(self, stamp: Time) -> None:
        """Publish the encoders' position. The frame_id says which controller has the arm."""
        if self._truths.get_subscription_count():
            active = "ours" if self._manager.active is self._manager.ours else "stock"
            position = self._manager.arm.position[0]
            self._truths.publish(self._node.joints.write(stamp, active, position=position))

    def _publish_running(self) -> None:
        if self._running is not None:
            self._running.publish(Bool(data=self._manager.running))

    def _publish_speed_scaling(self) -> None:
        if self._scalings is not None:
            full_speed = self._node.drive.topics.full_speed
            self._scalings.publish(Float64(data=full_speed * self._manager.speed_scaling))

    def _listen(self, topic: topics.Topic, controller: StockController) -> None:
        self._node.listen(topic, partial(self._receive, controller), latest_only=True)

    def _receive(self, controller: StockController, message: Any) -> None:
        if isinstance(controller, ForwardController):
            controller.receive(np.array(message.data), self.time)
        else:
            joints = NameOrder(self._node.robot.joints)
            controller.receive(read_stream(message, joints, self.time), self.time)
        self.commanded_at = self.time
        self._on_command()

    def _on_switch(self, request: Any, response: Any) -> Any:
        """Answer a SwitchController request, or the SetBool that stands in for one."""
        if not isinstance(request, SetBool.Request):
            response.ok = self._switch(request.activate_controllers, request.deactivate_controllers)
            return response
        ours = [self._node.drive.controller]
        stock = list(self._node.drive.stock_controllers[:1])
        if request.data:
            response.success = self._switch(activate=stock, deactivate=ours)
        else:
            response.success = self._switch(activate=ours, deactivate=stock)
        return response

    def _switch(self, activate: list[str], deactivate: list[str]) -> bool:
        try:
            if self._manager.fault == "no_switch":
                raise InputError("its loop has stalled")
            self._manager.switch(activate, deactivate)
        except InputError as error:
            self._node.get_logger().warning(f"switch refused: {error}")
            return False
        return True


class SimSensor:
    """The wrist sensor's topic, and the `arm` that has that sensor and a plate to press on."""

    def __init__(self, node: ArmNode) -> None:
        settings = require_force(node.robot).settings
        self.arm = ContactArm(node.robot, Surface())
        self._sensor_frame = settings.sensor_link or settings.tool
        self._base_frame = node.robot.links[0].name
        topic = settings.sensor_topic
        self._readings = node.create_publisher(WrenchStamped, topic, 1) if topic else None
        self._contacts = node.publisher(topics.CONTACT)

    def publish(self, stamp: Time, fault: str) -> None:
        """Publish the sensor's reading, and the force that the arm truly exerts on the plate."""
        reading = self.arm.sense()
        if self._readings is not None and fault != "no_wrench":
            self._readings.publish(topics.write_wrench(stamp, self._sensor_frame, reading))
        if self._contacts.get_subscription_count():
            exerted = np.append(-self.arm.contact_force, np.zeros(3))
            self._contacts.publish(topics.write_wrench(stamp, self._base_frame, exerted))


def _require_fault(name: str) -> None:
    """Refuse a misspelt fault, which would inject nothing, so that the arm would seem to cope."""
    if name and name not in FAULTS:
        raise InputError(f"unknown fault '{name:.40}'; {suggestion(name, FAULTS)}")
