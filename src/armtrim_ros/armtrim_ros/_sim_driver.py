"""The simulated arm's driver and controller manager, as ROS sees them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from std_msgs.msg import Bool
from std_srvs.srv import SetBool

from armtrim._control.timing import tick
from armtrim._errors import InputError
from armtrim._logs import SIMULATOR_FRAME
from armtrim_ros import _topics as topics
from armtrim_ros._handover import switch_service
from armtrim_ros._messages import NameOrder, read_stream, stamp_at
from armtrim_ros._nodes.base import ArmNode
from armtrim_ros._sim_sensor import SimSensor
from armtrim_sim._arm import SimulatedArms
from armtrim_sim._cell import Cell
from armtrim_sim._contact import ContactArm, Surface
from armtrim_sim._stock import ForwardController, TrajectoryController

TRUTH_PERIOD_S = 0.01


class SimDriver:
    def __init__(self, node: ArmNode, start_s: float, on_command: Callable[[], None]) -> None:
        self.commanded_at = 0.0
        self._node, self._start_s, self._cycle, self._on_command = node, start_s, 0, on_command
        robot, drive = node.robot, node.drive
        switches = bool(drive.safety.stock_controller) and not node.lockstep
        self._sensor = SimSensor(node) if node.value("surface") else None
        arm = ContactArm(robot, Surface()) if self._sensor else SimulatedArms(robot)
        self._cell = cell = Cell(robot, arm, stock_first=switches)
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
